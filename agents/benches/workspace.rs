//! Times `search` against `rg`, and a sandboxed command against an unconfined one.
//!
//! `cargo bench -p oda-agents --features workspace --bench workspace -- [TREE]`. The tree is
//! Cargo's unpacked registry unless one is given. It needs `rg` and `bwrap`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use oda_agents::ChatInfo;
use oda_agents::tool::{Tool, ToolContext};
use oda_agents::workspace::{self, Shell};
use oda_chat::{Access, CallId};
use serde_json::json;

const PATTERNS: [&str; 3] = ["no such text anywhere", r"fn poll_\w+_vectored", r"(?i)\bzebra\b"];

#[tokio::main]
async fn main() {
    let given = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let registry = || std::env::home_dir().expect("a home folder").join(".cargo/registry/src");
    let tree = given.map_or_else(registry, PathBuf::from);
    for pattern in PATTERNS {
        search(&tree, pattern).await;
    }
    sandbox("this repository", Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))).await;
    sandbox("the large tree", &tree).await;
}

async fn search(tree: &Path, pattern: &str) {
    let (tool, context) = (workspace::search(), context(tree, Access::ReadOnly));
    let arguments = json!({ "pattern": pattern, "limit": 1_000_000 }).to_string();
    let (mut our_lines, mut their_lines) = (0, 0);
    let ours = async || {
        let found = tool.call(&arguments, &context).await.expect("a search").text;
        our_lines = found.lines().filter(|line| !line.starts_with('[')).count();
    };
    let theirs = async || {
        let mut rg = Command::new("rg");
        rg.args([
            "--no-config",
            "--no-require-git",
            "--hidden",
            "--glob=!.git",
            "-n",
            pattern,
            ".",
        ]);
        let found = rg.current_dir(tree).output().expect("rg is installed").stdout;
        their_lines = String::from_utf8_lossy(&found).lines().count();
    };
    let (ours, theirs) = medians(11, ours, theirs).await;
    println!(
        "search {pattern:?}: {ours:.1?} ({our_lines} lines), rg {theirs:.1?} ({their_lines} lines), \
         {:.2} times",
        ours.div_duration_f64(theirs)
    );
}

async fn sandbox(name: &str, workspace: &Path) {
    let shell = Shell::new();
    let run = async |access| {
        let (arguments, context) = (r#"{"command":"true"}"#, context(workspace, access));
        let preview = shell.preview(arguments, &context).await.expect("a preview");
        assert_eq!(preview.warning, None);
        shell.call(arguments, &context).await.expect("a command");
    };
    let confined = async || run(Access::Workspace).await;
    let (confined, unconfined) = medians(101, confined, async || run(Access::Full).await).await;
    println!(
        "a command in {name}: sandboxed {confined:.1?}, unconfined {unconfined:.1?}, {:.1?} more",
        confined.saturating_sub(unconfined)
    );
}

fn context(workspace: &Path, access: Access) -> ToolContext {
    let mut chat = ChatInfo::default();
    chat.workspace = Some(workspace.to_owned());
    ToolContext::new(chat, CallId(1), access)
}

/// Runs the two in turn, so that other load on the machine slows both alike.
async fn medians(
    rounds: usize,
    mut first: impl AsyncFnMut(),
    mut second: impl AsyncFnMut(),
) -> (Duration, Duration) {
    let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let start = Instant::now();
        first().await;
        let between = Instant::now();
        second().await;
        firsts.push(between - start);
        seconds.push(between.elapsed());
    }
    firsts.sort();
    seconds.sort();
    (firsts[rounds / 2], seconds[rounds / 2])
}
