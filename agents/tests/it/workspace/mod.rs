//! The workspace tools, on real folders.

mod boundary;
mod encodings;
mod files;
mod finding;
mod mistakes;
mod repositories;
mod sandbox;
mod seen;
mod shell;
#[cfg(target_os = "linux")]
mod sockets;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oda_agents::internal::{Protected, tool_context};
use oda_agents::tool::{Preview, Tool, ToolContext, ToolOutput};
use oda_agents::workspace::{self, Shell};
use oda_chat::{Access, CallId, Text};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A workspace, inside a folder that stands for everything outside it.
struct Bench {
    outside: PathBuf,
    root: PathBuf,
    context: ToolContext,
    shell: Shell,
    /// Those of the calls so far, oldest first.
    receipts: Mutex<Vec<Text>>,
    _folder: TempDir,
}

impl Bench {
    fn new(access: Access) -> Self {
        // The sandbox has a /tmp of its own, which would hide a hole in the rest of it.
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let outside = folder.path().canonicalize().unwrap();
        let root = outside.join("workspace");
        fs::create_dir(&root).unwrap();
        let context = context_in(Some(&root), access);
        Self {
            outside,
            root,
            context,
            shell: Shell::new(),
            receipts: Mutex::default(),
            _folder: folder,
        }
    }

    fn with(files: &[(&str, &str)]) -> Self {
        let bench = Self::new(Access::Workspace);
        files.iter().for_each(|(path, content)| drop(bench.put(path, content)));
        bench
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Hides and freezes these paths, which start at the workspace.
    fn protect(&mut self, hidden: &[&str], frozen: &[&str]) {
        let absolute =
            |paths: &[&str]| Vec::from_iter(paths.iter().map(|path| self.root.join(path)));
        let protected = Protected::resolve(&absolute(hidden), &absolute(frozen)).unwrap();
        let ToolContext { chat, call, access, .. } = &self.context;
        self.context = tool_context(chat.clone(), call.call, *access, protected);
    }

    fn link(&self, path: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.root.join(path)).unwrap();
    }

    fn fifo(&self, path: &str) {
        let made = std::process::Command::new("mkfifo").arg(self.root.join(path)).status();
        assert!(made.unwrap().success());
    }

    fn get(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    fn has(&self, path: &str) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    fn tool(&self, name: &str) -> Arc<dyn Tool> {
        let mut tools = workspace::tools_with(self.shell.clone()).into_iter();
        tools.find(|tool| &*tool.spec().name == name).unwrap()
    }

    fn next_context(&self) -> ToolContext {
        let mut context = self.context.clone();
        context.receipts = self.receipts.lock().clone().into();
        context
    }

    async fn output(&self, name: &str, arguments: Value) -> Result<ToolOutput, String> {
        let output = self.tool(name).call(&arguments.to_string(), &self.next_context()).await;
        let output = output.map_err(|error| error.to_string())?;
        self.receipts.lock().extend(output.receipt.clone());
        Ok(output)
    }

    async fn call(&self, name: &str, arguments: Value) -> Result<String, String> {
        self.output(name, arguments).await.map(|output| output.text.to_string())
    }

    async fn preview(&self, name: &str, arguments: Value) -> Result<Preview, String> {
        let arguments = arguments.to_string();
        self.tool(name)
            .preview(&arguments, &self.next_context())
            .await
            .map_err(|error| error.to_string())
    }

    async fn read(&self, path: &str) -> Result<String, String> {
        self.call("read_file", json!({ "path": path })).await
    }

    async fn write(&self, path: &str) -> Result<String, String> {
        self.call("write_file", json!({ "path": path, "content": "changed" })).await
    }

    async fn edit(&self, path: &str, old: &str, new: &str) -> Result<String, String> {
        self.call("edit_file", json!({ "path": path, "old_text": old, "new_text": new })).await
    }

    async fn run(&self, command: &str) -> Result<String, String> {
        self.call("shell", json!({ "command": command })).await
    }
}

fn context_in(workspace: Option<&Path>, access: Access) -> ToolContext {
    let chat = crate::model::chat(|chat| chat.workspace = workspace.map(Path::to_owned));
    ToolContext::new(chat, CallId(1), access)
}

/// Runs one test in `tests`, a process that is set up otherwise than this one.
pub(crate) fn assert_passes(mut tests: std::process::Command, test: &str) {
    let report = tests.args([test, "--include-ignored"]).output().unwrap().stdout;
    let report = String::from_utf8(report).unwrap();
    assert!(report.contains("1 passed"), "{report}");
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, String>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(words), "{error:?} lacks {words:?}");
}
