//! Stopping a chat's actor, after which its tree is unloaded, deleted, restarted or set aside.

use std::time::Duration;

use actix::{AsyncContext, Context, Handler, System};
use oda_chat::{ChatId, Error, ErrorKind, Text};
use oda_persistence::Epoch;
use tokio::sync::oneshot;

use super::loading::Found;
use super::{SetAside, Slot, Supervisor};
use crate::actors::messages::{ChatStatus, CloseReason, FromChat, Stopped, ToChat, messages};
use crate::protocol::{Envelope, Responder, Response, respond};
use crate::storage::encoding::tree_id;

/// A chat that was just answered is often used again at once, so it is not unloaded sooner. Under
/// load that use comes later, so the time that commits have to queue is added.
const LEAST_REST: Duration = Duration::from_millis(25);

/// The runtime is shutting down. The sender is told once every chat's actor has stopped.
pub(in crate::actors) struct Drain(pub(in crate::actors) oneshot::Sender<()>);

messages!(Drain);

impl Handler<FromChat> for Supervisor {
    type Result = ();

    fn handle(&mut self, FromChat(root, status): FromChat, ctx: &mut Context<Self>) {
        let slot =
            self.trees.get_mut(&root).expect("a tree keeps its slot until its actor has stopped");
        match (status, slot) {
            (ChatStatus::Resting { bytes }, Slot::Running(_)) => {
                self.resting.insert(root, bytes);
                self.unload_least_used();
            }
            (ChatStatus::Closing, Slot::Running(actor)) => {
                actor.do_send(ToChat::Stop);
                self.resting.remove(root);
                self.trees.insert(root, Slot::Busy(Vec::new()));
            }
            (ChatStatus::Stopped(mut stopped), Slot::Busy(waiting)) => {
                stopped.unanswered.append(waiting);
                self.trees.remove(&root);
                self.chat_stopped(root, *stopped, ctx);
            }
            (ChatStatus::Resting { .. } | ChatStatus::Closing | ChatStatus::Stopped(_), _) => {
                unreachable!("a chat rests and closes while it runs, and then stops")
            }
        }
    }
}

impl Supervisor {
    /// Unloads the trees that have rested too long, and the least recently used of too many.
    pub(super) fn unload_least_used(&mut self) {
        while let Some(root) = self.resting.pop_surplus(LEAST_REST + self.links.committer.backlog())
        {
            if let Some(Slot::Running(actor)) = self.trees.get(&root) {
                actor.do_send(ToChat::UnloadIfResting);
            }
        }
    }

    fn chat_stopped(&mut self, root: ChatId, stopped: Stopped, ctx: &Context<Self>) {
        let Stopped { reason, epoch, owner, unanswered } = stopped;
        self.actors -= 1;
        self.services.stats.lock().loaded_chats -= 1;
        tracing::debug!(chat = %root, "unloaded");
        let unanswered = match reason {
            CloseReason::Deleted(responder) => {
                self.delete(root, epoch, responder, unanswered, ctx);
                Vec::new()
            }
            CloseReason::Unloaded(kept) => {
                self.panics.remove(&root);
                match kept {
                    Some(kept) => drop(self.switches.insert(root, (epoch, kept))),
                    None => self.services.store.release(tree_id(root), epoch),
                }
                unanswered
            }
            CloseReason::OutOfStep => {
                self.services.store.release(tree_id(root), epoch);
                self.services.feeds.interrupt(Some(root));
                unanswered
            }
            CloseReason::Panicked(chat) => {
                self.restart(chat, epoch, owner, ctx);
                unanswered
            }
        };
        for envelope in unanswered {
            self.route(envelope, ctx);
        }
        self.stop_if_drained();
    }

    pub(super) fn delete(
        &mut self,
        root: ChatId,
        epoch: Epoch,
        responder: Responder,
        waiting: Vec<Envelope>,
        ctx: &Context<Self>,
    ) {
        self.panics.remove(&root);
        self.work_in_store(root, waiting, ctx, async move |services| {
            let deleted = services.store.delete(tree_id(root), epoch).await.map_err(Error::from);
            services.store.release(tree_id(root), epoch);
            services.feeds.interrupt(Some(root));
            respond(responder, deleted.clone().map(|()| Response::Done(None)));
            Found::Nothing(deleted.err().unwrap_or_else(Error::no_such_chat))
        });
    }

    pub(super) fn has_panicked_too_often(&self, chat: ChatId) -> bool {
        let panics = self.panics.get(&chat.root()).into_iter().flatten().filter(|&&id| id == chat);
        panics.count() > self.services.limits().restarts as usize
    }

    /// Loads a tree again after a panic that `chat` caused, unless its root has caused too many.
    fn restart(&mut self, chat: ChatId, epoch: Epoch, owner: Text, ctx: &Context<Self>) {
        let root = chat.root();
        self.panics.entry(root).or_default().push(chat);
        if self.has_panicked_too_often(root) {
            tracing::error!(%chat, "a chat is set aside");
            let message =
                format!("Chat {root} kept panicking and is set aside until the runtime restarts.");
            let error = ErrorKind::Damaged.because(message);
            self.trees.insert(root, Slot::SetAside(SetAside { epoch, owner: Some(owner), error }));
        } else {
            tracing::error!(%chat, "a chat panicked and restarts from its log");
            self.services.stats.lock().restarts += 1;
            self.services.store.release(tree_id(root), epoch);
            self.services.feeds.interrupt(Some(root));
            self.wake(root, ctx);
        }
    }

    fn stop_if_drained(&mut self) {
        if let Some(drained) = self.drained.take_if(|_| self.actors == 0) {
            let _ = drained.send(());
            System::current().stop();
        }
    }
}

impl Handler<Drain> for Supervisor {
    type Result = ();

    fn handle(&mut self, Drain(drained): Drain, ctx: &mut Context<Self>) {
        self.drained = Some(drained);
        self.tell_every_chat(|| ToChat::Drain);
        let grace = Duration::from_secs(self.services.limits().shutdown_seconds);
        ctx.run_later(grace, |supervisor, _| {
            supervisor.tell_every_chat(|| ToChat::Close(CloseReason::Unloaded(None)))
        });
        self.stop_if_drained();
    }
}
