//! Finds how fast a server takes requests, once it has begun to refuse them.
//!
//! Requests are spaced evenly, and judged in rounds of about a second. A round with few refusals
//! raises the rate, and one with many cuts it to what the server took. Where only the requests sent
//! above some concurrency are refused, that concurrency becomes a ceiling for a while.

use std::time::Duration;

use tokio::time::Instant;

const ROUND: Duration = Duration::from_secs(1);
/// The least length of a round while the rate doubles.
const SHORT_ROUND: Duration = Duration::from_millis(200);
/// Requests a second.
const FIRST_RATE: f64 = 16.0;
const MAX_RATE: f64 = 1e6;
/// The first rise after a cut. Each is twice the one before, until the rate doubles.
const FIRST_GROWTH: f64 = 0.04;
/// The first rise where the rate is too low to have been measured well, or is being tested.
const BOLD_GROWTH: f64 = 0.25;
/// When a ceiling ends, it is tested with this multiple of the rate that it let through.
const CEILING_TEST: f64 = 1.5;
/// The share of refusals that cuts the rate, if the server refuses none at random.
const TOLERANCE: f64 = 0.08;
const MAX_NOISE: f64 = 0.5;
/// About how far back the rate that the server takes is averaged.
const SMOOTHING: Duration = Duration::from_secs(3);
/// How much lateness of a timer is made up for.
const CATCH_UP: Duration = Duration::from_millis(10);
/// A ceiling lasts twice as long each time that it is found again, between these times.
const CEILING_TIMES: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(256)];

pub(super) struct Pace {
    /// Requests a second.
    rate: f64,
    min_rate: f64,
    /// The share by which the next good round raises the rate.
    growth: f64,
    /// The share of refusals that remained after recent cuts, and so is not caused by the rate.
    noise: f64,
    /// The requests a second that the server has taken lately, smoothed.
    taken: f64,
    /// How often the rate has been cut, or a ceiling set.
    pub(super) cuts: u64,
    next_send: Instant,
    round: Round,
    /// The concurrency at which requests were last refused.
    refused_at: Option<u64>,
    /// The most requests at once, and until when.
    pub(super) ceiling: Option<(u64, Instant)>,
    ceiling_time: Duration,
}

struct Round {
    start: Instant,
    follows_cut: bool,
    /// Whether the rate held a request back. If not, the round says nothing of a higher one.
    was_limited: bool,
    /// For each request, how many others were under way when it was sent.
    sent: Vec<u64>,
    refused: Vec<u64>,
    /// The refusals that did not follow another.
    runs: u32,
}

impl Round {
    fn new(start: Instant, follows_cut: bool) -> Self {
        let (sent, refused) = (Vec::new(), Vec::new());
        Self { start, follows_cut, was_limited: false, sent, refused, runs: 0 }
    }

    /// The concurrency from which requests were refused, and whether most of those sent there were.
    fn refusal_level(&mut self) -> (u64, bool) {
        self.refused.sort_unstable();
        let level = self.refused[self.refused.len() / 4];
        let from_level = |all: &[u64]| all.iter().filter(|others| **others >= level).count();
        (level, level > 0 && from_level(&self.sent) * 2 <= from_level(&self.refused) * 3)
    }
}

impl Pace {
    /// Starts at `start`. The rate never spaces requests by more than `max_gap`.
    pub(super) fn new(start: Instant, max_gap: Duration) -> Self {
        let min_rate = max_gap.as_secs_f64().recip().min(MAX_RATE);
        Self {
            rate: FIRST_RATE.max(min_rate),
            min_rate,
            growth: 1.0,
            noise: 0.0,
            taken: 0.0,
            cuts: 0,
            next_send: start,
            round: Round::new(start, false),
            refused_at: None,
            ceiling: None,
            ceiling_time: CEILING_TIMES[0],
        }
    }

    /// When the next request may go, if that is later than `now`.
    pub(super) fn held_until(&mut self, now: Instant) -> Option<Instant> {
        let is_held = self.next_send > now;
        self.round.was_limited |= is_held;
        is_held.then_some(self.next_send)
    }

    pub(super) fn on_sent(&mut self, others: u64, now: Instant) {
        if self.round.sent.is_empty() {
            self.round.start = now;
        }
        self.round.sent.push(others);
        let earliest = now.checked_sub(CATCH_UP).unwrap_or(now);
        self.next_send = self.next_send.max(earliest) + Duration::from_secs_f64(self.rate.recip());
    }

    /// `others` is what [`Pace::on_sent`] was told of this request.
    pub(super) fn on_refused(&mut self, others: u64, follows_refusal: bool) {
        self.round.refused.push(others);
        self.round.runs += u32::from(!follows_refusal);
    }

    /// Ends the round and the ceiling, if they are over.
    pub(super) fn advance(&mut self, now: Instant) {
        if self.ceiling.take_if(|(_, until)| *until <= now).is_some() {
            (self.rate, self.growth) = (self.taken.max(self.min_rate) * CEILING_TEST, BOLD_GROWTH);
            self.round = Round::new(now, false);
        }
        let elapsed = now.saturating_duration_since(self.round.start);
        let (sent, refused) = (self.round.sent.len() as f64, self.round.refused.len() as f64);
        let is_good = refused <= sent * (TOLERANCE + 1.5 * self.noise);
        let is_doubling = self.growth >= 1.0 && self.round.was_limited && sent >= 2.0;
        let length = if is_good && is_doubling { SHORT_ROUND } else { ROUND };
        // One refusal proves nothing, so its round goes on.
        if elapsed < length || sent == 0.0 || (!is_good && refused < 2.0) {
            return;
        }
        let accepted = (sent - refused).max(0.0);
        let taken = accepted / elapsed.as_secs_f64();
        self.taken += (taken - self.taken) * elapsed.div_duration_f64(SMOOTHING).min(1.0);
        let is_full = refused >= 2.0 && self.find_ceiling(now);
        let is_cut = !is_good && !is_full;
        if self.round.follows_cut && !is_full && accepted > 0.0 {
            // A limit refuses requests in runs, and chance refuses them one by one.
            let scattered = f64::from(self.round.runs) / accepted;
            self.noise = self.noise.midpoint(scattered.min(MAX_NOISE));
        }
        if is_cut {
            self.rate = taken.max(self.taken).min(self.rate).max(self.min_rate);
            self.growth = if self.rate < FIRST_RATE { BOLD_GROWTH } else { FIRST_GROWTH };
            self.cuts += 1;
            self.ceiling = None;
        } else if is_good && self.round.was_limited {
            self.rate = MAX_RATE.min(self.rate * (1.0 + self.growth));
            self.growth = (self.growth * 2.0).min(1.0);
        }
        self.round = Round::new(now, is_cut);
    }

    /// Sets a ceiling if this round's refusals came from the same concurrency as the last ones.
    fn find_ceiling(&mut self, now: Instant) -> bool {
        let (level, is_sharp) = self.round.refusal_level();
        let before = self.refused_at.replace(level);
        let is_same = before.is_some_and(|before| before.abs_diff(level) <= level.isqrt() / 2);
        // Refusals under a ceiling show that it is not the limit.
        if !is_same || !is_sharp || self.ceiling.is_some() {
            self.ceiling_time = CEILING_TIMES[0];
            return false;
        }
        self.ceiling = Some((level, now + self.ceiling_time));
        self.ceiling_time = CEILING_TIMES[1].min(self.ceiling_time * 2);
        (self.growth, self.noise) = (1.0, 0.0);
        self.cuts += 1;
        true
    }
}
