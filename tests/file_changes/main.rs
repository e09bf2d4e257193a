//! What a person approves is what happens to a file, and what a model reads counts as seen.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use oda::model::ScriptedModel;
use oda::tool::Preview;
use oda::{
    Access, Agent, CallOutcome, Chat, Decision, Entry, Event, NewChat, Pause, Reply, Request,
    RequestKind, Runtime, SharedModel, Tool, ToolContext, ToolError, ToolOutput, ToolResult,
    ToolSpec, workspace,
};
use serde_json::{Value, json};
use tempfile::TempDir;

const STALE: &str = "no longer what the user approved";

type Call = (&'static str, Value);

fn edit(old: &str, new: &str) -> Call {
    ("edit_file", json!({ "path": "a", "old_text": old, "new_text": new }))
}

fn write(content: &str) -> Call {
    ("write_file", json!({ "path": "./a", "content": content }))
}

fn numbered(lines: std::ops::Range<u32>) -> String {
    lines.map(|line| format!("line {line}.\n")).collect()
}

/// A chat in a workspace that has the file `a`.
struct Desk {
    folder: TempDir,
    oda: Runtime,
    chat: Chat,
}

async fn start(folder: &TempDir, model: SharedModel, tools: Vec<Arc<dyn Tool>>) -> Runtime {
    let agent = Agent::new("main", model).tools(tools).access(Access::Workspace);
    let builder = Runtime::builder().agent(agent).threads(1).data(folder.path().join("store"));
    builder.workspace(folder.path().join("work")).start().await.unwrap()
}

impl Desk {
    async fn new(
        held: &str,
        access: Access,
        model: SharedModel,
        tools: Vec<Arc<dyn Tool>>,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("work")).unwrap();
        fs::write(folder.path().join("work/a"), held).unwrap();
        let oda = start(&folder, model, tools).await;
        let chat = oda.open(NewChat::new().access(access)).await.unwrap();
        chat.send("Go").await.unwrap();
        Self { folder, oda, chat }
    }

    /// The model reads the file, and then asks for `calls` in one reply.
    async fn asking(held: &str, calls: &[Call]) -> Self {
        let add = |reply: Reply, (tool, arguments): &Call| reply.and_call(*tool, arguments.clone());
        let changes = calls.iter().fold(Reply::say(""), add);
        let replies =
            [Reply::call("read_file", json!({ "path": "a" })), changes, Reply::say("Over.")];
        Self::new(held, Access::Ask, ScriptedModel::new(replies).into(), workspace::tools()).await
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("work/a")
    }

    /// The open approvals, in the order of their calls.
    async fn approvals(&self) -> Vec<Request> {
        assert!(matches!(self.chat.paused().await.unwrap(), Pause::Approval(_)));
        self.chat.view().await.unwrap().requests.iter().map(|open| Request::clone(open)).collect()
    }

    /// Decides the approvals, the last one first. Gives the file and the turn's last result.
    async fn decide(self, approves: &[bool]) -> (String, Arc<ToolResult>) {
        let approvals = self.approvals().await;
        assert_eq!(approvals.len(), approves.len());
        for (approval, approves) in approvals.iter().zip(approves).rev() {
            let decision = if *approves { Decision::approve() } else { Decision::deny("") };
            self.oda.decide(approval.id, decision).await.unwrap();
        }
        self.end().await
    }

    async fn end(self) -> (String, Arc<ToolResult>) {
        assert!(matches!(self.chat.paused().await.unwrap(), Pause::Ended(_)));
        let events = self.chat.events(0, 1000).await.unwrap();
        let results = events.into_iter().filter_map(|record| match record.event {
            Event::CallFinished(result) => Some(result),
            _ => None,
        });
        let last = results.max_by_key(|result| result.call).unwrap();
        self.oda.shutdown().await;
        (fs::read_to_string(self.file()).unwrap(), last)
    }
}

#[tokio::test]
async fn an_approved_edit_runs_only_where_its_diff_showed_it() {
    let (before, after) = (numbered(0..10), numbered(10..20));
    let shown = format!("{before}old\n{after}");
    for (now, runs) in [
        (format!("mine\nmine\n{shown}mine\n"), true),
        (shown.replace("line 2.\n", "").replace("line 17.", "mine"), true),
        (format!("{before}{after}old\n"), false),
        (format!("old\n{before}{after}"), false),
        (shown.replace("line 9.", "mine"), false),
        (shown.replace("old\n", "old\nmine\n"), false),
    ] {
        let desk = Desk::asking(&shown, &[edit("old", "new")]).await;
        desk.approvals().await;
        fs::write(desk.file(), &now).unwrap();
        let (held, result) = desk.decide(&[true]).await;
        assert_eq!(held, if runs { now.replace("old", "new") } else { now });
        assert_eq!(result.text.contains(STALE), !runs, "{}", result.text);
    }
}

