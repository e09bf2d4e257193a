//! What stands in for a team's model and tools.

pub(crate) mod model;
pub(crate) mod script;
pub(crate) mod stub;
