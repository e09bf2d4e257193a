//! The helpers below a chat.

use oda::{ChatId, ChatView, Error, Helper};

use super::{count, safe};

/// Every helper, each followed by its own.
pub(crate) struct HelperTree(pub(crate) Vec<NamedHelper>);

pub(crate) struct NamedHelper {
    /// As in `h3`, or `h3.1` for one of that helper's own.
    pub(crate) name: String,
    pub(crate) helper: Helper,
}

impl HelperTree {
    pub(crate) async fn read(
        top: &ChatView,
        view: impl AsyncFn(ChatId) -> Result<ChatView, Error>,
    ) -> Result<Self, Error> {
        let below = |prefix: &str, view: &ChatView| -> Vec<NamedHelper> {
            let entry = |helper: &Helper| NamedHelper {
                name: format!("{prefix}{}", helper.call),
                helper: helper.clone(),
            };
            view.helpers.iter().rev().map(entry).collect()
        };
        let (mut entries, mut unvisited) = (Vec::new(), below("h", top));
        while let Some(entry) = unvisited.pop() {
            unvisited.extend(below(&format!("{}.", entry.name), &view(entry.helper.id).await?));
            entries.push(entry);
        }
        Ok(Self(entries))
    }

    /// The helper with this name or id.
    pub(crate) fn find(&self, name: &str) -> Option<&NamedHelper> {
        let name = name.to_lowercase();
        self.0.iter().find(|entry| {
            entry.name == name || entry.name[1..] == name || name.parse() == Ok(entry.helper.id)
        })
    }

    pub(crate) fn outline(&self, with_ids: bool) -> String {
        let line = |NamedHelper { name, helper }: &NamedHelper| {
            let indent = "  ".repeat(name.matches('.').count());
            let id = if with_ids { format!("  {}", helper.id) } else { String::new() };
            let Helper { agent, status, title, usage, .. } = helper;
            let (tokens, title) = (count(usage.tokens(), "token"), safe::line(title));
            format!("{indent}{name} {agent} ({status}, {tokens}): {title}{id}")
        };
        self.0.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
