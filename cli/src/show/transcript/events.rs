//! A log's events, turned into text one by one.

use oda::{Author, Delivery, Event, Message, Record, Reply, ToolCall, ToolResult};
use serde_json::Value;

use super::{Audience, REVIEW_TOOL, Transcript};
use crate::show::{self, Tone, count, safe};

/// How many lines of each end of a result are shown.
const RESULT_END_LINES: usize = 2;

impl Transcript {
    pub(crate) fn event(&mut self, record: &Record) {
        match &record.event {
            Event::Message(message) => self.message(message),
            Event::Command { text, reply, .. } => {
                self.echo(text);
                self.say(Tone::Notice, reply);
            }
            Event::MessageReturned { text, attachments, .. } => {
                self.say(Tone::Notice, &format!("Returned unread: {text}"));
                attachments
                    .iter()
                    .for_each(|file| self.say(Tone::Faint, &format!("  + {}", show::file(file))));
            }
            Event::Reply(reply) => self.reply(reply),
            Event::CallFinished(result) => self.result(result),
            Event::RequestOpened { request, .. } => self.open.push_back(request.clone()),
            Event::RequestClosed { request, decision, .. } => {
                self.closed(*request, decision.as_ref())
            }
            Event::HelperStarted { helper, call, agent, background, .. } => {
                let name = self.helpers.entry(*helper).or_insert_with(|| format!("h{call}"));
                let manner = if *background { " in the background" } else { "" };
                let line = format!("  ↳ {name} ({agent}) started{manner}");
                self.say(Tone::Faint, &line);
            }
            Event::HelperEnded { helper, status, spent, .. } => {
                let name = self.helpers.remove(helper).unwrap_or_else(|| "helper".into());
                let line = format!("  ↳ {name} {status} after {}", count(spent.steps, "step"));
                self.say(Tone::Faint, &line);
            }
            Event::Retrying { .. } => self.withdraw(),
            Event::TurnEnded { error, .. } => {
                let rest = self.stream.flush(self.paint);
                self.add(&rest);
                self.end_with(1);
                if error.is_some() && matches!(self.audience, Audience::Script | Audience::Task) {
                    return;
                }
            }
            _ => {}
        }
        if let Some((tone, line)) = show::remark(&record.event) {
            self.say(tone, &line);
        }
        if matches!(record.event, Event::TurnEnded { .. }) && self.audience == Audience::Interactive
        {
            self.gap();
        }
    }

    fn echo(&mut self, text: &str) {
        if matches!(self.audience, Audience::Reader | Audience::Script) {
            self.gap();
            text.lines().for_each(|line| self.say(Tone::Strong, &format!("> {line}")));
        }
    }

    fn message(&mut self, message: &Message) {
        match message.from {
            Author::Person | Author::Caller => self.echo(&message.text),
            from => self.excerpt(Tone::Faint, show::author(from), &message.text),
        }
        for file in &message.attachments {
            self.say(Tone::Faint, &format!("  + {}", safe::line(&show::file(file))));
        }
        match message.waiting.filter(|_| message.from == Author::Person) {
            Some(Delivery::Queue) => self.say(Tone::Faint, "  (queued for after this turn)"),
            Some(Delivery::Steer) => self.say(Tone::Faint, "  (read at the next step)"),
            _ => {}
        }
    }

    fn reply(&mut self, reply: &Reply) {
        let is_wanted = self.audience != Audience::Task || !reply.calls.is_empty();
        if !self.stream.has_shown() && is_wanted && !reply.text.trim().is_empty() {
            self.gap();
        }
        let text = if is_wanted { &*reply.text } else { "" };
        let rest = self.stream.finish(text, self.paint).or_else(|| {
            self.withdraw();
            self.stream.finish(text, self.paint)
        });
        self.add(&rest.unwrap_or_default());
        self.end_with(1);
        for call in &reply.calls {
            self.calls.insert(call.id, call.name.clone());
            let name = self.paint.clip(&call.name, 0);
            let argument = self.paint.clip(&main_argument(call), name.len() + 3);
            let line =
                format!("{} {}", self.paint.tone(Tone::Accent, &format!("• {name}")), argument);
            self.add_lines(line.trim_end());
        }
    }

    fn result(&mut self, result: &ToolResult) {
        let tool = self.calls.remove(&result.call).unwrap_or_else(|| "result".into());
        match &*tool {
            REVIEW_TOOL => self.say(Tone::Notice, &result.text),
            _ if result.is_error() => self.excerpt(Tone::Bad, &tool, &result.text),
            "ask_user" => {}
            "read_file" | "list_files" | "search" => {
                self.excerpt(
                    Tone::Faint,
                    &tool,
                    &count(result.text.lines().count() as u64, "line"),
                );
            }
            _ => self.excerpt(Tone::Faint, &tool, &result.text),
        }
    }

    /// The first and last lines of `text`, under the name of where it came from.
    fn excerpt(&mut self, tone: Tone, source: &str, text: &str) {
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        let first = format!("{source}: {}", lines.next().unwrap_or_default());
        // The first line of an error is its reason, which is of little use in part.
        let first = if tone == Tone::Bad {
            safe::line(&first[..first.floor_char_boundary(600)])
        } else {
            self.paint.clip(&first, 4)
        };
        self.say(tone, &format!("  ↳ {first}"));
        let rest: Vec<_> = lines.collect();
        let hidden = RESULT_END_LINES - 1..rest.len().saturating_sub(RESULT_END_LINES);
        for (at, line) in rest.iter().enumerate() {
            if hidden.len() < 2 || !hidden.contains(&at) {
                self.say(tone, &format!("    {}", self.paint.clip(line, 4)));
            } else if at == hidden.start {
                self.say(Tone::Faint, &format!("    … {} more lines", hidden.len()));
            }
        }
    }
}

/// The argument that says most about a call.
fn main_argument(call: &ToolCall) -> String {
    let Ok(Value::Object(fields)) = serde_json::from_str(&call.arguments) else {
        return call.arguments.to_string();
    };
    let known =
        ["command", "pattern", "path", "task"].iter().find_map(|name| fields.get(*name)?.as_str());
    match known {
        Some(text) => text.to_owned(),
        None if fields.is_empty() || matches!(&*call.name, REVIEW_TOOL | "ask_user") => {
            String::new()
        }
        None => call.arguments.to_string(),
    }
}
