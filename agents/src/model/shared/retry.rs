//! When a failed attempt is made again.

use std::time::Duration;

use crate::model::capacity::{LONGEST_PAUSE, PROBE_TIME};
use crate::model::{ModelError, ModelErrorKind};

/// How a [`SharedModel`](super::SharedModel) retries. Each delay is about twice the one before.
///
/// By default there are 6 attempts, and the first retry waits at most 0.5 s. A rate limit uses up
/// no attempts, unless there is a fallback to go to or only one attempt is allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: u32,
    pub(crate) first_delay: Duration,
    pub(crate) max_delay: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self::new(6, Duration::from_millis(500))
    }
}

impl Retry {
    /// One attempt only.
    pub const NEVER: Self = Self::new(1, Duration::ZERO);

    /// Up to `attempts` in all, the second within `first_delay` of the first.
    pub const fn new(attempts: u32, first_delay: Duration) -> Self {
        Self { attempts, first_delay, max_delay: Duration::from_secs(60) }
    }

    /// Sets the longest delay. If a server asks for more, the fallback is asked. The default is a minute.
    pub const fn max_delay(mut self, delay: Duration) -> Self {
        self.max_delay = delay;
        self
    }

    /// The wait after a request's refusal number `refusals`, which uses up no attempt.
    pub(super) fn refusal_delay(
        &self,
        error: &ModelError,
        refusals: u32,
        is_paced: bool,
    ) -> Duration {
        // The queue spaces requests out, and any may be refused a few times. So their own backoff is slow.
        const PACED_REFUSALS_PER_STEP: u32 = 3;
        let refusals = if is_paced { refusals / PACED_REFUSALS_PER_STEP } else { refusals };
        let hint = error.retry_after.unwrap_or_default();
        let hint = if hint > LONGEST_PAUSE { PROBE_TIME } else { hint };
        if refusals == 0 { hint } else { self.jittered(hint, refusals) }
    }

    /// The wait after attempt number `attempt` failed with `error`, or the error to give up with.
    pub(super) fn delay(&self, error: &ModelError, attempt: u32) -> Result<Duration, ModelError> {
        let give_up = |remark: String| {
            Err(ModelError { message: format!("{} {remark}", error.message), ..error.clone() })
        };
        let hint = error.retry_after.unwrap_or_default();
        match error.kind {
            ModelErrorKind::Overflow | ModelErrorKind::Fatal | ModelErrorKind::Blocked => {
                Err(error.clone())
            }
            _ if hint > self.max_delay => give_up(format!("Try again in {}.", in_words(hint))),
            _ if self.attempts <= 1 => Err(error.clone()),
            _ if attempt >= self.attempts => give_up(format!("Gave up after {attempt} attempts.")),
            _ => Ok(self.jittered(hint, attempt)),
        }
    }

    /// Jitter comes on top of a hint too, so that chats do not all return at once.
    fn jittered(&self, hint: Duration, attempt: u32) -> Duration {
        debug_assert!(attempt > 0, "attempts count from 1");
        let backoff = self.first_delay.saturating_mul(2u32.saturating_pow(attempt - 1));
        let half = backoff.min(self.max_delay) / 2;
        hint.max(half).saturating_add(half.mul_f64(fastrand::f64()))
    }
}

/// A span of time, rounded up.
pub(super) fn in_words(time: Duration) -> String {
    match time.as_millis().div_ceil(1000) {
        ..=1 => "1 second".to_owned(),
        seconds @ ..120 => format!("{seconds} seconds"),
        seconds @ ..7200 => format!("{} minutes", seconds.div_ceil(60)),
        seconds => format!("{} hours", seconds.div_ceil(3600)),
    }
}
