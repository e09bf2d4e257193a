//! What a user is shown of events and chats.
//!
//! Each function names every variant and field, with no wildcard. So a new event or field does not
//! compile until someone has decided here who may see it. Stored content is reached only by its
//! hash, so hiding an event hides its files too.

use std::sync::Arc;

use crate::{
    Author, ChatSummary, ChatView, Event, Helper, History, Message, NoticeCause, Opening, Outcome,
    Reply, Request, RequestKind, Spent, Text, ToolCall, ToolResult, TurnEnd, Usage,
};

const ERROR: &str = "The model could not answer.";

/// A kind of thing in a chat that can be kept from a caller, on every route.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// The model's reasoning.
    Reasoning,
    /// Tool calls and their results. An approval still shows its call to its decider.
    Tools,
    /// Helpers, their transcripts and their reports. A helper's task and report are a call and its
    /// result, so this hides [`Detail::Tools`] too.
    Helpers,
    /// Tokens and their cost.
    Usage,
    /// The words of a model's errors.
    Errors,
    /// What the host told the model with `Chat::add_context`.
    Context,
    /// The chat's metadata, the path of its workspace, and the agent's instructions and guidance.
    Setup,
}

/// A set of [`Detail`]s that are kept from a user.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HiddenDetails(u8);

impl HiddenDetails {
    /// Adds one.
    #[must_use]
    pub fn with(self, detail: Detail) -> Self {
        Self(self.0 | 1 << detail as u8)
    }

    /// Takes one out.
    #[must_use]
    pub fn without(self, detail: Detail) -> Self {
        Self(self.0 & !(1 << detail as u8))
    }
}

/// A user who reads chats, and what the host keeps from them.
#[derive(Debug, Clone, Copy)]
pub struct Viewer<'a> {
    /// Their name.
    pub user: &'a str,
    /// What they may not see.
    pub hidden: HiddenDetails,
}

