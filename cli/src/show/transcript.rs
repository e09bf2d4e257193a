//! A log's events, turned into text one by one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use oda::{
    Author, CallId, ChatId, ChatView, Decision, Delivery, Event, HelperStatus, Message, Record,
    Reply, Request, RequestId, RequestKind, Text, ToolCall, ToolResult,
};
use serde_json::Value;

use super::stream::Stream;
use super::{Paint, Tone, count, request, tree};
use crate::safe;

const REVIEW_TOOL: &str = "exit_plan_mode";
/// How many lines of each end of a result are shown.
const RESULT_END_LINES: usize = 2;

/// Who reads a transcript.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    /// Someone who sees only this text.
    Reader,
    /// Someone at a prompt, whose own lines are on the screen already.
    Typist,
    /// A script, which is told of a failed turn on standard error.
    Script,
    /// Someone who gave a task, and gets its answer or its failure apart.
    Progress,
}

/// Collects text that is safe to print. [`Transcript::take`] gives it out.
pub(crate) struct Transcript {
    pub(crate) audience: Audience,
    paint: Paint,
    out: String,
    /// How many line breaks all the text so far ends with, up to 2.
    breaks: usize,
    stream: Stream,
    calls: HashMap<CallId, Text>,
    /// The running helpers' names.
    helpers: HashMap<ChatId, String>,
    open: VecDeque<Arc<Request>>,
    /// The request whose card was shown last, while it is open.
    presented: Option<RequestId>,
}

impl Transcript {
    pub(crate) fn new(audience: Audience, paint: Paint) -> Self {
        Self {
            audience,
            paint,
            out: String::new(),
            breaks: 2,
            stream: Stream::default(),
            calls: HashMap::new(),
            helpers: HashMap::new(),
            open: VecDeque::new(),
            presented: None,
        }
    }

    pub(crate) fn paint(&self) -> Paint {
        self.paint
    }

    pub(crate) fn take(&mut self) -> String {
        std::mem::take(&mut self.out)
    }

    /// Learns what is open and running from the view that the last event led to.
    pub(crate) fn align(&mut self, view: &ChatView) {
        let place = |id| self.open.iter().position(|known| known.id == id).unwrap_or(usize::MAX);
        let mut open = view.requests.clone();
        open.sort_by_key(|request| place(request.id));
        self.open = open.into();
        let running = view.helpers.iter().filter(|helper| helper.status == HelperStatus::Running);
        self.helpers = running.map(|helper| (helper.id, format!("h{}", helper.call))).collect();
    }

    pub(crate) fn running_helpers(&self) -> usize {
        self.helpers.len()
    }

    pub(crate) fn open_requests(&self) -> usize {
        self.open.len()
    }

    /// The request that an answer is for.
    pub(crate) fn presented(&self) -> Option<&Arc<Request>> {
        self.open.front().filter(|request| Some(request.id) == self.presented)
    }

    /// Shows the first open request, and gives it, unless it has been shown.
    pub(crate) fn present(&mut self) -> Option<Arc<Request>> {
        let request = self.open.front().filter(|_| self.presented().is_none())?.clone();
        self.presented = Some(request.id);
        self.card(&request);
        Some(request)
    }

    /// Has the next open request presented, or the only one again.
    pub(crate) fn pass_over(&mut self) {
        self.open.rotate_left(self.open.len().min(1));
        self.presented = None;
    }

    pub(crate) fn list_open_requests(&mut self) {
        self.open.clone().iter().for_each(|request| self.card(request));
    }

    /// Adds whole lines.
    pub(crate) fn say(&mut self, tone: Tone, text: &str) {
        self.add_lines(&self.paint.wrap(&self.paint.tone(tone, text), 0, "").join("\n"));
    }

    /// Adds whole lines that [`Paint`] has made safe.
    pub(crate) fn add_lines(&mut self, painted: &str) {
        self.end_with(1);
        self.add(painted);
        self.end_with(1);
    }

    /// Leaves one blank line.
    pub(crate) fn gap(&mut self) {
        self.end_with(2);
    }

    /// Notes that a line was typed below the text so far.
    pub(crate) fn typed(&mut self) {
        self.breaks = 1;
    }

