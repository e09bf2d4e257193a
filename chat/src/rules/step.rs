//! The step loop: asking the model, and ending the turn.

use std::time::Duration;

use super::Rules;
use crate::state::{Review, Try};
use crate::tree::{ChatIndex, ModelPhase, ROOT};
use crate::{
    Attempt, Author, ChatId, Effect, Error, Event, Job, ModelFacts, ModelFailure, Outcome,
    PartialOutput, Purpose, Reply, Spent, Stop, Text, ToolKind, Usage,
};

pub(super) const GO_ON: &str = "Send a message to go on.";

impl<'a> Rules<'a> {
    /// With no request in flight and no call open: ends the turn, or starts its next step.
    pub(super) fn between_steps(&mut self, at: ChatIndex) -> bool {
        self.settle_mode(at);
        if self.state(at).review() == Review::Closed {
            self.end_turn(at, Outcome::ReviewClosed, None);
            return true;
        }
        if let Some(reason) = self.over_tree_budget() {
            self.stop_all_work(ROOT, Outcome::Limit, Some(reason.into()));
            return true;
        }
        if let Some(reason) = self.over_turn_budget(at) {
            self.end_turn(at, Outcome::Limit, Some(reason.into()));
            return true;
        }
        self.join_steering(at);
        if !self.may_start() {
            return false;
        }
        self.tree.last_attempt.0 += 1;
        let attempt = self.tree.last_attempt;
        if !self.state(at).unloaded.is_empty() {
            self.tree[at].model = ModelPhase::ReadingMessage(attempt);
            self.effect(at, Effect::Start(Job::ReadMessage(attempt)));
            return false;
        }
        let window = self.model(at).map(|model| model.window).map_err(|error| error.to_string());
        match window.and_then(|window| self.make_room(at, window)) {
            Err(reason) => self.end_turn(at, Outcome::Failed, Some(reason.into())),
            Ok(None) if !self.state(at).owes_reply => self.end_turn(at, Outcome::Completed, None),
            Ok(summarising) => {
                let purpose =
                    summarising.map_or(Purpose::Reply, |entries| Purpose::Summary { entries });
                self.tree[at].model =
                    ModelPhase::InFlight(attempt, purpose, PartialOutput::default());
                self.effect(at, Effect::Start(Job::Model(attempt)));
            }
        }
        true
    }

