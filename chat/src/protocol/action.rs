//! What a person or the host asks of a chat.

use serde::{Deserialize, Serialize};

use crate::{CallId, Decision, Delivery, Digest, File, IdempotencyKey, RequestId, Text, ToolSpec};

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
