//! Tools that read, change and run things in a chat's workspace, and nowhere else.
//!
//! Needs the Cargo feature `workspace`, and Unix.

mod change;
mod files;
mod git;
mod list;
mod read;
mod root;
mod sandbox;
mod search;
mod shell;
mod text;
mod walk;

use std::sync::Arc;

use async_trait::async_trait;
use oda_chat::{Asks, ToolKind, ToolSpec, ToolTraits};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::tool::{Preview, Tool, ToolContext, ToolError, ToolOutput, parse_arguments, schema_of};
use root::Root;

pub use shell::Shell;

/// The most text that one call returns.
const OUTPUT_BYTES: usize = 2 << 20;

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
    FileTool::new::<read::ReadFile>()
}

/// `write_file`: creates or replaces a file, atomically.
pub fn write_file() -> impl Tool {
    FileTool::new::<change::WriteFile>()
}

/// `edit_file`: replaces exact text in a file, atomically, keeping its line endings.
pub fn edit_file() -> impl Tool {
    FileTool::new::<change::EditFile>()
}

/// `list_files`: the files and folders that no ignore file leaves out.
pub fn list_files() -> impl Tool {
    FileTool::new::<list::ListFiles>()
}

/// `search`: the lines that match a regular expression.
pub fn search() -> impl Tool {
    FileTool::new::<search::Search>()
}

/// The arguments of a file tool, and the blocking work that they ask for.
trait Operation: JsonSchema + DeserializeOwned {
    const NAME: &str;
    const DESCRIPTION: &str;
    const KIND: ToolKind = ToolKind::Read;

    fn preview(self, _root: &Root) -> Result<Preview, ToolError> {
        Ok(Preview::default())
    }

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError>;
}

type Work<T> = fn(&str, &Root) -> Result<T, ToolError>;

struct FileTool {
    spec: ToolSpec,
    kind: ToolKind,
    preview: Work<Preview>,
    run: Work<ToolOutput>,
}

impl FileTool {
    fn new<O: Operation>() -> Self {
        Self {
            spec: ToolSpec::new(O::NAME, O::DESCRIPTION, schema_of::<O>()),
            kind: O::KIND,
            preview: |arguments, root| parse_arguments::<O>(arguments)?.preview(root),
            run: |arguments, root| parse_arguments::<O>(arguments)?.run(root),
        }
    }
}

#[async_trait]
impl Tool for FileTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(self.kind, Asks::ByAccess, self.kind == ToolKind::Read)
    }

    async fn preview(&self, arguments: &str, context: &ToolContext) -> Result<Preview, ToolError> {
        let (work, arguments) = (self.preview, arguments.to_owned());
        in_workspace(context, move |root| work(&arguments, root)).await
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, ToolError> {
        let (work, arguments) = (self.run, arguments.to_owned());
        in_workspace(context, move |root| work(&arguments, root)).await
    }
}

/// Opens the caller's workspace and does `work` in it, on a thread that may block.
async fn in_workspace<T: Send + 'static>(
    context: &ToolContext,
    work: impl FnOnce(&Root) -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    let context = context.clone();
    let working = tokio::task::spawn_blocking(move || work(&Root::open(context)?));
    working.await.map_err(ToolError::new)?
}

/// Ends `text` with a remark of the tool's own, on a line by itself.
fn remark(text: &mut String, remark: impl std::fmt::Display) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(&format!("[{remark}]"));
}
