//! The host's say in a tool call.

use std::time::Duration;

use crate::Text;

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
