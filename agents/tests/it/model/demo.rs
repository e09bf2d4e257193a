use std::sync::Arc;

use oda_agents::model::{DemoModel, Model, ModelRequest};
use oda_chat::{Author, ChatId, Entry, Reply, ToolSpec};
use serde_json::{Value, json};

use super::{hello, result, tool, user};

struct Chat {
    tools: Vec<ToolSpec>,
    history: Vec<Entry>,
}

impl Chat {
    fn with_tools(names: &[&str]) -> Self {
        let mut tools: Vec<_> = names.iter().map(|name| tool(name)).collect();
        tools[0].parameters["properties"]["agent"] = json!({ "enum": ["scout", "writer"] });
        let history = vec![user("Add a\nchangelog"), Entry::user(Author::Runtime, "Plan first.")];
        Self { tools, history }
    }

    async fn step(&mut self, planning: bool) -> Reply {
        let mut request = ModelRequest::new("", self.tools.clone(), self.history.clone().into());
        request.planning = planning;
        let reply = DemoModel.reply(&request, &mut ()).await.unwrap();
        self.history.push(Entry::Reply(reply.clone().into()));
        reply
    }

    /// Expects a call to `tool`, answers it, and returns its arguments.
    async fn call(&mut self, tool: &str, answer: &str) -> Value {
        let reply = self.step(true).await;
        assert_eq!(&*reply.calls[0].name, tool);
        self.history.push(result(answer));
        serde_json::from_str(&reply.calls[0].arguments).unwrap()
    }
}

#[tokio::test]
async fn the_demo_looks_around_delegates_plans_revises_and_carries_out() {
    let mut chat = Chat::with_tools(&["delegate", "list_files", "read_file", "exit_plan_mode"]);
    chat.call("list_files", "src/\nReadme.txt").await;
    assert_eq!(chat.call("read_file", "Words.").await["path"], "Readme.txt");
    assert_eq!(chat.call("delegate", "A report.").await["agent"], "scout");
    let feedback = "The user chose to keep planning; their feedback: use dates";
    let first = chat.call("exit_plan_mode", feedback).await;
    assert!(first["plan"].as_str().unwrap().starts_with("# Plan: Add a changelog\n"));
    let second = chat.call("exit_plan_mode", "Plan approved — plan mode exited").await;
    assert!(second["plan"].as_str().unwrap().contains("use dates"));
    let last = chat.step(false).await;
    assert!(last.calls.is_empty() && last.text.contains("carrying it out"));
}

#[tokio::test]
async fn the_demo_ends_its_turn_when_no_review_can_be_shown() {
    let mut chat = Chat::with_tools(&["exit_plan_mode"]);
    chat.call("exit_plan_mode", "No review can be shown.").await;
    let last = chat.step(true).await;
    assert!(last.calls.is_empty() && last.text.contains("nothing is approved"));
}

#[tokio::test]
async fn outside_plan_mode_the_demo_says_what_it_is_and_as_a_helper_it_reports() {
    let mut request = hello();
    assert!(DemoModel.reply(&request, &mut ()).await.unwrap().text.contains("/plan"));
    request.planning = true;
    request.chat = Arc::new(super::chat(|chat| chat.id = ChatId::from_parts(1, 1)));
    assert!(DemoModel.reply(&request, &mut ()).await.unwrap().text.starts_with("Report"));
}
