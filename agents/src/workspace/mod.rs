//! Tools that read, change and run things in a chat's workspace, and nowhere else.
//!
//! Needs the Cargo feature `workspace`, and Unix.

mod edit;
mod files;
mod git;
mod glob;
mod list;
mod near_miss;
mod read;
mod root;
mod sandbox;
mod search;
mod seen;
mod shell;
mod target;
mod text;
mod walk;
mod write;

use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use oda_chat::{Asks, ToolKind, ToolSpec, ToolTraits};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::tool::{Preview, Tool, ToolContext, ToolError, ToolOutput, read_arguments, schema_of};
use root::Root;

pub use shell::Shell;

/// The most text that one call returns.
const OUTPUT_BYTES: usize = 2 << 20;

/// The most that `read_file` gives of several lines. With its remarks, that fits the default
/// `tool_result_bytes`, past which a result is clipped and does not count as seen.
const PAGE_BYTES: usize = 49_500;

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
    FileTool::<read::ReadFile>::new()
}

/// `write_file`: creates or replaces a file, atomically.
pub fn write_file() -> impl Tool {
    FileTool::<write::WriteFile>::new()
}

/// `edit_file`: replaces exact text in a file, atomically, keeping its line endings.
pub fn edit_file() -> impl Tool {
    FileTool::<edit::EditFile>::new()
}

/// `list_files`: the files and folders that no ignore file leaves out.
pub fn list_files() -> impl Tool {
    FileTool::<list::ListFiles>::new()
}

/// `search`: the lines that match a regular expression.
pub fn search() -> impl Tool {
    FileTool::<search::Search>::new()
}

/// The arguments of a file tool, and the blocking work that they ask for.
trait Operation: JsonSchema + DeserializeOwned + Send + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const KIND: ToolKind = ToolKind::Read;

    fn preview(self, _root: &Root) -> Result<Preview, ToolError> {
        Ok(Preview::default())
    }

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError>;
}

struct FileTool<O> {
    spec: ToolSpec,
    operation: PhantomData<fn(O)>,
}

impl<O: Operation> FileTool<O> {
    fn new() -> Self {
        let spec = ToolSpec::new(O::NAME, O::DESCRIPTION, schema_of::<O>());
        Self { spec, operation: PhantomData }
    }
}

#[async_trait]
impl<O: Operation> Tool for FileTool<O> {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(O::KIND, Asks::ByAccess, O::KIND == ToolKind::Read)
    }

    async fn preview(&self, arguments: &str, context: &ToolContext) -> Result<Preview, ToolError> {
        let (operation, _) = read_arguments::<O>(arguments, &self.spec.parameters, O::KIND)?;
        in_workspace(context, |root| operation.preview(root)).await
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, ToolError> {
        let (operation, ignored) = read_arguments::<O>(arguments, &self.spec.parameters, O::KIND)?;
        ignored.report(in_workspace(context, |root| operation.run(root)).await)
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
