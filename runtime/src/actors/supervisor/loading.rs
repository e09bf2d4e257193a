//! Starting a chat's actor, for a new tree or for one that is read from the store.

use std::sync::Arc;

use actix::{AsyncContext, Context, Handler};
use oda_chat::{ChatId, Error, ErrorKind};
use oda_persistence::{Backend, Claim, NodeId};

use super::{SetAside, Slot, Supervisor};
use crate::actors::chat::ChatActor;
use crate::actors::messages::messages;
use crate::jobs;
use crate::protocol::{Envelope, Operation, OperationKind, Response, respond};
use crate::services::Services;
use crate::storage::encoding::tree_id;
use crate::storage::{Ledger, recovery};

/// A tree that is not stored yet, and the operation whose response will say that it is.
pub(in crate::actors) struct Adopt(
    pub(in crate::actors) Box<Ledger>,
    pub(in crate::actors) Envelope,
);

/// Loading or deleting a tree has ended. It began under this lease.
struct StoreWorkEnded(ChatId, Option<NodeId>, Found);

messages!(Adopt, StoreWorkEnded);

pub(super) enum Found {
    Loaded(Box<Ledger>),
    SetAside(SetAside),
    /// Another node holds it.
    Elsewhere(NodeId),
    /// Nothing is held. The operations that waited get this error.
    Nothing(Error),
}

async fn claim_and_fold(store: &dyn Backend, root: ChatId) -> Found {
    let epoch = match store.claim(tree_id(root)).await {
        Ok(Claim::Held(epoch)) => epoch,
        Ok(Claim::Elsewhere(node)) => return Found::Elsewhere(node),
        Ok(Claim::Missing) => return Found::Nothing(Error::no_such_chat()),
        Err(error) => return Found::Nothing(error.into()),
    };
    // Its work would resume, and be paid for, with no way to store the result.
    if let Err(error) = store.health() {
        store.release(tree_id(root), epoch);
        return Found::Nothing(error.into());
    }
    let loaded = jobs::guarded(recovery::load(store, root, epoch)).await;
    let panicked =
        |_| Err(ErrorKind::Damaged.because(format!("The log of chat {root} cannot be folded.")));
    match loaded.unwrap_or_else(panicked) {
        Ok(ledger) => Found::Loaded(Box::new(ledger)),
        Err(error) if error.kind() == ErrorKind::Damaged => {
            tracing::error!(chat = %root, %error, "a chat is set aside");
            let owner = match recovery::owner(store, root).await {
                Ok(owner) => owner,
                Err(_) => store.indexed_owner(tree_id(root)).await.ok().flatten(),
            };
            Found::SetAside(SetAside { epoch, owner, error })
        }
        Err(error) => {
            store.release(tree_id(root), epoch);
            Found::Nothing(error)
        }
    }
}

/// Deletes a tree without loading it, which a store that refuses writes does not allow.
async fn delete_unloaded(store: &dyn Backend, operation: &Operation) -> Result<(), Error> {
    let owner = recovery::owner(store, operation.chat).await?;
    operation.authorize(&owner.ok_or_else(|| operation.not_found())?)?;
    recovery::delete(store, operation.chat).await
}

impl Supervisor {
    pub(super) fn load(&mut self, root: ChatId, first: Envelope, ctx: &Context<Self>) {
        if let OperationKind::Delete { idle_before_ms: None } = first.0.kind
            && let Err(failure) = self.services.store.health()
        {
            let Envelope(operation, responder) = first;
            return self.work_in_store(root, Vec::new(), ctx, async move |services| {
                let deleted = delete_unloaded(&*services.store, &operation).await;
                let found = if deleted.is_ok() { Error::no_such_chat() } else { failure.into() };
                services.feeds.interrupt(Some(root));
                respond(responder, deleted.map(|()| Response::Done(None)));
                Found::Nothing(found)
            });
        }
        let user = first.0.user.clone();
        self.work_in_store(root, vec![first], ctx, async move |services| {
            // Boxed, so that only a load that has begun takes the memory of one.
            let load = async { Box::pin(claim_and_fold(&*services.store, root)).await };
            services.reads.run(user.as_ref(), load).await
        });
    }

    /// Does `work` on a tree off this thread, while operations on it wait.
    pub(super) fn work_in_store<F>(
        &mut self,
        root: ChatId,
        waiting: Vec<Envelope>,
        ctx: &Context<Self>,
        work: impl FnOnce(Arc<Services>) -> F,
    ) where
        F: Future<Output = Found> + Send + 'static,
    {
        self.trees.insert(root, Slot::Busy(waiting));
        let (work, supervisor, lease) = (work(self.services.clone()), ctx.address(), self.lease);
        self.services
            .io
            .spawn(async move { supervisor.do_send(StoreWorkEnded(root, lease, work.await)) });
    }

    fn start_actor(&mut self, mut ledger: Ledger) {
        let root = ledger.tree.root().id();
        if let Some((_, kept)) = self.switches.remove(&root) {
            ledger.tree.restore_switch(kept.switch);
        }
        let mut abandoned = self.panics.get(&root).cloned().unwrap_or_default();
        abandoned.retain(|&chat| self.has_panicked_too_often(chat));
        tracing::debug!(chat = %root, seq = ledger.tree.root().seq(), "loaded");
        let actor = ChatActor::start(ledger, self.lease, abandoned, self.links.clone());
        let earlier = self.trees.insert(root, Slot::Running(actor));
        debug_assert!(earlier.is_none(), "a tree has one actor");
        self.actors += 1;
        self.services.stats.lock().loaded_chats += 1;
    }
}

impl Handler<Adopt> for Supervisor {
    type Result = ();

    fn handle(
        &mut self,
        Adopt(ledger, Envelope(operation, responder)): Adopt,
        ctx: &mut Context<Self>,
    ) {
        if self.services.is_draining() {
            return respond(responder, Err(Error::shutting_down()));
        }
        self.check_lease();
        self.start_actor(*ledger);
        self.route(Envelope(operation, responder), ctx);
    }
}

impl Handler<StoreWorkEnded> for Supervisor {
    type Result = ();

    fn handle(
        &mut self,
        StoreWorkEnded(root, lease, found): StoreWorkEnded,
        ctx: &mut Context<Self>,
    ) {
        let Some(Slot::Busy(waiting)) = self.trees.remove(&root) else {
            unreachable!("a tree is busy until its work in the store has ended")
        };
        self.check_lease();
        if matches!(found, Found::SetAside(_) | Found::Elsewhere(_)) {
            self.switches.remove(&root);
        }
        match found {
            Found::Loaded(ledger) if lease != self.lease || self.services.is_draining() => {
                self.services.store.release(tree_id(root), ledger.epoch());
            }
            Found::Loaded(ledger) => self.start_actor(*ledger),
            Found::SetAside(aside) => drop(self.trees.insert(root, Slot::SetAside(aside))),
            Found::Elsewhere(node) => {
                for Envelope(_, responder) in waiting {
                    respond(responder, Ok(Response::Elsewhere(node.0)));
                }
                return;
            }
            Found::Nothing(error) => {
                for Envelope(operation, responder) in waiting {
                    let is_missing = error.kind() == ErrorKind::NotFound;
                    respond(
                        responder,
                        Err(if is_missing { operation.not_found() } else { error.clone() }),
                    );
                }
                return;
            }
        }
        for envelope in waiting {
            self.route(envelope, ctx);
        }
    }
}
