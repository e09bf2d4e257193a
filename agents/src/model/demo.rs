//! A model that shows plan mode with no server and no key.

use async_trait::async_trait;
use oda_chat::{Author, Entry, Reply, ToolCall, ToolResult, ToolSpec};
use serde_json::json;

use super::{Media, Model, ModelError, ModelRequest, Progress};
use crate::text::one_line;

const INTRODUCTION: &str = "I am Oda's demo model. I follow a script, so I cannot answer that. \
    To see plan mode, send `/plan` and a task, such as `/plan Add a changelog`: I will look \
    around, ask a helper and present a plan for your review.";
const CARRYING_OUT: &str = "The plan is approved, so I am carrying it out. A real model would \
    make the changes now; as a scripted demo, I change nothing.";
const QUOTED_CHARACTERS: usize = 200;
const APPROVED: &str = "Plan approved";
const KEEP_PLANNING: &str = "The user chose to keep planning";
const FEEDBACK: &str = "their feedback: ";

/// The scripted model `demo`. In plan mode it looks at the workspace, asks a helper, presents a
/// plan and revises it until it is approved. It changes nothing.
#[derive(Debug, Clone, Copy, Default)]
pub struct DemoModel;

#[async_trait]
impl Model for DemoModel {
    fn name(&self) -> &str {
        "demo"
    }

    fn media(&self) -> Media {
        Media::ALL
    }

    async fn reply(
        &self,
        request: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        let reply = Scene::of(request).reply();
        progress.text(&reply.text);
        Ok(reply)
    }
}

/// The newest task and what has been done about it.
struct Scene<'a> {
    request: &'a ModelRequest,
    task: String,
    done: Vec<(&'a ToolCall, &'a ToolResult)>,
}

impl<'a> Scene<'a> {
    fn of(request: &'a ModelRequest) -> Self {
        let history = &request.history;
        let asked = history.iter().rposition(|entry| {
            matches!(entry, Entry::User { from: Author::Person | Author::Caller, .. })
        });
        let task = asked
            .map(|at| one_line(history[at].text(), QUOTED_CHARACTERS))
            .filter(|task| !task.is_empty());
        let (mut calls, mut done) = ([].iter(), Vec::new());
        for entry in &history[asked.unwrap_or(0)..] {
            match entry {
                Entry::Reply(reply) => calls = reply.calls.iter(),
                Entry::Result(result) => done.extend(calls.next().map(|call| (call, &**result))),
                Entry::User { .. } => {}
            }
        }
        Self { request, task: task.unwrap_or_else(|| "your task".to_owned()), done }
    }

    fn reply(&self) -> Reply {
        if self.request.is_summary() {
            return Reply::say("The person has been trying Oda with its scripted demo model.");
        }
        if self.request.chat.id.is_helper() {
            return Reply::say(
                "Report from the scripted demo helper: the task can be done in small steps, and \
                 the tests should run after each.",
            );
        }
        match self.results("exit_plan_mode").last() {
            Some(review) if review.text.starts_with(APPROVED) => Reply::say(CARRYING_OUT),
            _ if !self.request.planning => Reply::say(INTRODUCTION),
            Some(review) if review.text.starts_with(KEEP_PLANNING) => {
                self.present("I have revised the plan.")
            }
            Some(_) => Reply::say(format!(
                "No review could be shown, so nothing is approved. This is the plan.\n\n{}",
                self.plan()
            )),
            None => self.investigate().unwrap_or_else(|| self.present("I have a plan.")),
        }
    }

    fn investigate(&self) -> Option<Reply> {
        let untried = |name| self.tool(name).filter(|_| self.results(name).next().is_none());
        if untried("list_files").is_some() {
            return Some(self.say("I will look around first.").and_call("list_files", "{}"));
        }
        if let Some(path) = untried("read_file").and_then(|_| self.file_to_read()) {
            let reply = self.say(&format!("I will read {path}."));
            return Some(reply.and_call("read_file", json!({ "path": path })));
        }
        let schema = &untried("delegate")?.parameters;
        let mut arguments = json!({ "task": format!("Find out what this needs: {}", self.task) });
        if let Some(agent) = schema.pointer("/properties/agent/enum/0") {
            arguments["agent"] = agent.clone();
        }
        Some(self.say("I will ask a helper what this needs.").and_call("delegate", arguments))
    }

    /// The README, unless a listing shows that there is none.
    fn file_to_read(&self) -> Option<&str> {
        let Some(listing) = self.results("list_files").next() else { return Some("README.md") };
        let mut names = listing.text.split_whitespace();
        names.find(|name| name.to_ascii_lowercase().starts_with("readme") && !name.ends_with('/'))
    }

    fn present(&self, words: &str) -> Reply {
        self.say(words).and_call("exit_plan_mode", json!({ "plan": self.plan() }))
    }

    fn plan(&self) -> String {
        let mut plan = format!(
            "# Plan: {}\n\nThis plan comes from a scripted demo. Approving it changes nothing.\n\n\
             1. Make the smallest change that does the task.\n\
             2. Add a test that fails without the change.\n\
             3. Run the tests and report what changed.\n",
            self.task
        );
        let revisions =
            self.results("exit_plan_mode").filter(|review| review.text.starts_with(KEEP_PLANNING));
        for (number, review) in (4..).zip(revisions) {
            plan += &match review.text.split_once(FEEDBACK) {
                Some((_, words)) => {
                    format!(
                        "{number}. Follow your feedback: {}\n",
                        one_line(words, QUOTED_CHARACTERS)
                    )
                }
                None => format!("{number}. Go over the steps above once more.\n"),
            };
        }
        plan
    }

    fn say(&self, words: &str) -> Reply {
        match self.done.is_empty() {
            true => Reply::say(format!("I am a scripted demo, not a real model. {words}")),
            false => Reply::say(words),
        }
    }

    fn tool(&self, name: &str) -> Option<&'a ToolSpec> {
        self.request.tools().iter().find(|tool| &*tool.name == name)
    }

    fn results(&self, tool: &'static str) -> impl Iterator<Item = &'a ToolResult> {
        self.done.iter().filter(move |(call, _)| &*call.name == tool).map(|(_, result)| *result)
    }
}
