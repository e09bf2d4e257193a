//! The step machine, a file for each subject.
//!
//! An action or input records what happened. [`Rules::advance`] then does whatever the states
//! allow, judging by the states alone. So recovery is the same code, run on freshly folded logs.

mod calls;
mod clipping;
mod compaction;
mod helpers;
mod inbox;
mod management;
mod permission;
mod plan_mode;
mod replies;
mod requests;
mod settings;
mod step;

use crate::state::{Purpose, remember};
use crate::{
    Action, ChatId, Effect, Env, Event, IdempotencyKey, Input, Job, Limits, NoticeCause, Output,
    Profile, Record, Refusal, RefusalKind, State, Text, Tree,
};

/// The root's place in a tree. Every rule takes the place of the chat that it works on, as `at`.
const ROOT: usize = 0;

pub(crate) struct Rules<'a> {
    tree: &'a mut Tree,
    env: Env<'a>,
    out: &'a mut Output,
}

impl<'a> Rules<'a> {
    pub(crate) fn new(tree: &'a mut Tree, env: Env<'a>, out: &'a mut Output) -> Self {
        out.stirred.clear();
        Self { tree, env, out }
    }

    pub(crate) fn act(
        mut self,
        chat: ChatId,
        action: Action,
        key: Option<IdempotencyKey>,
    ) -> Result<Option<Text>, Refusal> {
        self.drop_lost_switch(ROOT);
        self.expire_approvals();
        self.advance();
        if let Some(reply) = self.repeated(key)? {
            return Ok(reply);
        }
        let mut switches = false;
        let reply = match action {
            Action::Decide { request, decision, by } => {
                self.decide(request, &decision, by).map(|()| None)
            }
            Action::FinishCall(call, result) => {
                self.finish_deferred(chat, call, result).map(|()| None)
            }
            Action::Reserve(_) => Ok(None),
            Action::Cancel => {
                self.cancel(chat);
                Ok(None)
            }
            _ if chat.is_helper() => {
                Err(RefusalKind::Invalid.because("Only its caller can send anything to a helper."))
            }
            Action::Send(draft) => self.send(draft, &mut switches),
            Action::AddContext(text) => self.add_context(text).map(|()| None),
            Action::DeclareTools(tools) => self.declare_tools(tools).map(|()| None),
        }?;
        match key {
            Some(key) if switches => {
                remember(&mut self.state_mut(ROOT).live.pending_keys, (key, reply.clone()));
            }
            Some(key) => self.record_key(key, reply.clone()),
            None => {}
        }
        self.stir(ROOT);
        self.advance();
        Ok(reply)
    }

    pub(crate) fn handle(mut self, chat: ChatId, input: Input) {
        let Some(at) = self.tree.find(chat) else { return };
        self.stir(at);
        match input {
            Input::Replied { attempt, setup, setup_tokens, reply, answer } => {
                if self.take_attempt(at, attempt).is_some() {
                    self.configure(at, setup, setup_tokens);
                    self.replied(at, reply, answer);
                }
            }
            Input::Summarised(attempt, summary, usage) => {
                if let Some(Purpose::Summary { entries }) = self.take_attempt(at, attempt) {
                    self.summarised(at, entries, summary, usage);
                }
            }
            Input::Retrying(attempt, failure, delay) => self.retrying(at, attempt, failure, delay),
            Input::ModelNotice(attempt, text) => {
                if self.is_wanted(at, attempt) {
                    self.warn(at, NoticeCause::Model, &text);
                }
            }
            Input::Overflowed(attempt, failure) => match self.take_attempt(at, attempt) {
                Some(Purpose::Reply(_)) => {
                    self.count_usage(at, failure.usage);
                    self.state_mut(at).live.overflow = Some(failure.error);
                }
                Some(summary) => self.model_failed(at, &summary, failure),
                None => {}
            },
            Input::ModelFailed(attempt, failure) => {
                if let Some(purpose) = self.take_attempt(at, attempt) {
                    self.model_failed(at, &purpose, failure);
                }
            }
            Input::TimedOut(call) => self.timed_out(at, call),
            Input::Vetted(call, vetting) => self.vetted(at, call, vetting),
            Input::CallEnded(call, end) => self.call_ended(at, call, end),
            Input::Loaded(call, helper) => self.helper_loaded(at, call, helper),
            Input::Notified => {
                if std::mem::take(&mut self.state_mut(at).live.notifying) {
                    self.emit(at, Event::Notified);
                }
            }
            Input::Abandoned(reason) => self.abandon_helper(at, &reason),
            Input::Tick => {
                self.expire_approvals();
                (0..self.tree.chats.len()).for_each(|at| self.stir(at));
            }
        }
        self.advance();
    }

