//! What waits for a person, and what they answer.

use serde::{Deserialize, Serialize};

use crate::{ChatId, Error, ErrorKind, RequestId, Text};

/// A review, an approval or a question.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Request {
    /// Stays the same across restarts.
    pub id: RequestId,
    /// The chat that a person sees, even when one of its helpers asks.
    pub chat: ChatId,
    /// The user whose decision it is.
    pub decider: Text,
    /// The agents from the chat's own helper down to the one that asks. Empty if the chat asks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub helper_path: Vec<Text>,
    /// When an approval expires as a denial, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at_ms: Option<u64>,
    /// What is asked.
    #[serde(flatten)]
    pub kind: RequestKind,
}

/// What a [`Request`] asks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
#[derive(strum::EnumDiscriminants)]
#[strum_discriminants(name(Form), vis(pub(crate)), derive(Serialize, Deserialize))]
#[strum_discriminants(doc = "A [`RequestKind`] without its content.")]
#[non_exhaustive]
pub enum RequestKind {
    /// A plan to approve, send back or close.
    #[non_exhaustive]
    Review {
        /// The card's title.
        title: Text,
        /// The card's one question.
        question: Text,
        /// The plan, in Markdown.
        plan: Text,
    },
    /// A tool call to approve, always allow or deny.
    #[non_exhaustive]
    Approval {
        /// The tool.
        tool: Text,
        /// Its exact arguments.
        arguments: serde_json::Value,
        /// What a write would change.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        diff: Option<Text>,
        /// A danger in the call, or the host's reason for asking.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        warning: Option<Text>,
    },
    /// A question to answer in words, or close.
    #[non_exhaustive]
    Question {
        /// The question.
        question: Text,
        /// Suggested answers. Any other is as good.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        options: Vec<Text>,
    },
}

impl Request {
    /// What it is about: a review's plan, an approval's tool, or the question.
    pub fn subject(&self) -> &str {
        match &self.kind {
            RequestKind::Review { plan, .. } => plan,
            RequestKind::Approval { tool, .. } => tool,
            RequestKind::Question { question, .. } => question,
        }
    }

    /// The arguments of the call that an approval is for, a JSON object. Other requests have none.
    pub fn arguments(&self) -> Option<&serde_json::Value> {
        match &self.kind {
            RequestKind::Approval { arguments, .. } => Some(arguments),
            RequestKind::Review { .. } | RequestKind::Question { .. } => None,
        }
    }

    pub(crate) fn is_review(&self) -> bool {
        matches!(self.kind, RequestKind::Review { .. })
    }

    pub(crate) fn form(&self) -> Form {
        Form::from(&self.kind)
    }
}

/// A button of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Choice {
    /// For a review or an approval.
    Approve,
    /// For a review.
    KeepPlanning,
    /// For a review or a question.
    Close,
    /// For an approval.
    Always,
    /// For an approval.
    Deny,
}

/// A person's answer to a request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Decision {
    /// The button that they pressed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<Choice>,
    /// What they wrote. A review that gets words is never approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<Text>,
}

impl From<Choice> for Decision {
    fn from(choice: Choice) -> Self {
        Self { choice: Some(choice), text: None }
    }
}

impl Decision {
    /// Approves a plan or a call.
    pub fn approve() -> Self {
        Choice::Approve.into()
    }

    /// Approves a call, and later ones like it in this chat.
    pub fn always() -> Self {
        Choice::Always.into()
    }

    /// Closes a review or a question without deciding it.
    pub fn close() -> Self {
        Choice::Close.into()
    }

    /// Sends a plan back. The feedback may be empty.
    pub fn keep_planning(feedback: impl Into<Text>) -> Self {
        Self { choice: Some(Choice::KeepPlanning), text: Some(feedback.into()) }
    }

    /// Denies a call. The model is told the reason, which may be empty.
    pub fn deny(reason: impl Into<Text>) -> Self {
        Self { choice: Some(Choice::Deny), text: Some(reason.into()) }
    }

    /// Answers a question.
    pub fn answer(text: impl Into<Text>) -> Self {
        Self { choice: None, text: Some(text.into()) }
    }

    /// Adds what the person wrote.
    #[must_use]
    pub fn with_text(self, text: impl Into<Text>) -> Self {
        Self { text: Some(text.into()), ..self }
    }

    /// The one way to write this decision for a request of `form`, so that equal ones compare equal.
    pub(crate) fn for_form(&self, form: Form) -> Result<Self, Error> {
        use Choice::{Always, Approve, Close, Deny, KeepPlanning};
        let text = self.text.as_deref().map(crate::text::trim).filter(|text| !text.is_empty());
        let choice = match (form, self.choice, text) {
            (Form::Review, None | Some(Approve), Some(_)) => Some(KeepPlanning),
            (Form::Approval, Some(Approve | Always), Some(_)) => {
                return Err(ErrorKind::Invalid.because(
                    "Only deny takes a text, so nothing was decided. Approve without it, and send \
                     it as a message.",
                ));
            }
            (Form::Review, Some(Approve | KeepPlanning | Close), _)
            | (Form::Approval, Some(Approve | Always | Deny), _)
            | (Form::Question, Some(Close), _)
            | (Form::Question, None, Some(_)) => self.choice,
            _ => {
                return Err(ErrorKind::Invalid.because(match form {
                    Form::Review => "A review takes the choice approve, keep_planning or close.",
                    Form::Approval => "An approval takes the choice approve, always or deny.",
                    Form::Question => "A question takes a text, or the choice close.",
                }));
            }
        };
        Ok(Self { choice, text: text.map(Text::from) })
    }
}
