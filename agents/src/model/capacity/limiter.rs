//! The limits that all chats on one model share, both configured and learnt.
//!
//! A model with no configured limits is sent every request at once, until its server refuses some.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use oda_chat::{Digest, Text};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::allowance::{Allowance, RateLimits};
use super::gate::{Gate, Load, Verdict};
use super::pace::Pace;
use super::pause::Pause;
use super::throttling::Throttling;
use super::wait::{Wait, announced};
use crate::model::{ModelRequest, Progress};

/// What was learnt is forgotten when the server has refused nothing for this long.
const MEMORY: Duration = Duration::from_secs(300);
/// One in so many of the requests at once is kept for users who have few under way.
const RESERVED_ONE_IN: u64 = 16;
/// A configured limit of at least this many always keeps one.
const SMALLEST_WITH_RESERVE: u64 = 8;

pub(crate) struct Limiter {
    pub(crate) limits: RateLimits,
    /// Whether requests go through the gate. A model with no limits is spared its lock.
    is_gated: AtomicBool,
    /// The requests under way that did not go through it.
    ungated: AtomicU64,
    throttling: Throttling,
    gate: Gate<State>,
}

struct State {
    allowance: Allowance,
    learnt: Option<Learnt>,
    /// What last held a request back.
    wait: Wait,
}

struct Learnt {
    pace: Pace,
    pause: Pause,
    last_refusal: Instant,
}

/// How a request queues.
pub(crate) struct Queueing {
    /// How long it sits out first, after a refusal.
    pub(crate) delay: Duration,
    pub(crate) times_turned_back: u32,
    /// The longest pause that it waits out, if it has another model to go to.
    pub(crate) patience: Option<Duration>,
}

/// Allows one attempt. Dropping it frees its place among the requests at once.
pub(crate) struct Permit<'a> {
    limiter: &'a Limiter,
    number: u64,
    /// The guess at the request's tokens that was charged.
    pub(crate) charged_tokens: u64,
    /// None if it did not go through the gate.
    user: Option<&'a Text>,
    paced: Option<Paced>,
}

/// How things stood when a paced request was let through.
#[derive(Clone, Copy)]
struct Paced {
    others: u64,
    cuts: u64,
}

/// What the limiter made of a refusal.
#[derive(Clone, Copy, Default)]
pub(crate) struct Refusal {
    /// Requests are now spaced out.
    pub(crate) is_paced: bool,
    /// The server is taking other requests, so it is full and not broken.
    pub(crate) is_busy: bool,
}

impl Limiter {
    /// Models that have the same `key`, and no limits of their own, get the same limiter.
    pub(crate) fn shared(key: Option<Digest>, limits: RateLimits) -> Arc<Self> {
        static BY_KEY: Mutex<BTreeMap<[u8; 32], Weak<Limiter>>> = Mutex::new(BTreeMap::new());
        let Some(key) = key.filter(|_| limits == RateLimits::default()) else {
            return Arc::new(Self::new(limits));
        };
        let mut by_key = BY_KEY.lock();
        by_key.get(&key.0).and_then(Weak::upgrade).unwrap_or_else(|| {
            let limiter = Arc::new(Self::new(limits));
            by_key.retain(|_, limiter| limiter.strong_count() > 0);
            by_key.insert(key.0, Arc::downgrade(&limiter));
            limiter
        })
    }

    fn new(limits: RateLimits) -> Self {
        Self {
            limits,
            is_gated: AtomicBool::new(limits != RateLimits::default()),
            ungated: AtomicU64::new(0),
            throttling: Throttling::default(),
            gate: Gate::new(State {
                allowance: Allowance::new(limits),
                learnt: None,
                wait: Wait::Busy,
            }),
        }
    }

    /// Waits for the request's turn. If its patience runs out, the error is how long the pause has left.
    pub(crate) async fn acquire<'a>(
        &'a self,
        request: &'a ModelRequest,
        queueing: &Queueing,
        progress: &mut dyn Progress,
    ) -> Result<Permit<'a>, Duration> {
        if queueing.delay.is_zero() && !self.is_gated.load(SeqCst) {
            self.ungated.fetch_add(1, SeqCst);
            let number = self.throttling.number();
            return Ok(Permit {
                limiter: self,
                number,
                charged_tokens: 0,
                user: None,
                paced: None,
            });
        }
        // Boxed, so that a request that does not wait does not carry its size.
        Box::pin(self.queue(request, queueing, progress)).await
    }

    async fn queue<'a>(
        &'a self,
        request: &'a ModelRequest,
        &Queueing { delay, times_turned_back, patience }: &Queueing,
        progress: &mut dyn Progress,
    ) -> Result<Permit<'a>, Duration> {
        let user = &request.chat.owner;
        let tokens = if self.limits.tokens_per_minute > 0 { request.estimated_tokens() } else { 0 };
        let rule = |state: &mut State, load| self.admit(state, load, user, tokens);
        let start = Instant::now();
        let why = || {
            let now = Instant::now();
            if now - start < delay {
                return Ok(Wait::RateLimit);
            }
            self.gate.read(|state| {
                let pause = state.learnt.as_ref().map(|learnt| &learnt.pause);
                let outage = pause.zip(patience).and_then(|(pause, most)| pause.outage(most, now));
                outage.map_or(Ok(state.wait), Err)
            })
        };
        if delay.is_zero() {
            if let Some(permit) = self.gate.try_enter(user, 1, rule) {
                return Ok(permit);
            }
            why()?;
        }
        let turn = async {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            self.gate.enter(user, 1, times_turned_back, rule).await
        };
        announced(turn, progress, why).await
    }

    fn admit<'a>(
        &'a self,
        state: &mut State,
        mut load: Load,
        user: &'a Text,
        tokens: u64,
    ) -> Verdict<Permit<'a>> {
        let now = Instant::now();
        let is_old = |learnt: &mut Learnt| now - learnt.last_refusal > MEMORY;
        if !load.has_queue && state.learnt.take_if(is_old).is_some() {
            self.is_gated.store(self.limits != RateLimits::default(), SeqCst);
        }
        load.used += self.ungated.load(SeqCst);
        let most = u64::from(self.limits.concurrent_requests);
        if most > 0 && !has_room(load, most, most >= SMALLEST_WITH_RESERVE, now) {
            state.wait = Wait::Busy;
            return Err(None);
        }
        let held_until = state.allowance.lacking_until(tokens, now);
        if let Some(until) = held_until.or_else(|| state.learnt.as_mut()?.held_until(load, now)) {
            state.wait = Wait::RateLimit;
            return Err(Some(until));
        }
        state.allowance.take(1.0, tokens as f64, now);
        let number = self.throttling.number();
        let paced = state.learnt.as_mut().map(|Learnt { pace, pause, .. }| {
            pace.on_sent(load.used, now);
            pause.on_sent(number, now);
            Paced { others: load.used, cuts: pace.cuts }
        });
        Ok(Permit { limiter: self, number, charged_tokens: tokens, user: Some(user), paced })
    }
}

