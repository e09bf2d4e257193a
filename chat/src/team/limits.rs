//! The bound on everything.

use serde::Deserialize;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Every limit of a runtime. A refusal names the field that it ran into.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The text of a message or a decision, and a chat's metadata.
    pub message_bytes: usize,
    /// A plan.
    pub plan_bytes: usize,
    /// Attachments of one message.
    pub attachments: usize,
    /// One attachment.
    pub attachment_bytes: usize,
    /// All the attachments of one message.
    pub all_attachments_bytes: usize,
    /// How much of a tool's result the model is shown at once.
    pub tool_result_bytes: usize,
    /// Messages waiting in one chat.
    pub waiting_messages: usize,
    /// The text of those that is kept in memory. The rest is read from the store in its turn.
    pub waiting_bytes: usize,
    /// Steps in one turn of one chat or helper.
    pub turn_steps: u64,
    /// Steps since the person's last message, helpers included.
    pub tree_steps: u64,
    /// Steps in a row that make the same calls.
    pub identical_calls: u64,
    /// Tokens since the person's last message, helpers included.
    pub turn_tokens: u64,
    /// How often an answer that does not fit its schema is sent back.
    pub answer_retries: u64,
    /// Levels of helpers below a chat.
    pub helper_depth: usize,
    /// Helpers running at once in one tree.
    pub running_helpers: usize,
    /// Helpers started in one turn, at any depth.
    pub turn_helpers: u64,
    /// One tool call. Waiting for a person or a helper does not count.
    pub tool_call_seconds: u64,
    /// How long a model may send nothing.
    pub model_silence_seconds: u64,
    /// How long an approval stays open before it expires as a denial. None: for ever.
    pub approval_seconds: Option<u64>,
    /// Chats running at once for one user, counted for calls made as that user.
    pub user_running_chats: usize,
    /// Chats running at once in all.
    pub running_chats: usize,
    /// The history that one user's running chats hold, counted for calls made as that user.
    pub user_running_bytes: usize,
    /// The history that all running chats hold.
    pub running_bytes: usize,
    /// The events and attachments that one user has stored, counted for calls made as that user.
    pub user_stored_bytes: u64,
    /// Calls to the runtime that are waiting for their answer.
    pub pending_calls: usize,
    /// Text, attachments and forks that are on their way to the store.
    pub pending_bytes: usize,
    /// Idle and waiting chats that are kept in memory.
    pub resting_chats: usize,
    /// The history that they hold.
    pub resting_bytes: usize,
    /// How long an idle or waiting chat is kept in memory.
    pub resting_seconds: u64,
    /// How often a chat or helper is restarted after a panic before it is given up.
    pub restarts: u32,
    /// How long running tools get to finish at shutdown.
    pub shutdown_seconds: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_bytes: MIB,
            plan_bytes: 256 * KIB,
            attachments: 20,
            attachment_bytes: 20 * MIB,
            all_attachments_bytes: 32 * MIB,
            tool_result_bytes: 50_000,
            waiting_messages: 256,
            waiting_bytes: 64 * KIB,
            turn_steps: 200,
            tree_steps: 2_000,
            identical_calls: 8,
            turn_tokens: 20_000_000,
            answer_retries: 3,
            helper_depth: 3,
            running_helpers: 16,
            turn_helpers: 100,
            tool_call_seconds: 600,
            model_silence_seconds: 300,
            approval_seconds: None,
            user_running_chats: 10_000,
            running_chats: 200_000,
            user_running_bytes: 1024 * MIB,
            running_bytes: (4 * MIB).saturating_mul(1024),
            user_stored_bytes: 16 * 1024 * MIB as u64,
            pending_calls: 200_000,
            pending_bytes: 256 * MIB,
            resting_chats: 256,
            resting_bytes: 128 * MIB,
            resting_seconds: 30,
            restarts: 3,
            shutdown_seconds: 10,
        }
    }
}

impl Limits {
    /// Names the first limit under which nothing could work, or which no clock can count to.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), String> {
        const TEN_YEARS: u64 = 10 * 365 * 24 * 60 * 60;
        let (count, time, any_time) = (1..=u64::MAX, 1..=TEN_YEARS, 0..=TEN_YEARS);
        let ranges = [
            ("message_bytes", self.message_bytes as u64, &count),
            ("plan_bytes", self.plan_bytes as u64, &count),
            ("tool_result_bytes", self.tool_result_bytes as u64, &count),
            ("turn_steps", self.turn_steps, &count),
            ("tree_steps", self.tree_steps, &count),
            ("identical_calls", self.identical_calls, &count),
            ("turn_tokens", self.turn_tokens, &count),
            ("tool_call_seconds", self.tool_call_seconds, &time),
            ("model_silence_seconds", self.model_silence_seconds, &time),
            ("approval_seconds", self.approval_seconds.unwrap_or(1), &time),
            ("resting_seconds", self.resting_seconds, &any_time),
            ("shutdown_seconds", self.shutdown_seconds, &any_time),
        ];
        match ranges.into_iter().find(|(_, value, range)| !range.contains(value)) {
            Some((name, 0, _)) => Err(format!("the limit {name} must be at least 1")),
            Some((name, ..)) => Err(format!("the limit {name} must be at most {TEN_YEARS}")),
            None => Ok(()),
        }
    }
}
