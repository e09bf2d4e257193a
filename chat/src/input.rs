//! What goes into the rules: actions from outside, and the results of jobs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Access, Attempt, CallId, Decision, Delivery, Digest, File, Reply, RequestId, State, Text,
    ToolSpec, Usage,
};

/// Something that a person or the host does to a chat. The rules may refuse it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Action {
    /// Sends a message or a command.
    Send(Draft),
    /// Tells the model something without starting a turn.
    AddContext(Text),
    /// Cancels the chat's turn and its helpers, or stops one helper.
    Cancel,
    /// Answers a request.
    Decide {
        /// The request.
        request: RequestId,
        /// The answer.
        decision: Decision,
        /// The user who gives it. None is the host, which may decide for anyone.
        by: Option<Text>,
    },
    /// Gives a deferred call its result, or its error.
    FinishCall(CallId, Result<(Text, Vec<File>), Text>),
    /// Replaces the tools that a client carries out itself.
    DeclareTools(Vec<ToolSpec>),
    /// Does nothing. It describes a call, such as the one that created the chat, so that its key is
    /// kept and checked like any other.
    Reserve(Text),
}

/// A message or command that is about to be sent. Any string converts into one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[must_use]
pub struct Draft {
    pub(crate) text: Text,
    pub(crate) files: Vec<File>,
    pub(crate) delivery: Delivery,
    pub(crate) verbatim: bool,
}

impl<T: Into<Text>> From<T> for Draft {
    fn from(text: T) -> Self {
        Self::new(text)
    }
}

impl Draft {
    /// A message that steers, with no attachments.
    pub fn new(text: impl Into<Text>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds an attachment.
    pub fn attach(mut self, file: File) -> Self {
        self.files.push(file);
        self
    }

    /// Says when a busy chat reads it.
    pub fn delivery(mut self, delivery: Delivery) -> Self {
        self.delivery = delivery;
        self
    }

    /// Makes it a plain message even if it looks like a command.
    pub fn verbatim(mut self) -> Self {
        self.verbatim = true;
        self
    }
}

impl Action {
    /// The bytes of text and files that it carries.
    pub fn bytes(&self) -> usize {
        let sum = |files: &[File]| files.iter().map(|file| file.content().len()).sum::<usize>();
        match self {
            Self::Send(draft) => draft.text.len() + sum(&draft.files),
            Self::FinishCall(_, Ok((text, files))) => text.len() + sum(files),
            Self::AddContext(text) | Self::FinishCall(_, Err(text)) => text.len(),
            Self::Decide { decision, .. } => decision.text.as_deref().map_or(0, str::len),
            Self::Cancel | Self::DeclareTools(_) | Self::Reserve(_) => 0,
        }
    }

    fn digest(&self) -> Digest {
        fn named(files: &[File]) -> Vec<&crate::Attachment> {
            files.iter().map(File::attachment).collect()
        }
        let json = match self {
            Self::Send(Draft { text, files, delivery, verbatim }) => {
                serde_json::to_vec(&(text, named(files), delivery, verbatim))
            }
            Self::FinishCall(call, Ok((text, files))) => {
                serde_json::to_vec(&(call, text, named(files)))
            }
            other => serde_json::to_vec(other),
        };
        Digest::of(&json.expect("actions have string keys only"))
    }
}

/// Makes a repeat of an action do nothing and get the first reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdempotencyKey {
    pub(crate) key: Digest,
    pub(crate) action: Digest,
}

impl IdempotencyKey {
    /// The key that `user` sent with `action`. Two users' keys never meet.
    pub fn new(user: &str, key: &str, action: &Action) -> Self {
        let key = Digest::of(format!("{}:{user}{key}", user.len()).as_bytes());
        Self { key, action: action.digest() }
    }

    /// Whether `event` records this key, with the same action.
    pub fn is_recorded_by(&self, event: &crate::Event) -> bool {
        matches!(*event, crate::Event::KeyUsed { key, action, .. } if *self == Self { key, action })
    }
}