    /// Moves every stirred chat on until it waits for a job, a helper or a person.
    fn advance(&mut self) {
        while let Some(at) = self.out.stirred.pop() {
            while !self.state(at).live.retired && self.go_on(at) {}
        }
        self.tree.drop_retired();

        if self.state(ROOT).pending_mode().is_none() {
            for (key, reply) in std::mem::take(&mut self.state_mut(ROOT).live.pending_keys) {
                self.record_key(key, reply);
            }
        }
        let root = self.state(ROOT);
        if !root.outbox.is_empty() && !root.live.notifying && !self.env.draining {
            self.state_mut(ROOT).live.notifying = true;
            self.effect(ROOT, Effect::Start(Job::Notify));
        }
    }

    /// Makes one move, and says whether another may follow.
    fn go_on(&mut self, at: usize) -> bool {
        self.drop_lost_switch(at);
        self.return_unplanned(at);
        let state = self.state(at);
        if state.live.asking.is_some() {
            false
        } else if state.step.is_some() {
            self.run_calls(at);
            self.state(at).step.is_none()
        } else if state.turn.is_some() {
            self.between_steps(at)
        } else {
            self.between_turns(at)
        }
    }

    /// The first reply, if this key has been seen.
    fn repeated(&self, key: Option<IdempotencyKey>) -> Result<Option<Option<Text>>, Refusal> {
        let (Some(key), root) = (key, self.state(ROOT)) else { return Ok(None) };
        match root.keys.iter().chain(&root.live.pending_keys).find(|(seen, _)| seen.key == key.key)
        {
            Some((seen, reply)) if *seen == key => Ok(Some(reply.clone())),
            Some(_) => Err(RefusalKind::KeyReused
                .because("This idempotency key was used with other content; take a new key.")),
            None => Ok(None),
        }
    }

    fn record_key(&mut self, key: IdempotencyKey, reply: Option<Text>) {
        self.emit(ROOT, Event::KeyUsed { key: key.key, action: key.action, reply });
    }

    /// The only way in which a rule changes what outlives the process.
    pub(crate) fn emit(&mut self, at: usize, event: Event) {
        let state = &mut self.tree.chats[at];
        let record = Record { seq: state.seq + 1, at_ms: self.env.now_ms, event };
        state.apply(&record);
        self.out.records.push((state.id, record));
    }

    /// Tells the person, and not the model. What a helper meets is told in the chat's log too.
    fn warn(&mut self, at: usize, cause: NoticeCause, text: &str) {
        if self.state(at).warned.contains(&cause) {
            return;
        }
        self.emit(at, Event::Notice { text: text.into(), cause: Some(cause) });
        if at != ROOT {
            let text = format!("The helper {}: {text}", self.state(at).opening.agent);
            self.warn(ROOT, cause, &text);
        }
    }

    fn effect(&mut self, at: usize, effect: Effect) {
        self.out.effects.push((self.tree.chats[at].id, effect));
    }

    fn stir(&mut self, at: usize) {
        if !self.out.stirred.contains(&at) {
            self.out.stirred.push(at);
        }
    }

    /// Whether a new job may start. If not, the tree is marked to resume after the restart.
    fn may_start(&mut self) -> bool {
        self.tree.held_back |= self.env.draining;
        !self.env.draining
    }

    fn state(&self, at: usize) -> &State {
        &self.tree.chats[at]
    }

    fn state_mut(&mut self, at: usize) -> &mut State {
        &mut self.tree.chats[at]
    }

    fn limits(&self) -> &'a Limits {
        &self.env.roster.limits
    }

    fn profile(&self, at: usize) -> Result<&'a Profile, Refusal> {
        let opening = &self.state(at).opening;
        if opening.load_test && !self.env.roster.load_test {
            return Err(
                RefusalKind::Invalid.because("A load test made this chat, so it cannot go on.")
            );
        }
        self.env.roster.agent(&opening.agent)
    }
}
