//! A chat with its results whole: as a Markdown document, or as its log.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use oda::{ChatId, Event, Record, RequestKind, Store, Text};

use crate::show::{self, safe};

/// Puts back what was cut from a result or a helper's report for its length.
async fn restore(store: &Store, id: ChatId, record: &mut Record) -> Result<()> {
    let (text, whole) = match &mut record.event {
        Event::CallFinished(result) => {
            let result = Arc::make_mut(result);
            (&mut result.text, result.whole.take())
        }
        Event::Message(message) => (&mut message.text, message.whole.take()),
        _ => return Ok(()),
    };
    if let Some(digest) = whole {
        *text = String::from_utf8_lossy(&store.content(id, digest).await?).into();
    }
    Ok(())
}

pub(super) async fn jsonl(store: &Store, id: ChatId, out: &mut impl Write) -> Result<()> {
    each_event(store, id, async |mut record| {
        restore(store, id, &mut record).await?;
        Ok(writeln!(out, "{}", safe::json(&record)?)?)
    })
    .await
}

/// A helper whose transcript is yet to be written.
struct Helper {
    id: ChatId,
    name: String,
    agent: Text,
    title: Text,
}

pub(super) async fn markdown(store: &Store, id: ChatId, out: &mut impl Write) -> Result<()> {
    let view = store.view(id).await?;
    let title = if view.title.is_empty() { "Chat" } else { &view.title };
    writeln!(out, "# {}\n\n{}", safe::line(title), safe::line(&show::heading(&view)))?;
    let mut unwritten = transcript(store, id, &view.agent, "h", out).await?;
    while let Some(Helper { id, name, agent, title }) = unwritten.pop() {
        writeln!(out, "\n# Helper {name}: {}", safe::line(&title))?;
        unwritten.extend(transcript(store, id, &agent, &format!("{name}."), out).await?);
    }
    Ok(())
}

/// Writes one log, and gives the helpers that it started, newest first. A view would list only the
/// newest of them. Those of the chat that a fork was made from are not the fork's.
async fn transcript(
    store: &Store,
    id: ChatId,
    agent: &str,
    prefix: &str,
    out: &mut impl Write,
) -> Result<Vec<Helper>> {
    let (mut helpers, mut known) = (Vec::new(), HashSet::new());
    each_event(store, id, async |mut record| {
        restore(store, id, &mut record).await?;
        if let Some(section) = section(&record.event, agent) {
            writeln!(out, "\n{}", safe::text(section.trim_end()))?;
        }
        if let Event::HelperStarted { helper, call, agent, title, .. } = record.event
            && helper.root() == id.root()
            && known.insert(helper)
        {
            helpers.push(Helper { id: helper, name: format!("{prefix}{call}"), agent, title });
        }
        Ok(())
    })
    .await?;
    helpers.reverse();
    Ok(helpers)
}

fn section(event: &Event, agent: &str) -> Option<String> {
    Some(match event {
        Event::Message(message) => {
            let files = message
                .attachments
                .iter()
                .map(|file| format!("\n\n*Attached: {}*", show::file(file)));
            format!(
                "## {}\n\n{}{}",
                show::author(message.from),
                message.text,
                files.collect::<String>()
            )
        }
        Event::Command { text, reply, .. } => format!("{}\n\n{reply}", fenced("", text)),
        Event::Reply(reply) => {
            let calls = reply.calls.iter().map(|call| {
                format!("Call {}, `{}`:\n\n{}", call.id, call.name, fenced("json", &call.arguments))
            });
            let mut parts = vec![format!("## Agent {agent}"), reply.text.trim_end().to_owned()];
            parts.extend(calls);
            parts.retain(|part| !part.is_empty());
            parts.join("\n\n")
        }
        Event::CallFinished(result) => {
            let kind = if result.is_error() { "Error" } else { "Result" };
            format!("{kind} of call {}:\n\n{}", result.call, fenced("", &result.text))
        }
        Event::RequestOpened { request, .. } => match &request.kind {
            RequestKind::Review { title, question, plan, .. } => {
                let quoted: String = plan.lines().map(|line| format!("> {line}\n")).collect();
                format!("## {title}\n\n{quoted}\n{question}")
            }
            RequestKind::Approval { diff: Some(diff), .. } => {
                format!("*{}*\n\n{}", show::request::title(request), fenced("diff", diff))
            }
            _ => format!("*{}: {}*", show::request::title(request), request.subject()),
        },
        Event::RequestClosed { decision, .. } => {
            format!("*{}*", show::request::outcome(decision.as_ref()))
        }
        Event::MessageReturned { text, .. } => {
            format!("*Returned unread:*\n\n{}", fenced("", text))
        }
        Event::Compacted { summary, .. } => {
            format!("## Summary of the conversation so far\n\n{summary}")
        }
        other => format!("*{}*", show::remark(other)?.1),
    })
}

/// `text` in a code block that nothing in it can end.
fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end_matches('\n'))
}

pub(super) async fn each_event(
    store: &Store,
    chat: ChatId,
    mut visit: impl AsyncFnMut(Record) -> Result<()>,
) -> Result<()> {
    let mut after = 0;
    loop {
        let page = store.events(chat, after, usize::MAX).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.seq;
        for record in page {
            visit(record).await?;
        }
    }
}
