//! The messages that a chat's actor takes.

use actix::{Context, Handler};
use oda_chat::{Action, Env, Error, ErrorKind, Input, Status};
use oda_persistence::StoreError;
use tracing::debug;

use super::closing::Life;
use super::{ChatActor, RUNNING_BYTES_STEP};

use crate::actors::messages::{
    CheckTimeouts, CloseReason, Committed, HelperDied, KeptSwitch, ToChat,
};
use crate::jobs::JobReport;
use crate::protocol::{Envelope, Operation, OperationKind, Responder, Response, respond};

impl Handler<Envelope> for ChatActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope, ctx: &mut Context<Self>) {
        match &mut self.life {
            Life::Open => {}
            Life::Closing(stopped) => return stopped.unanswered.push(envelope),
            Life::Stopping(_) | Life::Stopped => unreachable!("no operation follows `Stop`"),
        }
        let (Envelope(operation, responder), tree) = (envelope, &self.ledger.tree);
        let chat = if tree.state(operation.chat).is_some() { operation.chat } else { self.id };
        let mut responder = Some(responder);
        self.has_reported_rest &= matches!(operation.kind, OperationKind::Peek);
        self.guarded(chat, ctx, |actor, ctx| actor.perform(operation, &mut responder, ctx));
        if let Some(unanswered) = responder {
            let restarting = "The chat is restarting after an internal error; try again.";
            respond(unanswered, Err(ErrorKind::Unavailable.because(restarting)));
        }
    }
}

impl ChatActor {
    /// Takes `responder` only when nothing is left that could panic.
    fn perform(
        &mut self,
        operation: Operation,
        responder: &mut Option<Responder>,
        ctx: &mut Context<Self>,
    ) {
        let (links, tree) = (self.links.clone(), &self.ledger.tree);
        let services = &links.shard.services;
        let mut take_responder = || responder.take().expect("an operation is answered once");
        if let Err(refusal) = operation.authorize(&tree.root().opening().owner) {
            return respond(take_responder(), Err(refusal));
        }
        let response = match operation.kind {
            OperationKind::Act(action, key) => {
                let (user, limits) = (operation.user.as_deref(), services.limits());
                // A short message may be the one that ends a turn, so a running chat always takes it.
                if action.bytes() > RUNNING_BYTES_STEP
                    && tree.is_working()
                    && let Some(reason) = services.admission.over_memory(user, limits)
                {
                    return respond(take_responder(), Err(ErrorKind::TooMany.because(reason)));
                }
                let may_start_a_turn = matches!(action, Action::Send(_)) && !tree.is_working();
                let at_capacity = may_start_a_turn
                    .then(|| services.admission.at_capacity(user, limits))
                    .flatten();
                self.run_rules(ctx, |tree, env, out| {
                    let env = Env { at_capacity: at_capacity.as_deref(), ..env };
                    tree.act(operation.chat, action, key, env, out).map(Response::Done)
                })
            }
            OperationKind::View => Ok(Response::View(Box::new(tree.view(&services.roster)))),
            OperationKind::Peek => Ok(Response::Peeked(tree.root().seq(), tree.standing())),
            OperationKind::Load => Ok(Response::Done(None)),
            OperationKind::AwaitPause => {
                self.pause_waiters.retain(|waiter| !waiter.is_closed());
                return self.pause_waiters.push(take_responder());
            }
            OperationKind::Delete { idle_before_ms: Some(ms) }
                if !self.is_idle_since_before(ms) =>
            {
                Ok(Response::Done(None))
            }
            OperationKind::Delete { .. } => {
                self.take_input(self.id, Input::Leaving, ctx);
                return self.close(CloseReason::Deleted(take_responder()));
            }
        };
        self.respond_after_commit(take_responder(), response, ctx);
    }

    fn is_idle_since_before(&self, before_ms: u64) -> bool {
        let (root, summary) = (self.ledger.tree.root(), self.ledger.tree.summary());
        self.is_resting()
            && root.running_helpers().next().is_none()
            && summary.status == Status::Idle
            && summary.updated_at_ms < before_ms
    }

    /// Memory may now be ahead of the store, so nothing that waited for the commit happens.
    fn commit_failed(&mut self, error: &Error) {
        for responder in self.ledger.failed().chain(self.pause_waiters.drain(..)) {
            respond(responder, Err(error.clone()));
        }
        self.close(CloseReason::OutOfStep);
    }
}

/// From its own jobs, and from its helpers' actors, which have checked theirs.
impl Handler<JobReport> for ChatActor {
    type Result = ();

    fn handle(&mut self, report: JobReport, ctx: &mut Context<Self>) {
        if report.chat != self.id || self.children.jobs.accept(&report) {
            self.guarded(report.chat, ctx, |actor, ctx| {
                actor.take_input(report.chat, report.input, ctx)
            });
        }
    }
}

impl Handler<CheckTimeouts> for ChatActor {
    type Result = ();

    fn handle(&mut self, _: CheckTimeouts, ctx: &mut Context<Self>) {
        self.children.jobs.check_timeouts(ctx);
    }
}

impl Handler<HelperDied> for ChatActor {
    type Result = ();

    fn handle(&mut self, HelperDied(helper): HelperDied, ctx: &mut Context<Self>) {
        self.guarded(helper, ctx, |actor, _| actor.close(CloseReason::Panicked(helper)));
    }
}

impl Handler<Committed> for ChatActor {
    type Result = ();

    fn handle(&mut self, Committed(result): Committed, ctx: &mut Context<Self>) {
        self.guarded(self.id, ctx, |actor, ctx| match result {
            Ok(()) => {
                let durable = actor.ledger.committed();
                debug!(chat = %actor.id, released = durable.len(), "committed");
                actor.release(durable, ctx);
            }
            Err(error) => {
                if error != StoreError::KeyTaken {
                    tracing::error!(chat = %actor.id, %error, "a commit failed");
                }
                actor.commit_failed(&error.into());
            }
        });
    }
}

impl Handler<ToChat> for ChatActor {
    type Result = ();

    fn handle(&mut self, message: ToChat, ctx: &mut Context<Self>) {
        self.guarded(self.id, ctx, |actor, ctx| match message {
            ToChat::UnloadIfResting if actor.is_resting() => {
                let (tree, deadline_ms) =
                    (&actor.ledger.tree, actor.ledger.tree.next_deadline_ms());
                let kept = tree.pending_switch().map(|switch| KeptSwitch { switch, deadline_ms });
                actor.close(CloseReason::Unloaded(kept));
            }
            // `guarded` closes a draining chat that runs no tool.
            ToChat::UnloadIfResting | ToChat::Drain => {}
            ToChat::Close(reason) => {
                if matches!(reason, CloseReason::Unloaded(_)) {
                    actor.take_input(actor.id, Input::Leaving, ctx);
                }
                actor.close(reason);
            }
            ToChat::Stop => actor.allow_stop(),
        });
    }
}
