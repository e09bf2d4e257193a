//! When chats start.

use std::time::Duration;

/// Arrivals at `per_second`, reached in a straight line from nothing over `ramp`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rate {
    pub(super) per_second: f64,
    pub(super) ramp: Duration,
}

impl Rate {
    /// When the chat numbered `index` is meant to start.
    pub(super) fn start_of(self, index: u32) -> Duration {
        let (flat, ramp) = (f64::from(index) / self.per_second, self.ramp.as_secs_f64());
        Duration::from_secs_f64(match flat < ramp / 2.0 {
            true => (2.0 * flat * ramp).sqrt(),
            false => flat + ramp / 2.0,
        })
    }

    /// How many chats start before `time`.
    pub(super) fn chats_before(self, time: Duration) -> u64 {
        let (time, ramp) = (time.as_secs_f64(), self.ramp.as_secs_f64());
        let flat = if time < ramp { time * time / ramp / 2.0 } else { time - ramp / 2.0 };
        // A product such as 50 × 0.14 is a hair above its true value.
        (flat * self.per_second - 1e-9).ceil() as u64
    }
}
