//! When nothing is sent at all: the server has asked for a pause, or refuses everything.

use std::time::Duration;

use tokio::time::Instant;

/// A longer `Retry-After` is not taken on trust, but probed with single requests.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The wait before the first probe, and how long a probe has to be refused in.
pub(crate) const PROBE_TIME: Duration = Duration::from_secs(2);
/// Once the server has refused everything for this long, its `Retry-After` is for every request.
const OUTAGE: Duration = Duration::from_secs(1);
/// After this long, a request that has somewhere else to go does not wait.
const LONG_OUTAGE: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_HINT: Duration = Duration::from_secs(366 * 24 * 60 * 60);

#[derive(Default)]
pub(super) struct Pause {
    /// Until when the server's `Retry-After` holds requests back.
    until: Option<Instant>,
    /// The end of a longer pause that it asked for.
    asked_until: Option<Instant>,
    /// The number of the request that tests that pause.
    probe: Option<u64>,
    /// Until when Oda holds back of its own accord.
    backoff_until: Option<Instant>,
    /// The requests in a row that were refused last.
    run: Option<Run>,
}

#[derive(Clone, Copy)]
struct Run {
    since: Instant,
    length: Duration,
    last_number: u64,
}

impl Pause {
    /// When the next request may go, if that is later than `now`.
    pub(super) fn held_until(&self, now: Instant) -> Option<Instant> {
        self.until.max(self.backoff_until).filter(|until| *until > now)
    }

    /// How long it will be until the server is worth asking, if that is longer than `patience` or
    /// it has long refused everything.
    pub(super) fn outage(&self, patience: Duration, now: Instant) -> Option<Duration> {
        let left = self.held_until(now)?.max(self.asked_until.unwrap_or(now)) - now;
        let is_long = self.run.is_some_and(|run| run.length >= LONG_OUTAGE);
        (left > patience || is_long).then_some(left)
    }

    pub(super) fn is_probe(&self, number: u64) -> bool {
        self.probe == Some(number)
    }

    pub(super) fn on_sent(&mut self, number: u64, now: Instant) {
        if self.probe.take().is_some() {
            self.asked_until = None;
        } else if self.asked_until.is_some_and(|until| until > now) {
            (self.probe, self.until) = (Some(number), Some(now + PROBE_TIME));
        }
    }

    /// A reply frees a place at the server, so it ends a backoff. That of a probe ends the pause.
    pub(super) fn on_replied(&mut self, number: u64) {
        if self.is_probe(number) {
            *self = Self::default();
        } else if self.asked_until.is_none() && self.run.take().is_some() {
            self.backoff_until = None;
        }
    }

    /// A request that was not paced was refused. More of its burst may be, so nothing goes for `time`.
    pub(super) fn on_burst_refused(
        &mut self,
        hint: Option<Duration>,
        time: Duration,
        now: Instant,
    ) {
        match hint {
            Some(hint) => self.obey(hint, Duration::ZERO, now),
            None => self.backoff_until = self.backoff_until.max(Some(now + time.min(OUTAGE))),
        }
    }

    /// A paced request was refused. Says whether the one before it was too.
    pub(super) fn on_refused(&mut self, number: u64, hint: Option<Duration>, now: Instant) -> bool {
        let run = self.run.filter(|run| number <= run.last_number + 1);
        let since = run.map_or(now, |run| run.since);
        let last_number = run.map_or(number, |run| run.last_number.max(number));
        let length = now - since;
        self.run = Some(Run { since, length, last_number });
        let was_probe = self.probe.take_if(|probe| *probe == number).is_some();
        if was_probe {
            (self.until, self.asked_until) = (None, None);
        }
        match hint {
            Some(hint) if was_probe || length >= OUTAGE => self.obey(hint, length, now),
            _ => self.backoff_until = Some(now + LONGEST_BACKOFF.min(length / 4)),
        }
        run.is_some()
    }

    /// The longer the server has `refused_for`, the further apart are the probes.
    fn obey(&mut self, hint: Duration, refused_for: Duration, now: Instant) {
        let mut time = hint;
        if hint > LONGEST_PAUSE {
            self.asked_until = Some(now + hint.min(LONGEST_HINT));
            time = refused_for.clamp(PROBE_TIME, LONGEST_PAUSE);
        }
        (self.until, self.probe) = (self.until.max(Some(now + time)), None);
    }
}
