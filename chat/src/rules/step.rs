//! The step loop: asking the model, taking its reply, and ending the turn.

use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;

use super::{ROOT, Rules};
use crate::{
    Attempt, Author, CallId, ChatId, Digest, Effect, Event, Job, Message, ModelFacts, Outcome,
    Refusal, Reply, Spent, Stop, Text,
};

const GO_ON: &str = "Send a message to go on.";

fn is_object(json: &str) -> bool {
    json.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(json).is_ok()
}

impl<'a> Rules<'a> {
    /// With no request in flight and no call open: ends the turn, or starts its next step.
    pub(super) fn between_steps(&mut self, at: usize) -> bool {
        self.settle_mode(at);
        if self.state(at).turn.as_ref().is_some_and(|turn| turn.review_closed) {
            self.end_turn(at, Outcome::ReviewClosed, None);
            return true;
        }
        if let Some(reason) = self.over_tree_budget() {
            self.halt(ROOT, Outcome::Limit, Some(reason.into()));
            return true;
        }
        let limit = self.limits().turn_steps;
        if self.state(at).turn.as_ref().is_some_and(|turn| turn.steps >= limit) {
            let reason =
                format!("The turn reached its limit of {limit} steps (turn_steps). {GO_ON}");
            self.end_turn(at, Outcome::Limit, Some(reason.into()));
            return true;
        }
        self.join_steering(at);
        if !self.may_start() {
            return false;
        }
        let window = self.model(at).map(|model| model.window).map_err(|refusal| refusal.message);
        match window.and_then(|window| self.make_room(at, window)) {
            Err(reason) => self.end_turn(at, Outcome::Failed, Some(reason.into())),
            Ok(None) if !self.state(at).owes_reply => self.end_turn(at, Outcome::Completed, None),
            Ok(summarising) => {
                self.tree.last_attempt.0 += 1;
                let attempt = self.tree.last_attempt;
                self.state_mut(at).live.asking = Some((attempt, summarising));
                self.effect(at, Effect::Start(Job::Model(attempt)));
            }
        }
        true
    }

