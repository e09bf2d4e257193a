//! What becomes of a tree that leaves memory: it is unloaded, deleted, restarted or set aside.

use actix::{Context, Handler};
use oda_chat::{ChatId, Status, Text};
use oda_persistence::Epoch;
use tokio::sync::oneshot;

use super::loading::Found;
use super::{SetAside, Slot, Supervisor};
use crate::actors::live::{Fate, Live};
use crate::actors::{Ask, messages};
use crate::call::{Answer, Call, Op, Responder, respond};
use crate::stored::tree_id;
use crate::{Error, ErrorKind};

/// A tree has stopped, and nothing of it is in flight.
pub(in crate::actors) struct Closed {
    pub(in crate::actors) root: ChatId,
    pub(in crate::actors) epoch: Epoch,
    pub(in crate::actors) fate: Fate,
}

messages!(Closed);

impl Supervisor {
    pub(super) fn delete_live(live: &Live, idle_before_ms: Option<u64>, responder: Responder) {
        let in_use = idle_before_ms.is_some_and(|before_ms| {
            let summary = live.cell.borrow().ledger.tree.root().summary();
            let has_helpers =
                live.cell.borrow().ledger.tree.root().running_helpers().next().is_some();
            !live.is_quiet()
                || has_helpers
                || summary.status != Status::Idle
                || summary.updated_at_ms >= before_ms
        });
        if in_use {
            respond(responder, Ok(Answer::Done(None)))
        } else {
            live.close(Fate::Deleted(responder))
        }
    }

    pub(super) fn delete(
        &mut self,
        root: ChatId,
        epoch: Epoch,
        responder: Responder,
        waiting: Vec<Ask>,
    ) {
        self.panics.remove(&root);
        self.work_on(root, waiting, async move |shared| {
            let deleted = shared.store.delete(tree_id(root), epoch).await.map_err(Error::from);
            shared.store.release(tree_id(root), epoch);
            shared.feeds.interrupt(Some(root));
            respond(responder, deleted.clone().map(|()| Answer::Done(None)));
            Found::Nothing(deleted.err().unwrap_or_else(Error::no_such_chat))
        });
    }

    pub(super) fn has_panicked_too_often(&self, chat: ChatId) -> bool {
        let panics = self.panics.get(&chat.root()).into_iter().flatten().filter(|&&id| id == chat);
        panics.count() > self.shard.shared.limits().restarts as usize
    }

    fn restart(&mut self, chat: ChatId, epoch: Epoch, owner: Option<Text>) {
        let root = chat.root();
        self.panics.entry(root).or_default().push(chat);
        if self.has_panicked_too_often(root) {
            let message =
                format!("Chat {root} kept panicking and is set aside until the runtime restarts.");
            tracing::error!(%chat, "a chat is set aside");
            self.trees.insert(
                root,
                Slot::SetAside(SetAside {
                    epoch,
                    owner,
                    error: ErrorKind::Damaged.because(message),
                }),
            );
        } else {
            tracing::error!(%chat, "a chat panicked and restarts from its log");
            self.shard.shared.stats.lock().restarts += 1;
            self.shard.shared.store.release(tree_id(root), epoch);
            self.route(Ask(Call { chat: root, user: None, op: Op::Wake }, oneshot::channel().0));
        }
    }
}

impl Handler<Closed> for Supervisor {
    type Result = ();

    fn handle(&mut self, Closed { root, epoch, fate }: Closed, _: &mut Context<Self>) {
        let Some(Slot::Live(live)) = self.trees.remove(&root) else { return };
        let shared = &live.shard.shared;
        shared.stats.lock().loaded_chats -= 1;
        let waiting = self.behind_closing.remove(&root).unwrap_or_default();
        match fate {
            Fate::Deleted(responder) => return self.delete(root, epoch, responder, waiting),
            Fate::Unloaded => {
                self.panics.remove(&root);
                shared.store.release(tree_id(root), epoch);
            }
            Fate::Failed => {
                shared.store.release(tree_id(root), epoch);
                shared.feeds.interrupt(Some(root));
            }
            Fate::Panicked(chat) => self.restart(chat, epoch, Some(live.owner.clone())),
        }
        waiting.into_iter().for_each(|ask| self.route(ask));
    }
}
