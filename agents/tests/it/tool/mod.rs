//! How tools take their arguments.

mod fitting;
mod typed;
