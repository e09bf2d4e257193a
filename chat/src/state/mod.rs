//! One chat or helper, as its log leaves it.

mod approved;
mod compaction;
mod fold;

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use approved::ApprovedPreview;
pub(crate) use compaction::trimmed_tokens;
pub(crate) use fold::remember;

use crate::{
    Access, Author, CallId, CallOutcome, ChatId, ChatSummary, ChatView, Decision, Digest, Entry,
    Form, Grant, Helper, HelperStatus, History, IdempotencyKey, Message, Mode, NoticeCause,
    Notification, Opening, Reply, Request, RequestId, Spent, Standing, Status, Text, ToolCall,
    ToolResult, ToolSpec, TurnEnd, Usage,
};

/// The fold of one log, and nothing else. Serialised, it is a snapshot.
///
/// No field has a default, so a snapshot from before a field was added cannot be read, and the log
/// is folded from its start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub(crate) id: ChatId,
    pub(crate) seq: u64,
    pub(crate) updated_at_ms: u64,
    pub(crate) opening: Arc<Opening>,
    pub(crate) title: Text,
    pub(crate) mode: Mode,
    pub(crate) access: Access,
    pub(crate) model: Option<Text>,
    pub(crate) setup: Option<Digest>,
    pub(crate) declared: Option<Arc<[ToolSpec]>>,
    pub(crate) grants: Vec<Grant>,
    pub(crate) history: History,
    /// The size of the next request: the model's last count, and a guess for what came after.
    pub(crate) context_tokens: u64,
    /// A guess at the tokens of the instructions and tools behind the last reply.
    pub(crate) setup_tokens: u64,
    /// A guess at the tokens of the history's text.
    pub(crate) text_tokens: u64,
    /// The warnings that were given for the present model and setup.
    pub(crate) warned: Vec<NoticeCause>,
    pub(crate) approved_plan: Option<ApprovedPlan>,
    pub(crate) compaction_due: bool,
    /// Waiting messages, each with the `seq` of its event.
    pub(crate) inbox: Vec<(u64, Message)>,
    /// The messages that have joined without their text: the `seq` of each, and its place in the history.
    pub(crate) unloaded: Vec<(u64, usize)>,
    /// Whether a message has joined since the last turn ended.
    pub(crate) owes_reply: bool,
    pub(crate) turn: Option<Turn>,
    pub(crate) step: Option<Step>,
    pub(crate) last_turn: Option<TurnEnd>,
    /// Whether the last turn was cut short. A helper's report then starts no turn by itself.
    pub(crate) awaits_person: bool,
    pub(crate) last_call: CallId,
    pub(crate) requests: Vec<Arc<Request>>,
    pub(crate) closed: VecDeque<ClosedRequest>,
    pub(crate) helpers: Vec<Helper>,
    /// Since the person's last message, or for a helper since it was given its work.
    pub(crate) spent: Spent,
    pub(crate) usage: Usage,
    /// The newest idempotency keys, each with its command's reply.
    pub(crate) keys: VecDeque<(IdempotencyKey, Option<Text>)>,
    /// The notifications that the host has yet to take, each with the `seq` of its event.
    pub(crate) outbox: VecDeque<(u64, Notification)>,
}

/// The newest plan that the person approved.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum ApprovedPlan {
    InProgress(Text),
    /// A turn has completed with no helper left running. The person's next message drops it.
    Finished(Text),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) steps: u64,
    pub(crate) last_reply: Option<Arc<Reply>>,
    /// Steps in a row that made the calls of `last_reply`.
    pub(crate) repeats: u64,
    /// How each tool did in each step, from the first failure on.
    pub(crate) tries: VecDeque<Try>,
    /// Answers that did not fit their schema.
    pub(crate) wrong_answers: u64,
    /// Replies in a row that were empty, or had a call whose arguments could not be read.
    pub(crate) unusable_replies: u64,
    /// The mode to switch to when the step ends. `None` if that would change nothing.
    pub(crate) switch: Option<Mode>,
    pub(crate) review: Review,
}

/// A step's calls of one tool, which either failed or succeeded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Try {
    pub(crate) tool: Text,
    pub(crate) failed: bool,
    pub(crate) malformed: bool,
}

impl Turn {
    fn note_tries(&mut self, step: &Step) {
        let mut tries = Vec::new();
        for (call, record) in step.reply.calls.iter().zip(&step.calls) {
            let failed = match record.result().map(|result| result.outcome) {
                Some(CallOutcome::Failed) => true,
                Some(CallOutcome::Done) if !self.tries.is_empty() => false,
                _ => continue,
            };
            let this = Try { tool: call.name.clone(), failed, malformed: call.malformed };
            if !tries.contains(&this) {
                tries.push(this);
            }
        }
        for this in tries {
            remember(&mut self.tries, this);
        }
    }
}

/// Where the plan review of the present step stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Review {
    #[default]
    NotPresented,
    Open,
    /// Plan mode ends with the step.
    Approved,
    SentBack,
    /// It was closed or withdrawn undecided, so the turn ends with the step.
    Closed,
}

/// A reply whose calls do not all have their results yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) reply: Arc<Reply>,
    /// One for each of the reply's calls.
    pub(crate) calls: Vec<CallRecord>,
}

