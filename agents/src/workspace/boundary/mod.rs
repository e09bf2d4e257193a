//! What the tools may reach: the workspace, less what is protected in it.

mod git;
pub(super) mod identity;
mod root;

pub(super) use git::Controls;
pub(super) use identity::FileId;
pub(super) use root::{Root, explain};
