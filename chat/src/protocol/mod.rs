//! What goes into the rules, and what comes out.

mod action;
pub(crate) mod command;
mod input;
mod output;
mod partial;
mod work;

pub use action::{Action, Draft};
pub use command::{COMMANDS, CommandInfo, command_name, command_name_among};
pub use input::{CallEnd, Input, ModelFailure, Precheck, SetupUsed};
pub use output::{Attempt, Effect, Job, Output};
pub use partial::PartialOutput;
pub use work::{CallWork, ModelWork, Purpose, Work};