    fn end_with(&mut self, breaks: usize) {
        self.add(&"\n".repeat(breaks.saturating_sub(self.breaks)));
    }

    fn add(&mut self, text: &str) {
        let breaks = text.len() - text.trim_end_matches('\n').len();
        self.breaks = (breaks + if breaks == text.len() { self.breaks } else { 0 }).min(2);
        self.out += text;
    }

    /// Takes more of the reply that is being written.
    pub(crate) fn piece(&mut self, piece: &str) {
        if !self.stream.has_shown() {
            self.gap();
        }
        let text = self.stream.push(piece, self.paint);
        self.add(&text);
    }

    pub(crate) fn unfinished(&self) -> Vec<String> {
        self.stream.unfinished(self.paint)
    }

    /// Drops what was streamed, and says so if any of it was printed.
    pub(crate) fn withdraw(&mut self) {
        if std::mem::take(&mut self.stream).has_shown() {
            self.say(Tone::Faint, "(The unfinished reply above is void.)");
        }
    }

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
                    .for_each(|file| self.say(Tone::Faint, &format!("  + {}", super::file(file))));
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
                let line = format!(
                    "  ↳ {name} {} after {}",
                    tree::status(*status),
                    count(spent.steps, "step")
                );
                self.say(Tone::Faint, &line);
            }
            Event::Retrying { .. } => self.withdraw(),
            Event::TurnEnded { error, .. } => {
                let rest = self.stream.abandon(self.paint);
                self.add(&rest);
                self.end_with(1);
                if error.is_some() && matches!(self.audience, Audience::Script | Audience::Progress)
                {
                    return;
                }
            }
            _ => {}
        }
        if let Some((tone, line)) = super::remark(&record.event) {
            self.say(tone, &line);
        }
        if matches!(record.event, Event::TurnEnded { .. }) && self.audience == Audience::Typist {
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
            from => self.excerpt(Tone::Faint, super::author(from), &message.text),
        }
        for file in &message.attachments {
            self.say(Tone::Faint, &format!("  + {}", safe::line(&super::file(file))));
        }
        match message.waiting.filter(|_| message.from == Author::Person) {
            Some(Delivery::Queue) => self.say(Tone::Faint, "  (queued for after this turn)"),
            Some(Delivery::Steer) => self.say(Tone::Faint, "  (read at the next step)"),
            _ => {}
        }
    }

    fn reply(&mut self, reply: &Reply) {
        let is_wanted = self.audience != Audience::Progress || !reply.calls.is_empty();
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
            let gist = self.paint.clip(&gist(call), name.len() + 3);
            let line = format!("{} {}", self.paint.tone(Tone::Accent, &format!("• {name}")), gist);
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

    fn card(&mut self, request: &Request) {
        self.gap();
        self.add_lines(&request::card(request, self.paint));
    }

    fn closed(&mut self, id: RequestId, decision: Option<&Decision>) {
        let at = self.open.iter().position(|request| request.id == id);
        let Some(request) = at.and_then(|at| self.open.remove(at)) else { return };
        let is_review = matches!(request.kind, RequestKind::Review { .. });
        if self.presented.take_if(|shown| *shown == id).is_none() {
            if decision.is_none() && !is_review {
                return;
            }
            self.card(&request);
        }
        if is_review {
            // The call's result, which comes next, says how a review ended.
            self.calls.insert(id.0.call, REVIEW_TOOL.into());
        } else {
            self.say(Tone::Notice, &request::outcome(decision));
        }
    }
}

/// The argument that says most about a call.
fn gist(call: &ToolCall) -> String {
    let Ok(Value::Object(fields)) = serde_json::from_str(&call.arguments) else {
        return call.arguments.to_string();
    };
    let telling =
        ["command", "pattern", "path", "task"].iter().find_map(|name| fields.get(*name)?.as_str());
    match telling {
        Some(text) => text.to_owned(),
        None if fields.is_empty() || matches!(&*call.name, REVIEW_TOOL | "ask_user") => {
            String::new()
        }
        None => call.arguments.to_string(),
    }
}
