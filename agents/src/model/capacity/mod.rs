//! How much a model is sent at once, and whose request goes next.
//!
//! A `Limiter` belongs to one model and key. It applies the configured limits, and what `pace` and
//! `pause` have learnt from refusals. A `Budget` belongs to the process. Both queue at a `Gate`.

mod allowance;
#[cfg(feature = "providers")]
mod budget;
mod gate;
mod limiter;
mod pace;
mod pause;
mod throttling;
mod wait;

pub(super) use allowance::RateLimits;
#[cfg(feature = "providers")]
pub(crate) use budget::{Budget, Lease};
pub(super) use limiter::{Limiter, Permit, Queueing, Refusal};
pub(super) use pause::{LONGEST_PAUSE, PROBE_TIME};
pub use wait::Wait;
