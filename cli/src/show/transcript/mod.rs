//! The text of a chat so far, with what is needed to go on with it.

mod events;
mod requests;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use oda::{CallId, ChatId, ChatView, HelperStatus, Request, RequestId, Text};

use super::stream::Stream;
use super::{Paint, Tone};

const REVIEW_TOOL: &str = "exit_plan_mode";

/// Who reads a transcript.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Audience {
    /// Someone who sees only this text.
    #[default]
    Reader,
    /// Someone at a prompt, whose own lines are on the screen already.
    Interactive,
    /// A script, which is told of a failed turn on standard error.
    Script,
    /// Someone who gave a task, and is given its answer or its failure separately.
    Task,
}

/// Collects text that is safe to print. [`Transcript::take`] gives it out.
#[derive(Default)]
pub(crate) struct Transcript {
    pub(crate) audience: Audience,
    pub(crate) paint: Paint,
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
        Self { audience, paint, breaks: 2, ..Self::default() }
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
}
