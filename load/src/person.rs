//! One simulated person, in one chat.

use std::pin::pin;

use oda::{Decision, RequestId, command_name};
use tokio::time::{Instant, timeout};

use crate::error::{Fault, excerpt};
use crate::follow::{Asked, Follower, Need, timed_out};
use crate::model::{generator, reach};
use crate::run::Run;
use crate::target::Target;
use crate::trail::Trail;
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
    trail: Trail,
    random: fastrand::Rng,
    follower: Option<Box<Follower<T::Stream>>>,
    /// When they meant to do what they are doing. Every latency counts from it.
    intended: Instant,
}

/// The words of `message` that go to the model: none for a command that starts no turn.
pub(crate) fn words(message: &str) -> Option<&str> {
    let message = message.trim();
    let Some(command) = command_name(message) else { return Some(message) };
    let task = message.split_once(char::is_whitespace)?.1.trim();
    (command == "plan" && !task.eq_ignore_ascii_case("off")).then_some(task)
}

impl<T: Target> Run<T> {
    /// Opens the chat numbered `index` and plays it, as was meant to happen at `intended`.
    pub(crate) async fn play(&self, index: u32, intended: Instant) {
        self.meter.tally().started += 1;
        // An interruption never cuts this short, or nobody would know of the chat to delete it.
        match self.target.open(index, self.load.scenario.agent.as_ref()).await {
            Ok(chat) => {
                self.meter.time(Measure::Ack, intended);
                self.go_on(Trail::new(chat, index), intended).await;
            }
            Err(fault) => self.fail(&fault),
        }
    }

    /// Plays a chat from where its trail ends.
    pub(crate) async fn go_on(&self, trail: Trail, intended: Instant) {
        let nth = u64::from(trail.index) << 8 | u64::from(trail.messages);
        let random = generator(self.load.scenario.seed, nth);
        let mut person = Person { run: self, trail, random, follower: None, intended };
        let ending = {
            let talk = pin!(person.talk());
            self.stop.run_until_cancelled(talk).await.unwrap_or(Ok(Ending::Interrupted))
        };
        let mut trail = person.trail;
        trail.cursor = person.follower.map_or(0, |follower| follower.cursor as u32);
        if matches!(ending, Ok(Ending::Interrupted) | Err(_)) && !self.deletes {
            // Whatever keeps this from working has been counted as the chat's failure.
            let _ = Box::pin(self.target.cancel(&trail)).await;
        }
        match ending {
            Ok(Ending::Answered) => self.meter.tally().endings.answered += 1,
            Ok(Ending::Closed) => self.meter.tally().endings.closed += 1,
            Ok(Ending::WalkedAway) => self.meter.tally().endings.walked_away += 1,
            Ok(Ending::Parked) if self.load.leave_parked => self.meter.tally().endings.parked += 1,
            Ok(Ending::Parked) => return self.parked.push(trail),
            Ok(Ending::Interrupted) => {}
            Err(fault) => {
                trail.has_failed = true;
                self.fail(&fault.in_chat(trail.chat()));
            }
        }
        self.finished.push(trail);
    }
}

impl<T: Target> Person<'_, T> {
    async fn talk(&mut self) -> Result<Ending, Fault> {
        let Run { target, load, meter, .. } = self.run;
        let scenario = &load.scenario;
        if self.trail.index.is_multiple_of(self.run.watch_one_in) {
            let stream = Box::pin(target.watch(&self.trail)).await?;
            self.follower = Some(Box::new(Follower::new(stream, self.trail.cursor.into())));
        }
        let parks = scenario.parks && self.trail.review().is_none();
        let mut need = match self.trail.review() {
            Some(review) => Need::Decision(review, Asked::Review),
            None => Need::Message(Default::default()),
        };
        self.trail.set_review(None);
        let mut has_closed = false;
        loop {
            let awaited = match need {
                Need::Nothing if has_closed => return Ok(Ending::Closed),
                Need::Nothing => {
                    return Err(Fault::new("review_withdrawn", "A review closed by itself."));
                }
                Need::Message(_) if has_closed => return Ok(Ending::Closed),
                Need::Message(ref answer) => {
                    let Some(text) = scenario.messages.get(usize::from(self.trail.messages)) else {
                        return self.check(answer);
                    };
                    if self.trail.messages > 0 {
                        self.think(scenario.think).await;
                    }
                    let sent = if self.trail.messages > 0 { self.intended } else { Instant::now() };
                    target.send(&self.trail, text).await?;
                    self.trail.messages += 1;
                    meter.time(Measure::Ack, sent);
                    if !self.run.starts_turn[usize::from(self.trail.messages) - 1] {
                        continue;
                    }
                    Measure::FirstToken
                }
                Need::Decision(review, Asked::Review) if parks => {
                    self.trail.set_review(Some(review));
                    return Ok(Ending::Parked);
                }
                Need::Decision(request, asked) => {
                    let Some(decision) = self.choose(asked) else {
                        self.trail.set_review(Some(request));
                        return Ok(Ending::WalkedAway);
                    };
                    has_closed |= decision == Decision::close();
                    self.decide(request, decision).await?;
                    Measure::Resume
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
            reach(self.intended).await;
        }
    }

    /// None is to walk away.
    fn choose(&mut self, asked: Asked) -> Option<Decision> {
        let reviewers = &self.run.load.scenario.reviewers;
        match asked {
            Asked::Question => Some(Decision::answer(reviewers.answer.clone())),
            Asked::Approval if self.run.approves_calls => Some(Decision::approve()),
            Asked::Approval => Some(Decision::deny("This is a load test.")),
            Asked::Review => {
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
        }
    }

    async fn decide(&mut self, request: RequestId, decision: Decision) -> Result<(), Fault> {
        let scenario = &self.run.load.scenario;
        self.think(scenario.reviewers.think.unwrap_or(scenario.think)).await;
        self.run.target.decide(&self.trail, request, decision).await?;
        self.trail.decisions = self.trail.decisions.saturating_add(1);
        self.run.meter.time(Measure::Ack, self.intended);
        Ok(())
    }

    async fn wait(&mut self, awaited: Measure) -> Result<Need, Fault> {
        let Run { target, load, meter, .. } = self.run;
        match &mut self.follower {
            Some(follower) => {
                follower.acted(awaited, self.intended);
                Box::pin(follower.need(meter, load.timeout)).await
            }
            None => timeout(load.timeout, target.paused(&self.trail))
                .await
                .map_err(|_| timed_out(load.timeout))?,
        }
    }

    fn check(&self, answer: &str) -> Result<Ending, Fault> {
        match &self.run.load.scenario.answer {
            Some(expected) if **expected != *answer => {
                let (answer, expected) = (excerpt(answer), excerpt(expected));
                let detail =
                    format!("The chat ended with {answer}, and its script with {expected}.");
                Err(Fault::new("wrong_answer", detail))
            }
            _ => Ok(Ending::Answered),
        }
    }
}