    /// The model chosen with `/model` while the team still has it, or else the agent's own.
    pub(super) fn model(&self, at: ChatIndex) -> Result<&'a ModelFacts, Error> {
        Ok(self.tree.model(at, self.profile(at)?, self.env.roster))
    }

    /// What the tree has spent since its person's last message.
    pub(super) fn tree_spent(&self) -> Spent {
        let mut spent = Spent::default();
        for at in self.tree.indexes() {
            spent += self.state(at).spent;
        }
        spent
    }

    fn over_turn_budget(&self, at: ChatIndex) -> Option<String> {
        let (turn, limits) = (self.state(at).turn.as_ref()?, self.limits());
        if let Some((tool, failures)) =
            self.failing_tool(at).filter(|(_, failures)| *failures > limits.identical_calls)
        {
            return Some(format!(
                "Calls of {tool} failed in {failures} steps, and nothing was changed in between (identical_calls). {GO_ON}"
            ));
        }
        let limit = limits.turn_steps;
        (turn.steps >= limit)
            .then(|| format!("The turn reached its limit of {limit} steps (turn_steps). {GO_ON}"))
    }

    /// The tool of the newest failed write or unreadable call, and in how many steps it has failed since
    /// it, or any write, succeeded. Reads and commands fail in the ordinary course of work.
    fn failing_tool(&self, at: ChatIndex) -> Option<(&Text, u64)> {
        let (tries, tools) = (&self.state(at).turn.as_ref()?.tries, &self.profile(at).ok()?.tools);
        let writes =
            |this: &Try| tools.get(&this.tool).is_some_and(|tool| tool.kind == ToolKind::Write);
        let counts = |this: &&Try| this.failed && (this.malformed || writes(this));
        let tool = &tries.iter().rfind(counts)?.tool;
        let since = tries
            .iter()
            .rev()
            .take_while(|this| this.failed || !(this.tool == *tool || writes(this)));
        Some((tool, since.filter(counts).filter(|this| this.tool == *tool).count() as u64))
    }

    fn over_tree_budget(&self) -> Option<String> {
        let (spent, limits) = (self.tree_spent(), self.limits());
        let tokens = spent.usage.tokens().saturating_add(spent.estimated_tokens);
        let (limit, unit, name) = if tokens >= limits.turn_tokens {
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

    /// Ends the request in flight if it is this one, and gives what it asked for.
    pub(super) fn end_request(&mut self, at: ChatIndex, attempt: Attempt) -> Option<Purpose> {
        let (purpose, _) = self.tree[at].request(attempt)?;
        self.tree[at].model = ModelPhase::Idle;
        Some(purpose)
    }

    pub(super) fn overflowed(&mut self, at: ChatIndex, attempt: Attempt, failure: ModelFailure) {
        match self.end_request(at, attempt) {
            Some(Purpose::Reply) => {
                self.count_usage(at, failure.usage);
                self.tree[at].model = ModelPhase::Overflowed(failure.error);
            }
            Some(summary @ Purpose::Summary { .. }) => self.model_failed(at, &summary, failure),
            None => {}
        }
    }

    /// Records what a request used that gave no reply.
    pub(super) fn count_usage(&mut self, at: ChatIndex, usage: Usage) {
        if usage != Usage::default() {
            self.emit(at, Event::UsageCounted { usage });
        }
    }

    pub(super) fn retrying(
        &mut self,
        at: ChatIndex,
        attempt: Attempt,
        failure: ModelFailure,
        delay: Duration,
    ) {
        if self.tree[at].request(attempt).is_some() {
            let delay_ms = u64::try_from(delay.as_millis()).unwrap_or(u64::MAX);
            self.count_usage(at, failure.usage);
            self.emit(at, Event::Retrying { error: failure.error, delay_ms });
        }
    }

    pub(super) fn model_failed(&mut self, at: ChatIndex, purpose: &Purpose, failure: ModelFailure) {
        let doing = match purpose {
            Purpose::Summary { .. } => "The conversation could not be compacted: ",
            Purpose::Reply => "",
        };
        self.count_usage(at, failure.usage);
        self.end_turn(at, Outcome::Failed, Some(format!("{doing}{}", failure.error).into()));
    }

    pub(super) fn end_turn(&mut self, at: ChatIndex, outcome: Outcome, error: Option<Text>) {
        self.close_turn(at, outcome, error, None);
    }

    pub(super) fn close_turn(
        &mut self,
        at: ChatIndex,
        outcome: Outcome,
        error: Option<Text>,
        answer: Option<Text>,
    ) {
        self.settle_mode(at);
        let chat = &mut self.tree[at];
        debug_assert!(
            !matches!(chat.model, ModelPhase::InFlight(..) | ModelPhase::ReadingMessage(_)),
            "no request outlives its turn"
        );
        (chat.model, chat.compactions) = (ModelPhase::Idle, 0);
        // `/compact` during the turn's last step is still owed.
        let still_due = chat.state.compaction_due && outcome == Outcome::Completed;
        let notify = at == ROOT && self.env.roster.notifies;
        self.emit(at, Event::TurnEnded { outcome, error, answer, notify });
        if still_due {
            self.emit(at, Event::CompactionRequested);
        }
        self.wake(at);
    }

    /// Cancels the root's work and returns its person's waiting messages, or stops one helper.
    pub(super) fn cancel(&mut self, chat: ChatId) {
        match self.tree.find(chat) {
            Some(ROOT) => {
                self.return_messages(ROOT, |message| message.from == Author::Person);
                self.stop_all_work(ROOT, Outcome::Cancelled, None);
            }
            Some(helper) => self.stop_helper(helper, true),
            None => {}
        }
    }

    /// Ends everything that `at` and its helpers are doing, giving every open call its result.
    pub(super) fn stop_all_work(&mut self, at: ChatIndex, outcome: Outcome, error: Option<Text>) {
        let helpers: Vec<_> = self.state(at).running_helpers().collect();
        let stops_helpers = at == ROOT && !helpers.is_empty();
        for helper in helpers {
            if let Some(helper) = self.tree.find(helper) {
                self.stop_helper(helper, false);
            }
        }
        match std::mem::take(&mut self.tree[at].model) {
            ModelPhase::InFlight(attempt, _, partial) => {
                self.effect(at, Effect::Abort(Job::Model(attempt)));
                self.count_usage(at, partial.take_usage());
                if let Some(text) = partial.take() {
                    self.emit(at, Event::Reply(Reply::say(text).with_stop(Stop::Stopped).into()));
                }
            }
            ModelPhase::ReadingMessage(attempt) => {
                self.effect(at, Effect::Abort(Job::ReadMessage(attempt)))
            }
            ModelPhase::Idle | ModelPhase::Overflowed(_) => {}
        }
        self.cancel_calls(at);
        if self.state(at).turn.is_some() {
            self.end_turn(at, outcome, error);
        } else if stops_helpers {
            // Only background helpers ran. A turn of no steps records why they no longer do.
            self.emit(at, Event::TurnStarted);
            self.end_turn(at, outcome, error);
        }
        if stops_helpers {
            let text = "The running helpers were stopped.".into();
            self.emit(at, Event::Notice { text, cause: None });
        }
    }
}
