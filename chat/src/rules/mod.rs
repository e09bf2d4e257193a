//! The step machine, a file for each subject.
//!
//! An action or input records what happened. [`Rules::advance`] then does whatever the states
//! allow, judging by the states alone. So recovery is the same code, run on freshly folded logs.

pub(crate) mod builtin;
mod calls;
mod clipping;
mod compaction;
mod entry;
mod helpers;
mod inbox;
mod permission;
mod plan_mode;
mod replies;
mod requests;
mod results;
mod settings;
mod step;

use crate::tree::{CallPhase, ChatIndex, ChatPhase, ROOT};
use crate::{
    CallId, Effect, Env, Error, ErrorKind, Event, IdempotencyKey, Job, Limits, NoticeCause, Output,
    Profile, Record, State, Text, Tree,
};

/// One run of the rules on a tree. Each rule takes the chat that it works on as `at`.
struct Rules<'a> {
    tree: &'a mut Tree,
    env: Env<'a>,
    out: &'a mut Output,
}

impl<'a> Rules<'a> {
    fn new(tree: &'a mut Tree, env: Env<'a>, out: &'a mut Output) -> Self {
        debug_assert!(tree.runnable.is_empty(), "the last run of the rules was finished");
        Self { tree, env, out }
    }

    /// Moves every runnable chat on until it waits for a job, a helper or a person.
    fn advance(&mut self) {
        while let Some(at) = self.tree.runnable.pop() {
            while self.advance_once(at) {}
        }
        self.tree.remove_ended_helpers();
        if self.tree.pending_mode().is_none() {
            for (key, reply) in std::mem::take(&mut self.tree.switch_keys) {
                self.record_key(key, reply);
            }
        }
        if !self.state(ROOT).outbox.is_empty() && !self.tree.notifying && !self.env.draining {
            self.tree.notifying = true;
            self.effect(ROOT, Effect::Start(Job::Notify));
        }
    }

    /// The step loop. Makes one move, and says whether another may follow.
    fn advance_once(&mut self, at: ChatIndex) -> bool {
        if at == ROOT {
            self.drop_lost_switch();
            self.return_unplanned();
        }
        match self.tree[at].phase() {
            ChatPhase::BetweenTurns => self.between_turns(at),
            ChatPhase::BetweenSteps => self.between_steps(at),
            ChatPhase::RunningCalls => {
                self.run_calls(at);
                self.state(at).step.is_none()
            }
            ChatPhase::AwaitingModel | ChatPhase::Ended => false,
        }
    }

    fn record_key(&mut self, key: IdempotencyKey, reply: Option<Text>) {
        self.emit(ROOT, Event::KeyUsed { key: key.key, action: key.action, reply });
    }

    /// The only way in which a rule changes what outlives the process.
    fn emit(&mut self, at: ChatIndex, event: Event) {
        let chat = &mut self.tree[at];
        debug_assert!(!chat.has_ended, "a helper's log ends with its report");
        let record = Record { seq: chat.state.seq + 1, at_ms: self.env.now_ms, event };
        chat.apply(&record);
        self.out.records.push((chat.state.id, record));
    }

    /// Tells the person, and not the model. What a helper meets is told in the chat's log too.
    fn warn(&mut self, at: ChatIndex, cause: NoticeCause, text: &str) {
        if self.state(at).warned.contains(&cause) {
            return;
        }
        self.emit(at, Event::Notice { text: text.into(), cause: Some(cause) });
        if at != ROOT {
            let text = format!("The helper {}: {text}", self.state(at).opening.agent);
            self.warn(ROOT, cause, &text);
        }
    }

    fn effect(&mut self, at: ChatIndex, effect: Effect) {
        self.out.effects.push((self.state(at).id, effect));
    }

    /// Has [`Rules::advance`] look at a chat, because something that it may wait for has changed.
    fn wake(&mut self, at: ChatIndex) {
        if !self.tree.runnable.contains(&at) {
            self.tree.runnable.push(at);
        }
    }

    fn wake_all(&mut self) {
        self.tree.indexes().for_each(|at| self.wake(at));
    }

    /// Whether a new job may start. If not, the tree is marked to resume after the restart.
    fn may_start(&mut self) -> bool {
        self.tree.held_back |= self.env.draining;
        !self.env.draining
    }

    fn state(&self, at: ChatIndex) -> &State {
        &self.tree[at].state
    }

    fn call_phase(&self, at: ChatIndex, call: CallId) -> &CallPhase {
        self.tree[at].call_phase(call)
    }

    fn limits(&self) -> &'a Limits {
        &self.env.roster.limits
    }

    fn profile(&self, at: ChatIndex) -> Result<&'a Profile, Error> {
        let opening = &self.state(at).opening;
        if opening.load_test && !self.env.roster.load_test {
            return Err(
                ErrorKind::Invalid.because("A load test made this chat, so it cannot go on.")
            );
        }
        self.env.roster.agent(&opening.agent)
    }
}
