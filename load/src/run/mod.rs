//! A load test, from its settings to its report.

mod follow;
mod load;
mod person;
mod phases;
mod rate;
mod start;
mod verify;

pub use load::{Load, Phase, RunProgress};
