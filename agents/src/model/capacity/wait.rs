//! Telling a chat that its request waits.

use std::pin::pin;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::model::Progress;

/// A shorter wait is not mentioned.
const FIRST_NOTICE: Duration = Duration::from_millis(500);
/// The notice is repeated for those who begin to watch the chat later.
const LATER_NOTICES: Duration = Duration::from_secs(3);

/// Why a request has not yet been sent to its model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// The model's server has refused requests, or an allowance for the minute is used up.
    RateLimit,
    /// As many requests are under way as the model, or this process, may have.
    Busy,
}

/// Awaits `turn`, and meanwhile tells `progress` what `why` says. An error from that ends the wait.
pub(super) async fn announced<T, E>(
    turn: impl Future<Output = T>,
    progress: &mut dyn Progress,
    mut why: impl FnMut() -> Result<Wait, E>,
) -> Result<T, E> {
    let (mut turn, mut time) = (pin!(turn), FIRST_NOTICE);
    loop {
        if let Ok(granted) = timeout(time, &mut turn).await {
            progress.waiting(None);
            return Ok(granted);
        }
        progress.waiting(Some(why()?));
        time = LATER_NOTICES;
    }
}
