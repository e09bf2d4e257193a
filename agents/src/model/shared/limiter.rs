//! The limits that all chats on one model share.
//!
//! A request first waits in its owner's queue, and then in the queue of all owners. Both are fair
//! mutexes, so the second holds one request of each owner, and owners take turns.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oda_chat::Text;
use parking_lot::Mutex;
use tokio::sync::{Mutex as FairMutex, Notify, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};

use super::retry::in_words;
use super::throttling::Throttling;
use crate::model::{ModelError, ModelErrorKind, ModelRequest, Progress};

/// How long a request waits on a rate limit before the person is told.
const NOTICE_AFTER: Duration = Duration::from_secs(3);

/// A server that asks for an absurd wait closes the model for no longer than this.
const LONGEST_CLOSURE: Duration = Duration::from_secs(24 * 60 * 60);

/// Zero means no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct RateLimits {
    pub(super) concurrent_requests: u32,
    pub(super) requests_per_minute: u32,
    pub(super) tokens_per_minute: u64,
}

pub(super) struct Limiter {
    pub(super) limits: RateLimits,
    /// Whether `state` may hold a pause or a closure. It spares a model with no limits the lock.
    paused: AtomicBool,
    state: Mutex<State>,
    throttling: Throttling,
    refunded: Notify,
    owners: Mutex<HashMap<Text, Arc<FairMutex<()>>>>,
    /// Held by the request that goes next.
    head: FairMutex<()>,
    slots: Option<Semaphore>,
}

#[derive(Default)]
struct State {
    pause_until: Option<Instant>,
    /// Until when requests fail without being sent.
    closed_until: Option<Instant>,
    /// Until when the first request in the queue waits for a pause or an allowance.
    held_until: Option<Instant>,
    requests: Option<Bucket>,
    tokens: Option<Bucket>,
}

/// Allows one attempt. Dropping it frees its concurrency slot.
pub(super) struct Permit<'a> {
    limiter: &'a Limiter,
    number: u64,
    /// The guess at the request's tokens that was charged.
    pub(super) charged_tokens: u64,
    _slot: Option<SemaphorePermit<'a>>,
}

impl Limiter {
    pub(super) fn new(limits: RateLimits) -> Self {
        let slots = (limits.concurrent_requests as usize).min(Semaphore::MAX_PERMITS);
        Self {
            limits,
            paused: AtomicBool::new(false),
            state: Mutex::new(State {
                requests: Bucket::new(limits.requests_per_minute.into()),
                tokens: Bucket::new(limits.tokens_per_minute),
                ..State::default()
            }),
            throttling: Throttling::default(),
            refunded: Notify::new(),
            owners: Mutex::default(),
            head: FairMutex::new(()),
            slots: (slots > 0).then(|| Semaphore::new(slots)),
        }
    }

    /// Holds every request back for at least `time`.
    pub(super) fn pause(&self, time: Duration) {
        let mut state = self.state.lock();
        state.pause_until = state.pause_until.max(Instant::now().checked_add(time));
        self.paused.store(true, Relaxed);
    }

    /// Fails every request until `time` has passed.
    pub(super) fn close(&self, time: Duration) {
        let mut state = self.state.lock();
        state.closed_until =
            state.closed_until.max(Some(Instant::now() + time.min(LONGEST_CLOSURE)));
        self.paused.store(true, Relaxed);
    }

    pub(super) async fn acquire(
        &self,
        model: &str,
        request: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Permit<'_>, ModelError> {
        if self.limits == RateLimits::default() && !self.paused.load(Relaxed) {
            return Ok(self.permit(0, None));
        }
        // Boxed, so that a request that does not wait does not carry its size.
        let (mut queued, mut told) = (Box::pin(self.queue(request)), false);
        loop {
            self.check_open(model)?;
            if let Ok(permit) = Box::pin(timeout(NOTICE_AFTER, &mut queued)).await {
                if let Err(closed) = self.check_open(model) {
                    permit.settle(0);
                    return Err(closed);
                }
                return Ok(permit);
            }
            let held = time_left(self.state.lock().held_until);
            if let Some(delay) = held.filter(|_| !told) {
                let why = format!("The model {model} is at its rate limit, so this request waits.");
                progress.retrying(&ModelError::new(ModelErrorKind::RateLimited, why), delay);
                told = true;
            }
        }
    }