#[tokio::test]
async fn lines_may_be_added_beyond_those_that_a_diff_showed() {
    let all = json!({ "path": "a", "old_text": "old", "new_text": "new", "replace_all": true });
    let shown = format!("old\n{}old\n", numbered(0..7));
    for (now, runs) in [
        (format!("mine\n{shown}mine\n"), true),
        // The two hunks become one.
        (shown.replace("line 3.\n", ""), true),
        (format!("{shown}{}old\n", numbered(7..20)), false),
    ] {
        let desk = Desk::asking(&shown, &[("edit_file", all.clone())]).await;
        desk.approvals().await;
        fs::write(desk.file(), &now).unwrap();
        let expected = if runs { now.replace("old", "new") } else { now };
        assert_eq!(desk.decide(&[true]).await.0, expected);
    }
}

#[tokio::test]
async fn each_change_of_a_reply_is_shown_and_run_on_top_of_those_before_it() {
    for (calls, last_diff, written) in [
        (vec![edit("a", "A"), edit("c", "C")], " A b\n-c\n+C\n", "A b\nC\n"),
        (vec![edit("a", "A"), edit("b", "B")], "-A b\n+A B\n c\n", "A B\nc\n"),
        (vec![edit("a", "x"), edit("x", "y"), edit("y b", "z")], "-y b\n+z\n c\n", "z\nc\n"),
        (vec![write("c c\nd\n"), edit("d", "D")], " c c\n-d\n+D\n", "c c\nD\n"),
        (vec![edit("c", "C"), write("a b\nD\n")], " a b\n-C\n+D\n", "a b\nD\n"),
        (vec![write("x\n"), write("a b\nc\n")], "-x\n+a b\n+c\n", "a b\nc\n"),
    ] {
        let desk = Desk::asking("a b\nc\n", &calls).await;
        let last = desk.approvals().await.pop().unwrap().kind;
        let RequestKind::Approval { diff: Some(diff), .. } = last else { panic!("{last:?}") };
        assert!(diff.ends_with(last_diff), "{diff}");
        let (held, result) = desk.decide(&vec![true; calls.len()]).await;
        assert_eq!((&*held, result.outcome), (written, CallOutcome::Done), "{}", result.text);
    }
}

#[tokio::test]
async fn after_a_denied_change_only_one_that_does_not_build_on_it_runs() {
    for (calls, written) in [
        ([edit("a", "A"), edit("c", "C")], Some("a b\nC\n")),
        ([edit("a", "A"), edit("b", "B")], Some("a B\nc\n")),
        ([edit("a", "x"), edit("x", "y")], None),
        ([edit("a", "A"), write("A b\nC\n")], None),
        ([write("c\nmoved\n"), edit("c", "C")], None),
    ] {
        let (held, result) = Desk::asking("a b\nc\n", &calls).await.decide(&[false, true]).await;
        assert_eq!(held, written.unwrap_or("a b\nc\n"));
        assert_eq!(
            result.text.contains("which was not made"),
            written.is_none(),
            "{}",
            result.text
        );
    }
}

#[tokio::test]
async fn a_model_with_a_small_window_reads_a_file_in_pages_and_replaces_it() {
    let model = ScriptedModel::from_fn(|request| {
        let last = request.history.last().unwrap();
        let number =
            |name| last.text().split_once(name)?.1.split([' ', '.']).next()?.parse::<u32>().ok();
        let read = json!({ "path": "a", "offset": number("at offset "), "skip_bytes": number("skip_bytes ") });
        Ok(match last {
            Entry::Result(page) if page.text.contains("where the file ends") => {
                Reply::call("write_file", write("new\n").1)
            }
            Entry::Result(page) if !page.text.contains("More follows") => Reply::say("Over."),
            // Reads that run side by side share the room.
            _ => Reply::call("list_files", "{}").and_call("read_file", read),
        })
    });
    let model = SharedModel::new(model).context_tokens(12_000);
    let held = [numbered(0..700), "x".repeat(13_000), numbered(0..5)].concat();
    let (held, result) =
        Desk::new(&held, Access::Workspace, model, workspace::tools()).await.end().await;
    assert!(held == "new\n", "{}", result.text);
}

/// The `write_file` of 0.1.0, which asked for approval whether or not the file had been read.
struct OldWrite(ToolSpec);

#[async_trait::async_trait]
impl Tool for OldWrite {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn preview(&self, _: &str, _: &ToolContext) -> Result<Preview, ToolError> {
        Ok(Preview::default().diff("--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\n"))
    }

    async fn call(&self, _: &str, _: &ToolContext) -> Result<ToolOutput, ToolError> {
        Err(ToolError::new("The runtime is replaced before this is approved."))
    }
}

#[tokio::test]
async fn a_write_that_was_approved_without_a_read_runs_while_its_diff_holds() {
    for (now, written) in [("old\n", "new\n"), ("old\nmine\n", "old\nmine\n")] {
        let model =
            ScriptedModel::new([Reply::call("write_file", write("new\n").1), Reply::say("Over.")]);
        let old = OldWrite(workspace::write_file().spec().clone());
        let mut desk =
            Desk::new("old\n", Access::Ask, model.clone().into(), vec![Arc::new(old)]).await;
        desk.approvals().await;
        desk.oda.shutdown().await;
        fs::write(desk.file(), now).unwrap();
        desk.oda = start(&desk.folder, model.into(), workspace::tools()).await;
        desk.chat = desk.oda.chat(desk.chat.id());
        assert_eq!(desk.decide(&[true]).await.0, written);
    }
}
