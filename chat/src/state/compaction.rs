//! How trimming and summarising reshape the history.

use std::sync::Arc;

use super::State;

use crate::{Author, Entry, Text, ToolResult};

/// The tools whose results are a person's words. Stored `trimmed` events depend on this list.
const ANSWERED_BY_PERSON: [&str; 2] = ["exit_plan_mode", "ask_user"];
const TRIMMED: &str =
    "[This output was removed to save room. Do not repeat the call if it changes things.]";
const KEPT: &str = "[An earlier message, kept whole. It is not new: the summary below says what has \
    been done about it.]\n";

/// The places of the results among `entries` that are worth trimming. A person's answers are not.
fn trimmable(entries: &[Entry]) -> impl Iterator<Item = usize> {
    let replies = entries.iter().enumerate().filter_map(|(index, entry)| match entry {
        Entry::Reply(reply) => Some((index + 1..).zip(&reply.calls)),
        _ => None,
    });
    let outputs = replies.flatten().filter(|(_, call)| !ANSWERED_BY_PERSON.contains(&&*call.name));
    let is_long = |entry: &Entry| entry.estimated_tokens() > TRIMMED.len() as u64;
    outputs.map(|(index, _)| index).filter(move |&index| entries.get(index).is_some_and(is_long))
}

/// About how many tokens trimming `entries` would free.
pub(crate) fn trimmed_tokens(entries: &[Entry]) -> u64 {
    let left = Entry::user(Author::Runtime, TRIMMED).estimated_tokens();
    trimmable(entries).map(|index| entries[index].estimated_tokens() - left).sum()
}

fn labelled(mut message: Entry) -> Entry {
    if let Entry::User { text, .. } = &mut message
        && !text.starts_with(KEPT)
    {
        *text = format!("{KEPT}{text}").into();
    }
    message
}

impl State {
    pub(super) fn trim(&mut self, entries: usize) {
        self.reshape(|history| {
            for index in trimmable(&history[..entries.min(history.len())]).collect::<Vec<_>>() {
                if let Entry::Result(result) = &mut history[index] {
                    let (text, attachments) = (TRIMMED.into(), Vec::new());
                    *result = Arc::new(ToolResult { text, attachments, receipt: None, ..**result });
                }
            }
        });
    }

    pub(super) fn compact(&mut self, entries: usize, summary: &str, restated: &[Text]) {
        self.compaction_due = false;
        let newest = self.newest_message().filter(|&index| index < entries);
        let summary = format!("A summary that stands for the conversation so far:\n\n{summary}");
        self.reshape(|history| {
            let kept = newest.map(|index| labelled(history[index].clone()));
            let notes = std::iter::once(summary.into()).chain(restated.iter().cloned());
            let notes = notes.map(|note: Text| Entry::user(Author::Runtime, note));
            history.splice(..entries.min(history.len()), kept.into_iter().chain(notes));
        });
    }

    /// Edits the history, and scales the count of its tokens by how much the guess at them fell.
    fn reshape(&mut self, edit: impl FnOnce(&mut Vec<Entry>)) {
        let setup = self.setup_tokens;
        let guess =
            |history: &[Entry]| setup + history.iter().map(Entry::estimated_tokens).sum::<u64>();
        let history = self.history.edit();
        let before = guess(history).max(1);
        edit(history);
        self.context_tokens = self.context_tokens.saturating_mul(guess(&self.history)) / before;
        self.text_tokens = self.history.iter().map(Entry::text_tokens).sum();
    }
}
