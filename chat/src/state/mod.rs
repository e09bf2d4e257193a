//! One chat or helper, as its log leaves it.

mod compaction;
mod fold;

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use compaction::trimmed_tokens;
pub(crate) use fold::remember;

use crate::request::Form;
use crate::{
    Access, Attempt, Author, CallId, ChatId, ChatSummary, ChatView, Decision, Digest, Entry, Grant,
    Helper, HelperStatus, History, IdempotencyKey, Message, Mode, NoticeCause, Notification,
    Opening, PartialOutput, Receipts, Reply, Request, RequestId, Shown, Spent, Standing, Status,
    Text, ToolCall, ToolResult, ToolSpec, TurnEnd, Usage, Vetting,
};

/// The fold of one log. Serialised, it is a snapshot, and leaves out what a restart forgets.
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
    #[serde(default)]
    pub(crate) setup_tokens: u64,
    /// A guess at the tokens of the history's text.
    #[serde(default)]
    pub(crate) text_tokens: u64,
    /// The warnings that were given for the present model and setup.
    #[serde(default)]
    pub(crate) warned: Vec<NoticeCause>,
    /// Kept until the person's first message after the work is finished.
    pub(crate) approved_plan: Option<Text>,
    /// Whether a turn has been completed since the approval, with no helper left running.
    #[serde(default)]
    pub(crate) plan_finished: bool,
    pub(crate) compaction_due: bool,

    /// Waiting messages, each with the `seq` of its event.
    pub(crate) inbox: Vec<(u64, Message)>,
    /// Whether a message has joined since the last turn ended.
    pub(crate) owes_reply: bool,
    pub(crate) turn: Option<Turn>,
    pub(crate) step: Option<Step>,
    pub(crate) last_turn: Option<TurnEnd>,
    /// Whether a helper's report must not start a turn, because the person has the floor.
    pub(crate) awaits_person: bool,
    pub(crate) last_call: CallId,

    pub(crate) requests: Vec<Arc<Request>>,
    pub(crate) closed: VecDeque<Closed>,
    pub(crate) helpers: Vec<Helper>,
    /// Since the person's last message, or for a helper since it was given its work.
    pub(crate) spent: Spent,
    pub(crate) usage: Usage,
    pub(crate) keys: VecDeque<(IdempotencyKey, Option<Text>)>,
    pub(crate) outbox: VecDeque<(u64, Notification)>,

    #[serde(skip)]
    pub(crate) live: Live,
}

/// What no event records, and so what a restart forgets.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Live {
    /// Whether this process took the command behind [`Turn::switch`]. If not, a restart dropped it.
    pub(crate) took_switch: bool,
    /// The newest keys of the commands behind `pending_mode`, with their replies.
    pub(crate) pending_keys: VecDeque<(IdempotencyKey, Option<Text>)>,
    /// The model request in flight.
    pub(crate) asking: Option<(Attempt, Purpose)>,
    /// The provider's words, if the last request did not fit.
    pub(crate) overflow: Option<Text>,
    /// Compactions since the last reply.
    pub(crate) compactions: u32,
    pub(crate) notifying: bool,
    /// Whether this helper has ended and is about to leave the tree.
    pub(crate) retired: bool,
}

/// What a model request asks for.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Purpose {
    /// The next reply, whose text so far is kept if the turn is stopped.
    Reply(PartialOutput),
    /// A summary of the first `entries` of the history.
    Summary { entries: usize },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) steps: u64,
    pub(crate) last_reply: Option<Arc<Reply>>,
    /// Steps in a row that made the calls of `last_reply`.
    pub(crate) repeats: u64,
    pub(crate) wrong_answers: u64,
    /// Replies in a row that were empty, or had a call whose arguments could not be read.
    #[serde(default)]
    pub(crate) unusable_replies: u64,
    /// The mode to switch to when the step ends. `None` if that would change nothing.
    #[serde(default)]
    pub(crate) switch: Option<Mode>,
    /// A plan was approved, which takes effect when the step ends.
    pub(crate) approved: bool,
    /// A review closed undecided, so the turn ends with the step.
    pub(crate) review_closed: bool,
}