    /// The model chosen with `/model` while the team still has it, or else the agent's own.
    pub(super) fn model(&self, at: usize) -> Result<&'a ModelFacts, Refusal> {
        let own = &self.profile(at)?.model;
        let named = |name| self.env.roster.models.iter().find(|model| &*model.name == name);
        Ok(self.state(at).model().and_then(named).unwrap_or(own))
    }

    /// What the tree has spent since its person's last message.
    pub(super) fn tree_spent(&self) -> Spent {
        let mut spent = Spent::default();
        self.tree.chats.iter().for_each(|state| spent += state.spent);
        spent
    }

    fn over_tree_budget(&self) -> Option<String> {
        let (spent, limits) = (self.tree_spent(), self.limits());
        let (limit, unit, name) = if spent.usage.tokens() >= limits.turn_tokens {
            (limits.turn_tokens, "tokens", "turn_tokens")
        } else if spent.steps >= limits.tree_steps {
            (limits.tree_steps, "steps", "tree_steps")
        } else {
            return None;
        };
        Some(format!(
            "The turn reached its limit of {limit} {unit}, helpers included ({name}). {GO_ON}"
        ))
    }

    /// Ends the request in flight if it is this one, and gives how many entries it summarised.
    pub(super) fn take_attempt(&mut self, at: usize, attempt: Attempt) -> Option<Option<usize>> {
        let asking = self.state_mut(at).live.asking.take_if(|(wanted, _)| *wanted == attempt);
        asking.map(|(_, summarising)| summarising)
    }

    pub(super) fn retrying(&mut self, at: usize, attempt: Attempt, error: Text, delay: Duration) {
        if self.state(at).live.asking.is_some_and(|(wanted, _)| wanted == attempt) {
            let delay_ms = u64::try_from(delay.as_millis()).unwrap_or(u64::MAX);
            self.emit(at, Event::Retrying { error, delay_ms });
        }
    }

    pub(super) fn model_failed(&mut self, at: usize, error: &str, summarising: bool) {
        let doing = if summarising { "The conversation could not be compacted: " } else { "" };
        self.end_turn(at, Outcome::Failed, Some(format!("{doing}{error}").into()));
    }

    pub(super) fn replied(
        &mut self,
        at: usize,
        setup: Digest,
        mut reply: Reply,
        answer: Option<Result<Text, Text>>,
    ) {
        let state = self.state_mut(at);
        state.live.compactions = 0;
        for (call, id) in reply.calls.iter_mut().zip(state.last_call.0 + 1..) {
            call.id = CallId(id);
            call.malformed = call.malformed || !is_object(&call.arguments);
        }
        if state.setup != Some(setup) {
            self.emit(at, Event::Configured { setup });
        }
        let reply = Arc::new(reply);
        self.emit(at, Event::Reply(reply.clone()));
        if reply.calls.is_empty() {
            return self.answered(at, &reply, answer);
        }
        let limit = self.limits().identical_calls;
        if self.state(at).turn.as_ref().is_some_and(|turn| turn.repeats > limit) {
            let reason = format!(
                "The model made the same call {limit} times in a row (identical_calls). {GO_ON}"
            );
            self.halt(at, Outcome::Limit, Some(reason.into()));
        }
    }

    /// A reply with no calls ends the turn, unless it must be sent back for its form.
    fn answered(&mut self, at: usize, reply: &Reply, answer: Option<Result<Text, Text>>) {
        let wrong_answers = self.state(at).turn.as_ref().map_or(0, |turn| turn.wrong_answers);
        let is_first = self.state(at).turn.as_ref().is_some_and(|turn| turn.steps == 1);
        let error = match (&reply.stop, answer.transpose()) {
            (Stop::Finished, Ok(None))
                if at == ROOT && is_first && reply.text.trim().is_empty() =>
            {
                format!("The model's reply was empty. {GO_ON}")
            }
            (Stop::Finished, Ok(answer)) => {
                return self.close_turn(at, Outcome::Completed, None, answer);
            }
            (Stop::Finished, Err(flaw)) if wrong_answers < self.limits().answer_retries => {
                let text = format!(
                    "Your answer does not fit its schema: {flaw}. Answer again, with the JSON only."
                );
                let message =
                    Message { from: Author::Runtime, text: text.into(), ..Message::default() };
                return self.emit(at, Event::Message(message));
            }
            (Stop::Finished, Err(flaw)) => {
                format!("The answer still does not fit its schema (answer_retries): {flaw}")
            }
            (Stop::Length, _) => {
                format!("The reply was cut off at the model's output limit. {GO_ON}")
            }
            (Stop::Refusal, _) => "The model declined to answer.".to_owned(),
            (Stop::Other(reason), _) => {
                format!("The model stopped for an unknown reason: {reason}.")
            }
        };
        self.end_turn(at, Outcome::Failed, Some(error.into()));
    }

    fn end_turn(&mut self, at: usize, outcome: Outcome, error: Option<Text>) {
        self.close_turn(at, outcome, error, None);
    }

    fn close_turn(
        &mut self,
        at: usize,
        outcome: Outcome,
        error: Option<Text>,
        answer: Option<Text>,
    ) {
        self.settle_mode(at);
        let state = self.state_mut(at);
        (state.live.overflow, state.live.compactions) = (None, 0);
        // `/compact` during the turn's last step is still owed.
        let still_due = state.compaction_due && outcome == Outcome::Completed;
        let notify = at == ROOT && self.env.roster.notifies;
        self.emit(at, Event::TurnEnded { outcome, error, answer, notify });
        if still_due {
            self.emit(at, Event::CompactionRequested);
        }
        self.stir(at);
    }

    /// Cancels the root's work and returns its person's waiting messages, or stops one helper.
    pub(super) fn cancel(&mut self, chat: ChatId) {
        match self.tree.find(chat) {
            Some(ROOT) => {
                self.return_messages(ROOT, |message| message.from == Author::Person);
                self.halt(ROOT, Outcome::Cancelled, None);
            }
            Some(helper) => self.stop_helper(helper, true),
            None => {}
        }
    }

    /// Ends everything that `at` and its helpers are doing, giving every open call its result.
    pub(super) fn halt(&mut self, at: usize, outcome: Outcome, error: Option<Text>) {
        let helpers: Vec<_> = self.state(at).running_helpers().collect();
        for &helper in &helpers {
            if let Some(helper) = self.tree.find(helper) {
                self.stop_helper(helper, false);
            }
        }
        if let Some((attempt, _)) = self.state_mut(at).live.asking.take() {
            self.effect(at, Effect::Abort(Job::Model(attempt)));
        }
        self.cancel_calls(at);
        if self.state(at).turn.is_some() {
            self.end_turn(at, outcome, error);
        } else if !helpers.is_empty() && at == ROOT {
            // Only background helpers ran. A turn of no steps records why they no longer do.
            self.emit(at, Event::TurnStarted);
            self.end_turn(at, outcome, error);
        }
        if !helpers.is_empty() && at == ROOT {
            self.emit(at, Event::Notice { text: "The running helpers were stopped.".into() });
        }
    }
}
