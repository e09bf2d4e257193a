//! The helpers below a chat.

use oda::{ChatId, ChatView, Error, Helper, HelperStatus};

use super::count;
use crate::safe;

/// Every helper, each followed by its own.
pub(crate) struct Tree(pub(crate) Vec<Node>);

pub(crate) struct Node {
    /// As in `h3`, or `h3.1` for one of that helper's own.
    pub(crate) name: String,
    pub(crate) helper: Helper,
}

pub(super) fn status(status: HelperStatus) -> &'static str {
    match status {
        HelperStatus::Running => "running",
        HelperStatus::Done => "done",
        HelperStatus::Stopped => "stopped",
        _ => "failed",
    }
}

impl Tree {
    pub(crate) async fn read(
        top: &ChatView,
        view: impl AsyncFn(ChatId) -> Result<ChatView, Error>,
    ) -> Result<Self, Error> {
        let below = |prefix: &str, view: &ChatView| -> Vec<Node> {
            let node = |helper: &Helper| Node {
                name: format!("{prefix}{}", helper.call),
                helper: helper.clone(),
            };
            view.helpers.iter().rev().map(node).collect()
        };
        let (mut nodes, mut unvisited) = (Vec::new(), below("h", top));
        while let Some(node) = unvisited.pop() {
            unvisited.extend(below(&format!("{}.", node.name), &view(node.helper.id).await?));
            nodes.push(node);
        }
        Ok(Self(nodes))
    }

    /// The helper with this name or id.
    pub(crate) fn find(&self, name: &str) -> Option<&Node> {
        let name = name.to_lowercase();
        self.0.iter().find(|node| {
            node.name == name || node.name[1..] == name || name.parse() == Ok(node.helper.id)
        })
    }

    pub(crate) fn outline(&self, with_ids: bool) -> String {
        let line = |Node { name, helper }: &Node| {
            let indent = "  ".repeat(name.matches('.').count());
            let id = if with_ids { format!("  {}", helper.id) } else { String::new() };
            let (state, tokens) = (status(helper.status), count(helper.usage.tokens(), "token"));
            format!(
                "{indent}{name} {} ({state}, {tokens}): {}{id}",
                helper.agent,
                safe::line(&helper.title)
            )
        };
        self.0.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
