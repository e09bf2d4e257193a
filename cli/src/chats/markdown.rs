//! A chat as a Markdown document.

use std::io::Write;

use anyhow::Result;
use oda::{Archive, ChatId, Event, RequestKind};

use super::each_event;
use crate::safe;
use crate::show::{self, Tree};

pub(super) async fn export(archive: &Archive, id: ChatId, out: &mut impl Write) -> Result<()> {
    let view = archive.view(id).await?;
    let title = if view.title.is_empty() { "Chat" } else { &view.title };
    writeln!(out, "# {}\n\n{}", safe::line(title), safe::line(&show::heading(&view)))?;
    transcript(archive, id, &view.agent, out).await?;
    for node in Tree::read(&view, async |helper| archive.view(helper).await).await?.0 {
        writeln!(out, "\n# Helper {}: {}", node.name, safe::line(&node.helper.title))?;
        transcript(archive, node.helper.id, &node.helper.agent, out).await?;
    }
    Ok(())
}

async fn transcript(
    archive: &Archive,
    id: ChatId,
    agent: &str,
    out: &mut impl Write,
) -> Result<()> {
    each_event(archive, id, |record| match section(&record.event, agent) {
        Some(section) => writeln!(out, "\n{}", safe::text(section.trim_end())),
        None => Ok(()),
    })
    .await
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
