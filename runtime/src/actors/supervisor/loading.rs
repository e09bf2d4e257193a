//! Bringing a stored tree into memory, while calls for it wait.

use std::rc::Rc;
use std::sync::Arc;

use actix::{Context, Handler};
use oda_chat::{ChatId, Input};
use oda_persistence::{Backend, Claim, NodeId};

use super::{SetAside, Slot, Supervisor};
use crate::actors::live::Live;
use crate::actors::{Ask, messages};
use crate::call::{Answer, Response, respond};
use crate::ledger::Ledger;
use crate::shared::Shared;
use crate::stored::tree_id;
use crate::{Error, ErrorKind, jobs, recovery};

/// Work on a tree that was not loaded has ended. It began under this lease.
struct Settled(ChatId, Option<NodeId>, Found);

pub(super) enum Found {
    Loaded(Box<Ledger<Response>>),
    SetAside(SetAside),
    /// Another node holds it.
    Elsewhere(NodeId),
    /// Nothing is held. The calls that waited get this error.
    Nothing(Error),
}

messages!(Settled);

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
            let owner = store.tree(tree_id(root)).await.ok().flatten().map(|tree| tree.owner);
            Found::SetAside(SetAside { epoch, owner, error })
        }
        Err(error) => {
            store.release(tree_id(root), epoch);
            Found::Nothing(error)
        }
    }
}

impl Supervisor {
    pub(super) fn load(&mut self, root: ChatId, first: Ask) {
        self.work_on(root, vec![first], async move |shared| {
            // Boxed, so that only a load that has begun takes the memory of one.
            Box::pin(claim_and_fold(&*shared.store, root)).await
        });
    }

    /// Does `work` on a tree off this thread, while calls for it wait.
    pub(super) fn work_on<F>(
        &mut self,
        root: ChatId,
        waiting: Vec<Ask>,
        work: impl FnOnce(Arc<Shared>) -> F,
    ) where
        F: Future<Output = Found> + Send + 'static,
    {
        self.trees.insert(root, Slot::Busy(waiting));
        let (work, supervisor) = (work(self.shard.shared.clone()), self.shard.supervisor.clone());
        let lease = self.shard.lease.get();
        self.shard
            .shared
            .io
            .spawn(async move { supervisor.do_send(Settled(root, lease, work.await)) });
    }

    pub(super) fn adopt(&mut self, ledger: Ledger<Response>) -> Rc<Live> {
        let live = Live::new(self.shard.clone(), ledger);
        self.trees.insert(live.root, Slot::Live(live.clone()));
        self.shard.shared.stats.lock().loaded_chats += 1;
        live
    }

    /// Takes up a loaded tree's unfinished work, without the helpers that keep panicking.
    fn resume(&self, live: &Rc<Live>) {
        let panicked = self.panics.get(&live.root).into_iter().flatten();
        for &helper in panicked.filter(|&&chat| self.has_panicked_too_often(chat)) {
            live.run(live.root, None, |tree, env, out| {
                tree.handle(
                    helper,
                    Input::Abandoned("It kept panicking (restarts).".into()),
                    env,
                    out,
                );
                Ok(Answer::Done(None))
            });
        }
        live.input(live.root, Input::Tick);
    }
}

impl Handler<Settled> for Supervisor {
    type Result = ();

    fn handle(&mut self, Settled(root, lease, found): Settled, _: &mut Context<Self>) {
        let Some(Slot::Busy(waiting)) = self.trees.remove(&root) else { return };
        self.check_lease();
        let live = match found {
            Found::Loaded(ledger) if lease != self.shard.lease.get() => {
                self.shard.shared.store.release(tree_id(root), ledger.epoch());
                None
            }
            Found::Elsewhere(node) => {
                let refer = |Ask(_, responder)| respond(responder, Ok(Answer::Elsewhere(node.0)));
                return waiting.into_iter().for_each(refer);
            }
            Found::Loaded(ledger) => Some(self.adopt(*ledger)),
            Found::SetAside(aside) => {
                self.trees.insert(root, Slot::SetAside(aside));
                None
            }
            Found::Nothing(error) => {
                for Ask(call, responder) in waiting {
                    let error = if error.kind() == ErrorKind::NotFound {
                        call.not_found()
                    } else {
                        error.clone()
                    };
                    respond(responder, Err(error));
                }
                return;
            }
        };
        if let Some(live) = live {
            self.resume(&live);
        }
        waiting.into_iter().for_each(|ask| self.route(ask));
    }
}