impl Viewer<'_> {
    /// Whether they may see `detail`.
    pub fn sees(self, detail: Detail) -> bool {
        self.hidden.without(detail) == self.hidden
            && (detail != Detail::Tools || self.sees(Detail::Helpers))
    }

    /// `value` if they see `detail`, and otherwise an empty one.
    fn only<T: Clone + Default>(self, detail: Detail, value: &T) -> T {
        if self.sees(detail) { value.clone() } else { T::default() }
    }

    /// Empties `value` unless they see `detail`.
    fn hide<T: Default>(self, detail: Detail, value: &mut T) {
        if !self.sees(detail) {
            *value = T::default();
        }
    }

    /// `event` as they are shown it, unless none of it is.
    pub fn event(self, event: &Event) -> Option<Event> {
        let whole = || Some(event.clone());
        let whole_if = |detail| self.sees(detail).then(|| event.clone());
        match event {
            Event::Forked { from: _ }
            | Event::Command { text: _, reply: _ }
            | Event::AccessChanged { access: _ }
            | Event::ModelChanged { model: _ }
            | Event::ToolsDeclared { tools: _ }
            | Event::MessageJoined { message: _ }
            | Event::MessageReturned { message: _, text: _, attachments: _ }
            | Event::TurnStarted
            | Event::Reported
            | Event::CompactionRequested
            | Event::Trimmed { entries: _ }
            | Event::Notified
            | Event::KeyUsed { key: _, action: _, reply: _ } => whole(),
            Event::Configured { setup: _, tokens: _ } => whole_if(Detail::Setup),
            Event::UsageCounted { usage: _ } => whole_if(Detail::Usage),
            Event::GrantsChanged { grants: _ }
            | Event::CallStarted { call: _ }
            | Event::CallDeferred { call: _ } => whole_if(Detail::Tools),
            Event::HelperStarted { helper: _, call: _, agent: _, title: _, background: _ } => {
                whole_if(Detail::Helpers)
            }
            Event::Notice { text: _, cause } => match cause {
                None | Some(NoticeCause::SwitchDropped) => whole(),
                Some(NoticeCause::WindowFilled | NoticeCause::InputCut | NoticeCause::Model) => {
                    whole_if(Detail::Errors)
                }
            },
            Event::Message(Message {
                from,
                helper: _,
                text: _,
                whole: _,
                attachments: _,
                waiting: _,
                planned: _,
                unloaded: _,
            }) => match from {
                Author::Person | Author::Caller | Author::Runtime => whole(),
                Author::Host => whole_if(Detail::Context),
                Author::Helper => whole_if(Detail::Helpers),
            },
            // It repeats an earlier event, which may be hidden.
            Event::MessageLoaded { message: _, text: _ } => None,
            Event::Opened(opening) => {
                Some(Event::Opened(Arc::new(self.opening(Opening::clone(opening)))))
            }
            // It repeats the caller's own log, with everything that is hidden there.
            Event::HistoryCopied { history: _ } => {
                Some(Event::HistoryCopied { history: History::default() })
            }
            Event::ModeChanged { mode, guidance } => Some(Event::ModeChanged {
                mode: *mode,
                guidance: self.only(Detail::Setup, guidance),
            }),
            Event::Retrying { error, delay_ms } => {
                Some(Event::Retrying { error: self.error(error), delay_ms: *delay_ms })
            }
            Event::Reply(reply) => Some(Event::Reply(Arc::new(self.reply(reply)))),
            Event::CallFinished(result) => {
                self.sees(Detail::Tools).then(|| Event::CallFinished(without_receipt(result)))
            }
            Event::RequestOpened { request, notify } => {
                Some(Event::RequestOpened { request: self.request(request), notify: *notify })
            }
            Event::RequestClosed { request, decision, by } => {
                let mut decision = decision.clone();
                if let Some(decision) =
                    decision.as_mut().filter(|_| by.as_deref() != Some(self.user))
                {
                    decision.text = self.only(Detail::Tools, &decision.text);
                }
                Some(Event::RequestClosed { request: *request, decision, by: by.clone() })
            }
            Event::HelperEnded { helper, status, spent } => {
                let (helper, status, spent) = (*helper, *status, self.spent(*spent));
                self.sees(Detail::Helpers).then_some(Event::HelperEnded { helper, status, spent })
            }
            Event::Compacted { entries, summary, restated, usage } => Some(Event::Compacted {
                entries: *entries,
                summary: self.only(Detail::Tools, &self.only(Detail::Context, summary)),
                restated: self.only(Detail::Setup, restated),
                usage: self.usage(*usage),
            }),
            Event::TurnEnded { outcome, error, answer, notify } => Some(Event::TurnEnded {
                outcome: *outcome,
                error: self.turn_error(*outcome, error.as_ref()),
                answer: answer.clone(),
                notify: *notify,
            }),
        }
    }

    /// `view` as they are shown it.
    pub fn view(self, mut view: ChatView) -> ChatView {
        view.summary = self.summary(view.summary);
        let ChatView {
            summary: _,
            seq: _,
            access: _,
            attended: _,
            model: _,
            metadata,
            grants,
            helpers,
            usage,
            last_turn,
        } = &mut view;
        self.hide(Detail::Setup, metadata);
        self.hide(Detail::Tools, grants);
        self.hide(Detail::Usage, usage);
        self.hide(Detail::Helpers, helpers);
        for Helper { id: _, call: _, agent: _, title: _, status: _, awaited_by: _, usage } in
            helpers
        {
            self.hide(Detail::Usage, usage);
        }
        if let Some(TurnEnd { outcome, answer: _, error }) = last_turn {
            *error = self.turn_error(*outcome, error.as_ref());
        }
        view
    }

    /// `summary` as they are shown it.
    pub fn summary(self, mut summary: ChatSummary) -> ChatSummary {
        let ChatSummary {
            id: _,
            agent: _,
            owner: _,
            title: _,
            status: _,
            mode: _,
            pending_mode: _,
            requests,
            workspace,
            updated_at_ms: _,
        } = &mut summary;
        *requests = requests.iter().map(|request| self.request(request)).collect();
        self.hide(Detail::Setup, workspace);
        summary
    }

    /// `usage` as they are shown it.
    pub fn usage(self, usage: Usage) -> Usage {
        self.only(Detail::Usage, &usage)
    }

    fn spent(self, Spent { steps, helpers, usage, estimated_tokens }: Spent) -> Spent {
        let (usage, estimated_tokens) = self.only(Detail::Usage, &(usage, estimated_tokens));
        Spent { steps, helpers, usage, estimated_tokens }
    }

    fn opening(self, mut opening: Opening) -> Opening {
        let Opening {
            agent: _,
            owner: _,
            access: _,
            unattended: _,
            decider: _,
            workspace,
            metadata,
            caller: _,
            load_test: _,
        } = &mut opening;
        self.hide(Detail::Setup, workspace);
        self.hide(Detail::Setup, metadata);
        opening
    }

    /// What a provider wants back is for no user.
    fn reply(self, reply: &Reply) -> Reply {
        let Reply { text, reasoning, calls, stop, usage, replay: _ } = reply;
        let call = |ToolCall { id, name, arguments, malformed, provider_id, replay: _ }| ToolCall {
            id,
            name,
            arguments,
            malformed,
            provider_id,
            replay: None,
        };
        Reply {
            text: text.clone(),
            reasoning: self.only(Detail::Reasoning, reasoning),
            calls: self.only(Detail::Tools, calls).into_iter().map(call).collect(),
            stop: stop.clone(),
            usage: self.usage(*usage),
            replay: None,
        }
    }

    /// Whoever decides a request sees all of it.
    fn request(self, request: &Arc<Request>) -> Arc<Request> {
        if self.sees(Detail::Tools) || &*request.decider == self.user {
            return request.clone();
        }
        let Request { id, chat, decider, helper_path: _, expires_at_ms, mut kind } =
            Request::clone(request);
        match kind {
            RequestKind::Review { title: _, question: _, plan: _ }
            | RequestKind::Question { question: _, options: _ } => {}
            RequestKind::Approval { .. } => {
                let arguments = serde_json::Map::new().into();
                kind = RequestKind::Approval {
                    tool: Text::default(),
                    arguments,
                    diff: None,
                    warning: None,
                };
            }
        }
        Arc::new(Request { id, chat, decider, helper_path: Vec::new(), expires_at_ms, kind })
    }

    fn error(self, error: &Text) -> Text {
        if self.sees(Detail::Errors) { error.clone() } else { ERROR.into() }
    }

    fn turn_error(self, outcome: Outcome, error: Option<&Text>) -> Option<Text> {
        error
            .map(|error| if outcome == Outcome::Failed { self.error(error) } else { error.clone() })
    }
}

/// A receipt is only for the tool that wrote it.
fn without_receipt(result: &ToolResult) -> Arc<ToolResult> {
    let ToolResult { call, outcome, text, attachments, whole, receipt: _ } = result.clone();
    Arc::new(ToolResult { call, outcome, text, attachments, whole, receipt: None })
}
