//! Tools that read, change and run things in a chat's workspace, and nowhere else.
//!
//! Needs the Cargo feature `workspace`, and Unix.

mod boundary;
mod content;
mod output;
mod sandbox;
mod tools;
mod walk;

use std::sync::Arc;

use crate::tool::Tool;
use tools::change::change_tool;
use tools::operation::read_tool;
use tools::{edit, list, read, search, write};

pub use tools::shell::Shell;

/// All six tools, with a shell that has no network.
pub fn tools() -> Vec<Arc<dyn Tool>> {
    tools_with(Shell::new())
}

/// All six tools, with this shell.
pub fn tools_with(shell: Shell) -> Vec<Arc<dyn Tool>> {
    vec![
        Arc::new(read_file()),
        Arc::new(write_file()),
        Arc::new(edit_file()),
        Arc::new(list_files()),
        Arc::new(search()),
        Arc::new(shell),
    ]
}

/// `read_file`: a text file, a range of its lines, or a picture.
pub fn read_file() -> impl Tool {
    read_tool::<read::ReadFile>()
}

/// `write_file`: creates or replaces a file, atomically.
pub fn write_file() -> impl Tool {
    change_tool::<write::WriteFile>()
}

/// `edit_file`: replaces exact text in a file, atomically, keeping its line endings.
pub fn edit_file() -> impl Tool {
    change_tool::<edit::EditFile>()
}

/// `list_files`: the files and folders that no ignore file leaves out.
pub fn list_files() -> impl Tool {
    read_tool::<list::ListFiles>()
}

/// `search`: the lines that match a regular expression.
pub fn search() -> impl Tool {
    read_tool::<search::Search>()
}
