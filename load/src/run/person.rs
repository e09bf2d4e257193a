//! One simulated person, in one chat.

use std::pin::pin;

use oda::{Decision, RequestId};
use tokio::time::{Instant, timeout};

use super::follow::{Follower, timed_out};
use super::phases::Run;
use crate::error::{Failure, excerpt};
use crate::mock::model::sleep_until_due;
use crate::random::generator;
use crate::target::{Need, Target, TrackedChat};
use crate::{Measure, Span};

enum Ending {
    Answered,
    Closed,
    WalkedAway,
    Parked,
    Interrupted,
}

struct Person<'a, T: Target> {
    run: &'a Run<T>,
    tracked: TrackedChat,
    random: fastrand::Rng,
    follower: Option<Box<Follower<T::Stream>>>,
    /// When they meant to do what they are doing. Every latency counts from it.
    intended: Instant,
}

impl<T: Target> Run<T> {
    /// Opens the chat numbered `index` and plays it, as was meant to happen at `intended`.
    pub(super) async fn play(&self, index: u32, intended: Instant) {
        self.meter.tally().started += 1;
        // An interruption never cuts this short, or nobody would know of the chat to delete it.
        match self.target.open(index, self.load.scenario.agent.as_ref()).await {
            Ok(chat) => {
                self.meter.time(Measure::Ack, intended);
                self.resume(TrackedChat::new(chat, index), intended).await;
            }
            Err(failure) => self.fail(&failure),
        }
    }

    /// Plays a chat from where it was left.
    pub(super) async fn resume(&self, tracked: TrackedChat, intended: Instant) {
        let nth = u64::from(tracked.index) << 8 | u64::from(tracked.messages);
        let random = generator(self.load.scenario.seed, nth);
        let mut person = Person { run: self, tracked, random, follower: None, intended };
        let ending = {
            let play = pin!(person.play());
            self.stop.run_until_cancelled(play).await.unwrap_or(Ok(Ending::Interrupted))
        };
        let mut tracked = person.tracked;
        tracked.cursor = person.follower.map_or(0, |follower| follower.cursor as u32);
        if matches!(ending, Ok(Ending::Interrupted) | Err(_)) && !self.setup.deletes {
            // Whatever keeps this from working has been counted as the chat's failure.
            let _ = Box::pin(self.target.cancel(&tracked)).await;
        }
        match ending {
            Ok(Ending::Answered) => self.meter.tally().endings.answered += 1,
            Ok(Ending::Closed) => self.meter.tally().endings.closed += 1,
            Ok(Ending::WalkedAway) => self.meter.tally().endings.walked_away += 1,
            Ok(Ending::Parked) if self.load.leave_parked => self.meter.tally().endings.parked += 1,
            Ok(Ending::Parked) => return self.parked.push(tracked),
            Ok(Ending::Interrupted) => {}
            Err(failure) => {
                tracked.has_failed = true;
                self.fail(&failure.in_chat(tracked.id()));
            }
        }
        self.finished.push(tracked);
    }
}

impl<T: Target> Person<'_, T> {
    async fn play(&mut self) -> Result<Ending, Failure> {
        let Run { target, load, meter, setup, .. } = self.run;
        let scenario = &load.scenario;
        if self.tracked.index.is_multiple_of(setup.watch_one_in) {
            let stream = Box::pin(target.watch(&self.tracked)).await?;
            self.follower = Some(Box::new(Follower::new(stream, self.tracked.cursor.into())));
        }
        let parks = scenario.parks && self.tracked.review().is_none();
        let mut need =
            self.tracked.review().map_or(Need::Message(Default::default()), Need::Review);
        self.tracked.set_review(None);
        let mut has_closed = false;
        loop {
            let awaited = match need {
                Need::Nothing | Need::Message(_) if has_closed => return Ok(Ending::Closed),
                Need::Nothing => {
                    return Err(Failure::new("review_withdrawn", "A review closed by itself."));
                }
                Need::Message(ref answer) => {
                    let Some(text) = scenario.messages.get(usize::from(self.tracked.messages))
                    else {
                        return self.check(answer);
                    };
                    if self.tracked.messages > 0 {
                        self.think(scenario.think).await;
                    }
                    let sent =
                        if self.tracked.messages > 0 { self.intended } else { Instant::now() };
                    target.send(&self.tracked, text).await?;
                    self.tracked.messages += 1;
                    meter.time(Measure::Ack, sent);
                    if !self.run.starts_turn[usize::from(self.tracked.messages) - 1] {
                        continue;
                    }
                    Measure::FirstToken
                }
                Need::Review(review) => match (!parks).then(|| self.review()).flatten() {
                    Some(decision) => {
                        has_closed |= decision == Decision::close();
                        self.decide(review, decision).await?
                    }
                    None => {
                        self.tracked.set_review(Some(review));
                        return Ok(if parks { Ending::Parked } else { Ending::WalkedAway });
                    }
                },
                Need::Approval(id) if setup.approves_calls => {
                    self.decide(id, Decision::approve()).await?
                }
                Need::Approval(id) => {
                    self.decide(id, Decision::deny("This is a load test.")).await?
                }
                Need::Question(id) => {
                    self.decide(id, Decision::answer(scenario.reviewers.answer.clone())).await?
                }
            };
            need = self.wait(awaited).await?;
            meter.time(Measure::Wait, self.intended);
        }
    }

    async fn think(&mut self, span: Span) {
        self.intended = Instant::now();
        if !span.is_zero() {
            self.intended += span.draw(&mut self.random);
            sleep_until_due(self.intended).await;
        }
    }

    /// The answer to a review, or `None` if the person walks away.
    fn review(&mut self) -> Option<Decision> {
        let reviewers = &self.run.load.scenario.reviewers;
        let [approve, keep, close, leave] = reviewers.weights();
        match self.random.u32(..approve + keep + close + leave) {
            draw if draw < approve => Some(Decision::approve()),
            draw if draw < approve + keep => {
                Some(Decision::keep_planning(reviewers.feedback.clone()))
            }
            draw if draw < approve + keep + close => Some(Decision::close()),
            _ => None,
        }
    }

    async fn decide(&mut self, request: RequestId, decision: Decision) -> Result<Measure, Failure> {
        let scenario = &self.run.load.scenario;
        self.think(scenario.reviewers.think.unwrap_or(scenario.think)).await;
        self.run.target.decide(&self.tracked, request, decision).await?;
        self.tracked.decisions = self.tracked.decisions.saturating_add(1);
        self.run.meter.time(Measure::Ack, self.intended);
        Ok(Measure::Resume)
    }

    async fn wait(&mut self, awaited: Measure) -> Result<Need, Failure> {
        let Run { target, load, meter, .. } = self.run;
        match &mut self.follower {
            Some(follower) => {
                follower.acted(awaited, self.intended);
                Box::pin(follower.need(meter, load.timeout)).await
            }
            None => timeout(load.timeout, target.paused(&self.tracked))
                .await
                .map_err(|_| timed_out(load.timeout))?,
        }
    }

    fn check(&self, answer: &str) -> Result<Ending, Failure> {
        match &self.run.load.scenario.answer {
            Some(expected) if **expected != *answer => {
                let (answer, expected) = (excerpt(answer), excerpt(expected));
                let detail =
                    format!("The chat ended with {answer}, and its script with {expected}.");
                Err(Failure::new("wrong_answer", detail))
            }
            _ => Ok(Ending::Answered),
        }
    }
}