    fn check_open(&self, model: &str) -> Result<(), ModelError> {
        let Some(left) = time_left(self.state.lock().closed_until) else { return Ok(()) };
        let why = format!(
            "The server of the model {model} has asked for a pause. Try again in {}.",
            in_words(left)
        );
        Err(ModelError::new(ModelErrorKind::RateLimited, why).retry_after(left))
    }

    async fn queue(&self, request: &ModelRequest) -> Permit<'_> {
        let tokens = if self.limits.tokens_per_minute > 0 { request.estimated_tokens() } else { 0 };
        let owner_queue = self.owner_queue(&request.chat.owner);
        let _turn = owner_queue.lock().await;
        let _head = self.head.lock().await;
        let slot = match &self.slots {
            Some(slots) => slots.acquire().await.ok(),
            None => None,
        };
        while let Some(wait) = self.charge(tokens) {
            match tokens {
                0 => sleep(wait).await,
                _ => drop(timeout(wait, self.refunded.notified()).await),
            }
        }
        self.permit(tokens, slot)
    }

    fn permit<'a>(&'a self, charged_tokens: u64, slot: Option<SemaphorePermit<'a>>) -> Permit<'a> {
        Permit { limiter: self, number: self.throttling.number(), charged_tokens, _slot: slot }
    }

    fn owner_queue(&self, owner: &Text) -> Arc<FairMutex<()>> {
        let mut owners = self.owners.lock();
        // Before the map grows, it forgets the owners who have no request waiting.
        if owners.len() == owners.capacity() {
            owners.retain(|_, queue| Arc::strong_count(queue) > 1);
        }
        owners.entry(owner.clone()).or_default().clone()
    }

    /// Takes a request and `tokens` from the allowances, or says how long to wait for them.
    fn charge(&self, tokens: u64) -> Option<Duration> {
        let now = Instant::now();
        let state = &mut *self.state.lock();
        state.pause_until = state.pause_until.filter(|until| *until > now);
        state.closed_until = state.closed_until.filter(|until| *until > now);
        self.paused.store(state.pause_until.or(state.closed_until).is_some(), Relaxed);
        let mut wait = state.pause_until.map(|until| until - now);
        let requests = state.requests.as_mut().map(|bucket| (bucket, 1.0));
        let mut charges = [requests, state.tokens.as_mut().map(|bucket| (bucket, tokens as f64))];
        for (bucket, amount) in charges.iter_mut().flatten() {
            wait = wait.max(bucket.wait_for(*amount, now));
        }
        if wait.is_none() {
            charges.into_iter().flatten().for_each(|(bucket, amount)| bucket.take(amount));
        }
        state.held_until = wait.and_then(|wait| now.checked_add(wait));
        wait
    }
}

fn time_left(until: Option<Instant>) -> Option<Duration> {
    until
        .map(|until| until.saturating_duration_since(Instant::now()))
        .filter(|left| !left.is_zero())
}

impl Permit<'_> {
    /// Notes that this attempt got a 429, and says whether many others did too.
    pub(super) fn note_throttled(&self) -> bool {
        self.limiter.throttling.note(self.number)
    }

    /// Replaces the guess that was charged with the tokens that were really used.
    pub(super) fn settle(self, used_tokens: u64) {
        if self.limiter.limits.tokens_per_minute == 0 {
            return;
        }
        if let Some(bucket) = &mut self.limiter.state.lock().tokens {
            bucket.refill(Instant::now());
            bucket.take(used_tokens as f64 - self.charged_tokens as f64);
        }
        if used_tokens < self.charged_tokens {
            self.limiter.refunded.notify_one();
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
