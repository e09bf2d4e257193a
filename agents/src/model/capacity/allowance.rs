//! The limits that are configured for a model.

use std::time::Duration;

use tokio::time::Instant;

/// Zero means no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RateLimits {
    pub(crate) concurrent_requests: u32,
    pub(crate) requests_per_minute: u32,
    pub(crate) tokens_per_minute: u64,
}

/// What is left of the requests and the tokens for the minute.
pub(super) struct Allowance([Option<Bucket>; 2]);

impl Allowance {
    pub(super) fn new(limits: RateLimits) -> Self {
        Self([limits.requests_per_minute.into(), limits.tokens_per_minute].map(Bucket::new))
    }

    /// When there will be enough for a request of `tokens`, if there is not now.
    pub(super) fn lacking_until(&mut self, tokens: u64, now: Instant) -> Option<Instant> {
        let buckets = self.0.iter_mut().zip([1.0, tokens as f64]);
        let waits = buckets.filter_map(|(bucket, amount)| bucket.as_mut()?.wait_for(amount, now));
        waits.max().map(|wait| now + wait)
    }

    /// Negative amounts are a refund.
    pub(super) fn take(&mut self, requests: f64, tokens: f64, now: Instant) {
        for (bucket, amount) in self.0.iter_mut().zip([requests, tokens]) {
            if let Some(bucket) = bucket {
                bucket.refill(now);
                bucket.take(amount);
            }
        }
    }
}

/// A token bucket that holds one minute's worth and refills evenly.
struct Bucket {
    per_minute: f64,
    level: f64,
    filled: Instant,
}

impl Bucket {
    /// A server that reports an absurd count closes the model for no longer than this.
    const MAX_DEBT_MINUTES: f64 = 5.0;

    fn new(per_minute: u64) -> Option<Self> {
        let size = per_minute as f64;
        (per_minute > 0).then(|| Self { per_minute: size, level: size, filled: Instant::now() })
    }

    fn refill(&mut self, now: Instant) {
        let minutes = now.saturating_duration_since(self.filled).as_secs_f64() / 60.0;
        self.filled = self.filled.max(now);
        self.take(-minutes * self.per_minute);
    }

    /// An amount larger than the bucket waits until it is full, and leaves it in debt.
    fn wait_for(&mut self, amount: f64, now: Instant) -> Option<Duration> {
        self.refill(now);
        let lacking = amount.min(self.per_minute) - self.level;
        let wait = || Duration::from_secs_f64(lacking / self.per_minute * 60.0);
        (lacking > 0.0).then(|| wait().max(Duration::from_millis(1)))
    }

    fn take(&mut self, amount: f64) {
        let floor = -Self::MAX_DEBT_MINUTES * self.per_minute;
        self.level = (self.level - amount).clamp(floor, self.per_minute);
    }
}