/// What the log says of a call in the open step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallRecord {
    pub(crate) stage: Stage,
    /// Set once a person has approved it.
    pub(crate) approved: Option<Arc<ApprovedPreview>>,
}

/// The newest event about a call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    #[default]
    New,
    Asked,
    Approved,
    Started,
    Deferred,
    Finished(Arc<ToolResult>),
}

/// Enough of a closed request to answer a repeated decision.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClosedRequest {
    pub(crate) id: RequestId,
    pub(crate) form: Form,
    pub(crate) decider: Text,
    pub(crate) decision: Option<Decision>,
}

impl CallRecord {
    pub(crate) fn result(&self) -> Option<&Arc<ToolResult>> {
        if let Stage::Finished(result) = &self.stage { Some(result) } else { None }
    }
}

impl Step {
    /// Ids are minted in order, so a call's place follows from the first.
    pub(crate) fn index(&self, call: CallId) -> Option<usize> {
        let index = usize::try_from(call.0.checked_sub(self.reply.calls[0].id.0)?).ok()?;
        (index < self.calls.len()).then_some(index)
    }
}

impl State {
    /// The state of an empty log.
    pub fn new(id: ChatId) -> Self {
        Self { id, ..Self::default() }
    }

    /// Whose log it is.
    pub fn id(&self) -> ChatId {
        self.id
    }

    /// How many events it has folded.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// What it was opened with.
    pub fn opening(&self) -> &Arc<Opening> {
        &self.opening
    }

    /// Its first words.
    pub fn title(&self) -> &Text {
        &self.title
    }

    /// The conversation for the next model request.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// The tools that a client carries out itself.
    pub fn declared_tools(&self) -> &[ToolSpec] {
        self.declared.as_deref().unwrap_or_default()
    }

    /// Whether every call has its result, so that the log can be forked here.
    pub fn is_between_steps(&self) -> bool {
        self.step.is_none()
    }

    /// The helpers that have not reported yet.
    pub fn running_helpers(&self) -> impl Iterator<Item = ChatId> {
        self.helpers.iter().filter(|h| h.status == HelperStatus::Running).map(|helper| helper.id)
    }

    /// Its status and mode. Only a loaded [`Tree`](crate::Tree) knows of a pending switch.
    pub fn standing(&self) -> Standing {
        let status = match self.turn {
            _ if !self.requests.is_empty() => Status::Waiting,
            Some(_) => Status::Running,
            None => Status::Idle,
        };
        Standing { status, mode: self.mode, pending_mode: None }
    }

    /// What a list shows of it, but for its requests, which the store indexes apart.
    pub fn summary(&self) -> ChatSummary {
        let Standing { status, mode, pending_mode } = self.standing();
        ChatSummary {
            id: self.id,
            agent: self.opening.agent.clone(),
            owner: self.opening.owner.clone(),
            title: self.title.clone(),
            status,
            mode,
            pending_mode,
            requests: Vec::new(),
            workspace: self.opening.workspace.clone(),
            updated_at_ms: self.updated_at_ms,
        }
    }

    /// All that its own log shows of it.
    pub fn view(&self) -> ChatView {
        ChatView {
            summary: ChatSummary { requests: self.requests.clone(), ..self.summary() },
            seq: self.seq,
            access: self.access,
            attended: !self.opening.unattended,
            model: self.model.clone(),
            metadata: self.opening.metadata.clone(),
            grants: self.grants.clone(),
            helpers: self.helpers.clone(),
            usage: self.usage,
            last_turn: self.last_turn.clone(),
        }
    }

    /// A guess at the tokens of the text in the next request.
    pub(crate) fn request_text_tokens(&self) -> u64 {
        self.setup_tokens + self.text_tokens
    }

    /// Whether the server counted too few tokens for `reply` to have read all that is in the history.
    pub(crate) fn is_undercounted(&self, reply: &Reply) -> bool {
        /// Below this a guess is too rough to judge by, and no server's window is so small.
        const LEAST_TOKENS: u64 = 2_048;
        let sent = self.request_text_tokens();
        sent > LEAST_TOKENS && reply.usage.input_tokens < sent / 2
    }

    /// The mode that the next step has if no switch is pending.
    pub(crate) fn mode_after_approval(&self) -> Mode {
        if self.review() == Review::Approved { Mode::Default } else { self.mode }
    }

    pub(crate) fn review(&self) -> Review {
        self.turn.as_ref().map_or(Review::NotPresented, |turn| turn.review)
    }

    fn call_mut(&mut self, call: CallId) -> Option<&mut CallRecord> {
        let step = self.step.as_mut()?;
        step.index(call).map(|index| &mut step.calls[index])
    }

    /// A call of the open step.
    pub(crate) fn call(&self, call: CallId) -> Option<&ToolCall> {
        let step = self.step.as_ref()?;
        step.index(call).map(|index| &step.reply.calls[index])
    }

    /// Where the newest message of the person, or of a helper's caller, stands in the history.
    pub(crate) fn newest_message(&self) -> Option<usize> {
        let is_theirs = |entry: &Entry| {
            matches!(entry, Entry::User { from: Author::Person | Author::Caller, .. })
        };
        self.history.outline().iter().rposition(is_theirs)
    }
}
