//! How a chat's actor ends: it closes, commits what it had staged, and stops when its supervisor says.

use std::panic::{AssertUnwindSafe, catch_unwind};

use actix::{ActorContext, Context};
use oda_chat::ChatId;

use super::ChatActor;
use crate::actors::messages::{ChatStatus, CloseReason, Stopped};
use crate::protocol::{Envelope, Operation, OperationKind};

pub(super) enum Life {
    Open,
    /// It takes no input, and has told its supervisor so. Operations may still be on their way.
    Closing(Box<Stopped>),
    /// The supervisor sends nothing more. It stops when its last commit has ended.
    Stopping(Box<Stopped>),
    Stopped,
}

impl Life {
    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::Open)
    }
}

impl ChatActor {
    /// Handles one message for `chat`, then queues the next commit or stops. A panic restarts the
    /// tree from its logs, and is counted against `chat`.
    pub(super) fn guarded(
        &mut self,
        chat: ChatId,
        ctx: &mut Context<Self>,
        handle: impl FnOnce(&mut Self, &mut Context<Self>),
    ) {
        if let Some(append) = self.ticket.take_back() {
            self.ledger.take_back(append);
        }
        let handled = catch_unwind(AssertUnwindSafe(|| {
            handle(self, ctx);
            if self.life.is_open() {
                self.report_status(ctx);
            }
        }));
        if handled.is_err() {
            self.ledger.distrust_tree();
            self.close(CloseReason::Panicked(chat));
        }
        let may_linger = self.life.is_open() && self.ledger.may_linger();
        if let Some(append) = self.ledger.take_append() {
            self.links.committer.queue(&self.ticket, append, may_linger);
        }
        if matches!(self.life, Life::Stopping(_))
            && self.ledger.is_clean()
            && let Life::Stopping(stopped) = std::mem::replace(&mut self.life, Life::Stopped)
        {
            self.tell_supervisor(ChatStatus::Stopped(stopped));
            ctx.stop();
        }
    }

    /// Drops its jobs and helpers, and takes no more input. The first reason given holds.
    pub(super) fn close(&mut self, reason: CloseReason) {
        if !self.life.is_open() {
            return;
        }
        self.children.stop_all();
        self.count_as_running(false);
        // Those who wait for a pause go on waiting once the tree is loaded again.
        let wait =
            |waiter| Envelope(Operation::by_host(self.id, OperationKind::AwaitPause), waiter);
        let unanswered = self.pause_waiters.drain(..).map(wait).collect();
        let (epoch, owner) = (self.ledger.epoch(), self.ledger.tree.root().opening().owner.clone());
        self.life = Life::Closing(Box::new(Stopped { reason, epoch, owner, unanswered }));
        self.tell_supervisor(ChatStatus::Closing);
    }

    pub(super) fn allow_stop(&mut self) {
        self.life = match std::mem::replace(&mut self.life, Life::Stopped) {
            Life::Closing(stopped) => Life::Stopping(stopped),
            Life::Open | Life::Stopping(_) | Life::Stopped => {
                unreachable!("only a closing chat is told to stop")
            }
        };
    }
}