/// A reply whose calls do not all have their results yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) reply: Arc<Reply>,
    /// One for each of the reply's calls.
    pub(crate) calls: Vec<Call>,
    pub(crate) plan_presented: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) stage: Stage,
    /// Set once a person has approved it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shown: Option<Arc<Shown>>,
    #[serde(skip)]
    pub(crate) activity: Activity,
}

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

/// What this process is doing about a call.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Activity {
    #[default]
    None,
    Vetting,
    Vetted(Box<Vetting>),
    /// It may run without asking under this access mode, once its turn comes.
    Cleared(Access),
    Running(PartialOutput),
    Loading(ChatId),
}

/// Enough of a closed request to answer a repeated decision.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Closed {
    pub(crate) id: RequestId,
    pub(crate) form: Form,
    pub(crate) decider: Text,
    pub(crate) decision: Option<Decision>,
}

impl Call {
    pub(crate) fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished(_))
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

    /// The model chosen with `/model`.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The hash of the instructions and tools behind its last reply.
    pub fn setup(&self) -> Option<Digest> {
        self.setup
    }

    /// The tools that a client carries out itself.
    pub fn declared_tools(&self) -> &[ToolSpec] {
        self.declared.as_deref().unwrap_or_default()
    }

    /// Whether every call has its result, so that the log can be forked here.
    pub fn is_between_steps(&self) -> bool {
        self.step.is_none()
    }

    /// What the person was shown of an open call, if they approved it.
    pub fn shown(&self, call: CallId) -> Option<Arc<Shown>> {
        self.call(call)?.shown.clone()
    }

    /// The helpers that have not reported yet.
    pub fn running_helpers(&self) -> impl Iterator<Item = ChatId> {
        self.helpers.iter().filter(|h| h.status == HelperStatus::Running).map(|helper| helper.id)
    }

    /// Its status and modes.
    pub fn standing(&self) -> Standing {
        let status = match self.turn {
            _ if !self.requests.is_empty() => Status::Waiting,
            Some(_) => Status::Running,
            None => Status::Idle,
        };
        Standing { status, mode: self.mode, pending_mode: self.pending_mode() }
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

    /// The switch that waits for the end of the step, unless a restart has dropped it.
    pub(crate) fn pending_mode(&self) -> Option<Mode> {
        self.turn.as_ref()?.switch.filter(|_| self.live.took_switch)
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

    /// What the model had seen when it made `call`, and what its step has changed since.
    pub fn receipts(&self, call: CallId, is_change: impl Fn(&ToolCall) -> bool) -> Receipts {
        let calls = self.step.iter().flat_map(|step| step.reply.calls.iter().zip(&step.calls));
        let changes = calls.filter(|(made, _)| made.id < call && is_change(made));
        let step = changes.filter_map(|(_, change)| match &change.stage {
            Stage::Finished(result) => result.receipt.clone(),
            _ => None,
        });
        Receipts { history: self.history.clone(), step: step.collect() }
    }

    /// The mode that the next step has if no switch is pending.
    pub(crate) fn mode_after_approval(&self) -> Mode {
        if self.turn.as_ref().is_some_and(|turn| turn.approved) { Mode::Default } else { self.mode }
    }

    pub(crate) fn call_mut(&mut self, call: CallId) -> Option<&mut Call> {
        let step = self.step.as_mut()?;
        step.index(call).map(|index| &mut step.calls[index])
    }

    pub(crate) fn call(&self, call: CallId) -> Option<&Call> {
        let step = self.step.as_ref()?;
        step.index(call).map(|index| &step.calls[index])
    }

    /// Where the newest message of the person, or of a helper's caller, stands in the history.
    pub(crate) fn newest_message(&self) -> Option<usize> {
        let is_theirs = |entry: &Entry| {
            matches!(entry, Entry::User { from: Author::Person | Author::Caller, .. })
        };
        self.history.iter().rposition(is_theirs)
    }
}
