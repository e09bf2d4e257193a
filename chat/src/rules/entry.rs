//! The ways into the rules: opening a tree, an action from outside, and a job's result.

use std::sync::Arc;

use super::Rules;
use crate::error::{check_depth, check_size};
use crate::state::remember;
use crate::tree::{ChatIndex, ModelPhase, ROOT};
use crate::{
    Access, Action, ChatId, Env, Error, ErrorKind, Event, IdempotencyKey, Input, NoticeCause,
    Opening, Output, Purpose, State, Text, Tree,
};

impl Tree {
    /// Opens a new chat. Its access mode is its agent's ceiling, or `access` if that is less.
    pub fn open(
        id: ChatId,
        mut opening: Opening,
        access: Option<Access>,
        env: Env<'_>,
        out: &mut Output,
    ) -> Result<Self, Error> {
        let ceiling = env.roster.agent(&opening.agent)?.ceiling.unwrap_or_default();
        (opening.access, opening.load_test) = (access.unwrap_or(ceiling), env.roster.load_test);
        if opening.access > ceiling {
            return Err(ErrorKind::Invalid.because(ceiling.as_ceiling_of(&opening.agent)));
        }
        if !opening.metadata.is_null() {
            check_depth("The metadata", &opening.metadata)?;
            let bytes = opening.metadata.to_string().len();
            check_size("The metadata", bytes, "message_bytes", env.roster.limits.message_bytes)?;
        }
        let mut tree = Self::restore(vec![State::new(id)]);
        Rules::new(&mut tree, env, out).emit(ROOT, Event::Opened(Arc::new(opening)));
        Ok(tree)
    }

    /// Makes a new chat of `copy`, the fold of another's log up to a point between steps.
    pub fn fork(copy: State, from: ChatId, env: Env<'_>, out: &mut Output) -> Self {
        let mut tree = Self::restore(vec![copy]);
        Rules::new(&mut tree, env, out).emit(ROOT, Event::Forked { from });
        tree
    }

    /// Does `action` to `chat`, and gives a command's reply.
    ///
    /// `out` must be committed even after a refusal, as time may have expired an approval.
    pub fn act(
        &mut self,
        chat: ChatId,
        action: Action,
        key: Option<IdempotencyKey>,
        env: Env<'_>,
        out: &mut Output,
    ) -> Result<Option<Text>, Error> {
        Rules::new(self, env, out).act(chat, action, key)
    }

    /// Takes what one of `chat`'s jobs brought back.
    pub fn handle(&mut self, chat: ChatId, input: Input, env: Env<'_>, out: &mut Output) {
        let Some(at) = self.find(chat) else { return };
        let mut rules = Rules::new(self, env, out);
        rules.wake(at);
        rules.take_input(at, input);
        rules.advance();
    }
}

impl Rules<'_> {
    fn act(
        mut self,
        chat: ChatId,
        action: Action,
        key: Option<IdempotencyKey>,
    ) -> Result<Option<Text>, Error> {
        self.drop_lost_switch();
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
                Err(ErrorKind::Invalid.because("Only its caller can send anything to a helper."))
            }
            Action::Send(draft) => self.send(draft, &mut switches),
            Action::AddContext(text) => self.add_context(text).map(|()| None),
            Action::DeclareTools(tools) => self.declare_tools(tools).map(|()| None),
        }?;
        match key {
            Some(key) if switches => {
                remember(&mut self.tree.switch_keys, (key, reply.clone()));
            }
            Some(key) => self.record_key(key, reply.clone()),
            None => {}
        }
        self.wake(ROOT);
        self.advance();
        Ok(reply)
    }

    fn take_input(&mut self, at: ChatIndex, input: Input) {
        match input {
            Input::Replied { attempt, setup, reply, answer } => {
                if self.end_request(at, attempt).is_some() {
                    self.configure(at, setup);
                    self.replied(at, reply, answer);
                }
            }
            Input::Summarised(attempt, summary, usage) => {
                if let Some(Purpose::Summary { entries }) = self.end_request(at, attempt) {
                    self.summarised(at, entries, summary, usage);
                }
            }
            Input::Retrying(attempt, failure, delay) => self.retrying(at, attempt, failure, delay),
            Input::ModelNotice(attempt, text) => {
                if self.tree[at].request(attempt).is_some() {
                    self.warn(at, NoticeCause::Model, &text);
                }
            }
            Input::Overflowed(attempt, failure) => self.overflowed(at, attempt, failure),
            Input::ModelFailed(attempt, failure) => {
                if let Some(purpose) = self.end_request(at, attempt) {
                    self.model_failed(at, &purpose, failure);
                }
            }
            Input::TimedOut(call) => self.timed_out(at, call),
            Input::Prechecked(call, found) => self.prechecked(at, call, found),
            Input::CallEnded(call, end) => self.call_ended(at, call, end),
            Input::Loaded(call, helper) => self.helper_loaded(at, call, helper),
            Input::MessageRead(attempt, text) => self.message_read(at, attempt, text),
            Input::Notified => {
                if std::mem::take(&mut self.tree.notifying) {
                    self.emit(at, Event::Notified);
                }
            }
            Input::Abandoned(reason) => self.abandon_helper(at, &reason),
            Input::Leaving => {
                for at in self.tree.indexes() {
                    if let ModelPhase::InFlight(.., partial) = &self.tree[at].model {
                        self.count_usage(at, partial.take_usage());
                    }
                }
            }
            Input::Tick => {
                self.expire_approvals();
                self.wake_all();
            }
        }
    }

    /// The first reply, if this key has been seen.
    fn repeated(&self, key: Option<IdempotencyKey>) -> Result<Option<Option<Text>>, Error> {
        let (Some(key), root) = (key, self.state(ROOT)) else { return Ok(None) };
        match root.keys.iter().chain(&self.tree.switch_keys).find(|(seen, _)| seen.key == key.key) {
            Some((seen, reply)) if *seen == key => Ok(Some(reply.clone())),
            Some(_) => Err(ErrorKind::KeyReused
                .because("This idempotency key was used with other content; take a new key.")),
            None => Ok(None),
        }
    }
}
