//! Why a model stopped, in any provider's words.

use oda_chat::Stop;

use crate::model::{ModelError, ModelErrorKind};
use crate::text::one_line;

const MAX_REASON_CHARACTERS: usize = 60;

const FINISHED: &[&str] = &[
    "stop",
    "stopped",
    "stop_sequence",
    "stop_word",
    "end",
    "end_turn",
    "endturn",
    "end_of_turn",
    "end_of_text",
    "endoftext",
    "eos",
    "eos_token",
    "eot",
    "complete",
    "completed",
    "done",
    "finish",
    "finished",
    "normal",
    "success",
    "tool_call",
    "tool_calls",
    "tool_use",
    "function_call",
    "function_calls",
];
const LENGTH: &[&str] =
    &["length", "max_length", "max_tokens", "max_output_tokens", "max_completion_tokens"];
const OVERFLOW: &[&str] = &[
    "model_context_window_exceeded",
    "context_window_exceeded",
    "context_length_exceeded",
    "context_length",
    "model_length",
];
/// Parts of reasons, as in Gemini's `IMAGE_SAFETY` and `content_filter: RECITATION`.
const REFUSAL: &[&str] = &[
    "content_filter",
    "refusal",
    "safety",
    "sensitive",
    "recitation",
    "blocklist",
    "prohibited",
    "spii",
    "guardrail",
    "moderation",
    "policy",
    "toxic",
];
const BROKEN: &[&str] = &["error", "network_error", "server_error", "insufficient_system_resource"];

/// How a reply ended.
pub(crate) enum Ending {
    Stop(Stop),
    /// The reason says that what came is no reply.
    Failure(ModelError),
}

impl Ending {
    /// None if `reason` is one of the ways to say that the model has not stopped.
    pub(crate) fn of(reason: &str) -> Option<Self> {
        if reason.is_empty() {
            return None;
        }
        let lowered = reason.trim().to_ascii_lowercase().replace('-', "_");
        let word = lowered.trim_start_matches("finish_reason_");
        let failure = |kind, what| {
            Self::Failure(ModelError::new(kind, format!("{what}: the reply ended with {word}")))
        };
        Some(match word {
            "" | "null" | "none" | "unspecified" => return None,
            _ if FINISHED.contains(&word) => Self::Stop(Stop::Finished),
            _ if LENGTH.contains(&word) => Self::Stop(Stop::Length),
            _ if OVERFLOW.contains(&word) => {
                failure(ModelErrorKind::Overflow, "ran out of context window")
            }
            _ if BROKEN.contains(&word) => failure(ModelErrorKind::Transient, "reported an error"),
            _ if REFUSAL.iter().any(|part| word.contains(part)) => Self::Stop(Stop::Refusal),
            _ => Self::Stop(Stop::Other(one_line(reason, MAX_REASON_CHARACTERS).into())),
        })
    }

    /// If a stream gives several reasons, the most severe one counts.
    pub(crate) fn severity(&self) -> u8 {
        match self {
            Self::Stop(Stop::Finished) => 0,
            Self::Stop(Stop::Length) => 1,
            Self::Stop(Stop::Refusal) => 4,
            Self::Stop(_) => 2,
            Self::Failure(_) => 3,
        }
    }
}
