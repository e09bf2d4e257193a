//! What a user may do, and what they are shown.

mod authorization;
mod visibility;

pub use authorization::{Right, authorize};
pub use visibility::{Detail, HiddenDetails, Viewer};