/// What a job brings back. One that is no longer wanted is dropped.
#[derive(Debug)]
pub enum Input {
    /// The model replied.
    Replied {
        /// Which request.
        attempt: Attempt,
        /// The hash of the instructions and tools that it was given.
        setup: Digest,
        /// About how many tokens they take.
        setup_tokens: u64,
        /// The reply.
        reply: Reply,
        /// For an agent with a schema: the JSON in the reply, or what is wrong with it.
        answer: Option<Result<Text, Text>>,
    },
    /// The model summarised the start of the conversation.
    Summarised(Attempt, Text, Usage),
    /// A try failed, and the next comes after the delay.
    Retrying(Attempt, ModelFailure, Duration),
    /// The model's client has a line for the person.
    ModelNotice(Attempt, Text),
    /// The conversation did not fit in the model's window.
    Overflowed(Attempt, ModelFailure),
    /// The request failed for good.
    ModelFailed(Attempt, ModelFailure),
    /// A call, or the check before it, ran past `tool_call_seconds` and was dropped.
    TimedOut(CallId),
    /// The host and the tool have looked a call over.
    Vetted(CallId, Box<Vetting>),
    /// A tool returned.
    CallEnded(CallId, CallEnd),
    /// The finished helper that a call continues was read from the store, or could not be.
    Loaded(CallId, Result<Box<State>, Text>),
    /// The host took the oldest notification.
    Notified,
    /// This helper cannot go on, for the reason given.
    Abandoned(Text),
    /// Nothing but time has passed, or the tree was just loaded.
    Tick,
}

/// A try at a model request that gave no reply.
#[derive(Debug)]
pub struct ModelFailure {
    /// What went wrong.
    pub error: Text,
    /// What it used all the same.
    pub usage: Usage,
}

impl From<&str> for ModelFailure {
    fn from(error: &str) -> Self {
        Self { error: error.into(), usage: Usage::default() }
    }
}

/// How a tool returned.
#[derive(Debug)]
pub enum CallEnd {
    /// With a result, and its [receipt](crate::Receipts) if it has one.
    Done(Text, Vec<File>, Option<Text>),
    /// With an error or a panic.
    Failed(Text),
    /// The host will finish the call later.
    Deferred,
}

/// All that was learned of a call before it runs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Vetting {
    /// The access mode under which it was looked over.
    pub access: Access,
    /// What the host says.
    pub verdict: Verdict,
    /// What a write would change.
    pub diff: Option<Text>,
    /// A danger, which makes the call ask.
    pub warning: Option<Text>,
    /// Why the tool expects the call to fail.
    pub error: Option<Text>,
}

/// What the host says of a call. No verdict lets a read-only chat write.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The access mode and the tool's own declaration decide.
    #[default]
    ByAccess,
    /// It runs without asking.
    Allow,
    /// It does not run, and the model is told this reason.
    Deny(Text),
    /// A person decides, whatever was answered `always` before.
    #[non_exhaustive]
    Ask {
        /// Who, if not the chat's usual decider. It then shows in that user's inbox only.
        decider: Option<Text>,
        /// Shown with the request.
        reason: Option<Text>,
        /// How long until it expires as a denial.
        within: Option<Duration>,
    },
}

impl Verdict {
    /// Asks the chat's usual decider.
    pub fn ask() -> Self {
        Self::Ask { decider: None, reason: None, within: None }
    }

    /// Asks this user and nobody else.
    pub fn ask_user(decider: impl Into<Text>) -> Self {
        Self::Ask { decider: Some(decider.into()), reason: None, within: None }
    }

    /// Shows the person why they are asked. A verdict that does not ask is unchanged.
    #[must_use]
    pub fn because(mut self, why: impl Into<Text>) -> Self {
        if let Self::Ask { reason, .. } = &mut self {
            *reason = Some(why.into());
        }
        self
    }

    /// Lets the request expire as a denial. A verdict that does not ask is unchanged.
    #[must_use]
    pub fn within(mut self, time: Duration) -> Self {
        if let Self::Ask { within, .. } = &mut self {
            *within = Some(time);
        }
        self
    }
}