/// A small limit keeps a request in reserve only if it must, or another user is likely to want it.
fn has_room(load: Load, most: u64, must_reserve: bool, now: Instant) -> bool {
    let least = u64::from(must_reserve || load.expects_visitor(now));
    load.fits(most, least.max(most / RESERVED_ONE_IN))
}

impl Learnt {
    fn held_until(&mut self, load: Load, now: Instant) -> Option<Instant> {
        self.pace.advance(now);
        let full = self.pace.ceiling.filter(|(most, _)| !has_room(load, *most, false, now));
        let held_until = self.pause.held_until(now).or(full.map(|(_, until)| until));
        held_until.or_else(|| self.pace.held_until(now))
    }
}

impl Permit<'_> {
    /// The request has to wait for something else, so for now it uses none of the allowance.
    pub(crate) fn suspend(&self) {
        self.charge(-1.0, -(self.charged_tokens as f64));
    }

    /// Says whether a suspended request may still be sent. If not, it has to queue again.
    pub(crate) fn resume(&self) -> bool {
        if !self.limiter.is_gated.load(SeqCst) {
            return true;
        }
        self.limiter.gate.change(|State { allowance, learnt, .. }, _| {
            let now = Instant::now();
            let is_current = learnt.as_ref().is_none_or(|Learnt { pace, pause, .. }| {
                self.paced.is_some_and(|paced| paced.cuts == pace.cuts)
                    && (pause.held_until(now).is_none() || pause.is_probe(self.number))
            });
            let may_send =
                is_current && allowance.lacking_until(self.charged_tokens, now).is_none();
            if may_send {
                allowance.take(1.0, self.charged_tokens as f64, now);
            }
            may_send
        })
    }

    pub(crate) fn on_replied(&self) {
        if self.paced.is_some() {
            self.limiter.gate.change(|state, _| {
                if let Some(learnt) = &mut state.learnt {
                    learnt.pause.on_replied(self.number);
                }
            });
        }
    }

    /// Learns from a 429 or an overload. `first_delay` is that of the model's retries.
    pub(crate) fn on_refused(&self, hint: Option<Duration>, first_delay: Duration) -> Refusal {
        let limiter = self.limiter;
        let is_limit = hint.is_some() || limiter.throttling.note(self.number);
        limiter.gate.change(|state, gated| {
            if state.learnt.is_none() && !is_limit {
                return Refusal::default();
            }
            let now = Instant::now();
            let Learnt { pace, pause, last_refusal } = state.learnt.get_or_insert_with(|| {
                limiter.is_gated.store(true, SeqCst);
                Learnt {
                    pace: Pace::new(now, first_delay),
                    pause: Pause::default(),
                    last_refusal: now,
                }
            });
            *last_refusal = now;
            let has_others = gated + limiter.ungated.load(SeqCst) > 1;
            let Some(paced) = self.paced else {
                pause.on_burst_refused(hint, first_delay / 2, now);
                return Refusal { is_paced: true, is_busy: has_others };
            };
            let follows_refusal = pause.on_refused(self.number, hint, now);
            if paced.cuts == pace.cuts {
                pace.on_refused(paced.others, follows_refusal);
            }
            Refusal { is_paced: true, is_busy: has_others || !follows_refusal }
        })
    }

    /// Replaces the guess that was charged with the tokens that were really used.
    pub(crate) fn settle(self, used_tokens: u64) {
        if self.limiter.limits.tokens_per_minute > 0 {
            self.charge(0.0, used_tokens as f64 - self.charged_tokens as f64);
        }
    }

    fn charge(&self, requests: f64, tokens: f64) {
        if self.user.is_some() {
            self.limiter
                .gate
                .change(|state, _| state.allowance.take(requests, tokens, Instant::now()));
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let Limiter { gate, ungated, is_gated, .. } = self.limiter;
        if let Some(user) = self.user {
            return gate.leave(user, 1);
        }
        ungated.fetch_sub(1, SeqCst);
        if is_gated.load(SeqCst) {
            gate.change(|_, _| ());
        }
    }
}
