//! The supervisor: it routes operations to the actors of chats, loads and unloads those, and restarts
//! them. It holds their addresses, and none of their state.

mod loading;
mod resting;
mod stopping;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler};
use oda_chat::{ChatId, Error, Right, Text, authorize};
use oda_persistence::{Epoch, NodeId};
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

pub(super) use loading::Adopt;
pub(super) use stopping::Drain;

use self::resting::Resting;
use super::chat::{ChatActor, Links};
use super::committer::Committer;
use super::messages::{CloseReason, KeptSwitch, ToChat};
use super::shard::Shard;
use crate::jobs::JobRunner;
use crate::protocol::{Envelope, Operation, OperationKind, Response, respond};
use crate::services::Services;
use crate::storage::encoding::tree_id;

const TICK: Duration = Duration::from_millis(100);

/// What the supervisor knows of a tree. One that it does not know is in the store.
enum Slot {
    Running(Addr<ChatActor>),
    /// Being loaded, stopped or deleted, with the operations that came meanwhile.
    Busy(Vec<Envelope>),
    SetAside(SetAside),
}

/// A tree that cannot run. Its claim is kept so that nothing resumes it; it can still be deleted.
struct SetAside {
    epoch: Epoch,
    /// None if that cannot be read either.
    owner: Option<Text>,
    error: Error,
}

pub(super) struct Supervisor {
    services: Arc<Services>,
    links: Rc<Links>,
    trees: FxHashMap<ChatId, Slot>,
    /// The lease under which every tree in `trees` was claimed.
    lease: Option<NodeId>,
    resting: Resting,
    /// The unloaded trees in which a switch waits, each with its claim.
    switches: FxHashMap<ChatId, (Epoch, KeptSwitch)>,
    /// By tree, who caused each panic since it was last unloaded.
    panics: FxHashMap<ChatId, Vec<ChatId>>,
    /// The chats' actors that have started and not yet stopped.
    actors: usize,
    /// Who waits for the shutdown to end.
    drained: Option<oneshot::Sender<()>>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(TICK, |supervisor, ctx| {
            supervisor.check_lease();
            supervisor.unload_least_used();
            supervisor.load_expired(ctx);
            supervisor.links.shard.tick();
        });
    }
}

impl Supervisor {
    /// Starts one of `threads` supervisors, on this thread.
    pub(super) fn start(
        services: Arc<Services>,
        runner: Arc<dyn JobRunner>,
        threads: usize,
    ) -> Addr<Self> {
        Self::create(|ctx| Self {
            links: Rc::new(Links {
                shard: Shard::start(services.clone(), runner),
                committer: Committer::start(services.clone()),
                supervisor: ctx.address().recipient(),
            }),
            trees: FxHashMap::default(),
            lease: services.lease(),
            resting: Resting::new(services.limits(), threads),
            switches: FxHashMap::default(),
            panics: FxHashMap::default(),
            actors: 0,
            drained: None,
            services,
        })
    }

    fn route(&mut self, Envelope(operation, responder): Envelope, ctx: &Context<Self>) {
        if self.services.is_draining() {
            return respond(responder, Err(Error::shutting_down()));
        }
        self.check_lease();
        let root = operation.chat.root();
        let is_peek = matches!(operation.kind, OperationKind::Peek);
        match self.trees.get_mut(&root) {
            Some(Slot::Running(actor)) => {
                if !is_peek {
                    self.resting.remove(root);
                }
                actor.do_send(Envelope(operation, responder));
            }
            _ if is_peek => respond(responder, Ok(Response::Done(None))),
            Some(Slot::Busy(waiting)) => waiting.push(Envelope(operation, responder)),
            Some(Slot::SetAside(SetAside { epoch, owner, error })) => {
                let user = operation.user.as_deref();
                let allowed = owner
                    .as_ref()
                    .map_or(user.is_none(), |owner| authorize(user, owner, Right::Use).is_ok());
                match operation.kind {
                    _ if !allowed && owner.is_none() => respond(responder, Err(error.clone())),
                    _ if !allowed => respond(responder, Err(operation.not_found())),
                    OperationKind::Delete { idle_before_ms: None } => {
                        let epoch = *epoch;
                        self.delete(root, epoch, responder, Vec::new(), ctx);
                    }
                    _ => respond(responder, Err(error.clone())),
                }
            }
            None => self.load(root, Envelope(operation, responder), ctx),
        }
    }

    /// Loads a tree so that it resumes, with nobody waiting for the response.
    fn wake(&mut self, root: ChatId, ctx: &Context<Self>) {
        let load = Operation::by_host(root, OperationKind::Load);
        self.route(Envelope(load, oneshot::channel().0), ctx);
    }

    /// Loads the trees with a kept switch in which an approval has expired.
    fn load_expired(&mut self, ctx: &Context<Self>) {
        let has_expired = |(root, (_, kept)): (&ChatId, &(_, KeptSwitch))| {
            (kept.deadline_ms? <= self.services.clock.now_ms()).then_some(*root)
        };
        for root in self.switches.iter().filter_map(has_expired).collect::<Vec<_>>() {
            self.wake(root, ctx);
        }
    }

    fn tell_every_chat(&self, message: impl Fn() -> ToChat) {
        for slot in self.trees.values() {
            if let Slot::Running(actor) = slot {
                actor.do_send(message());
            }
        }
    }

    /// Drops every tree once the lease that they were claimed under has ended.
    fn check_lease(&mut self) {
        let lease = self.services.lease();
        if std::mem::replace(&mut self.lease, lease) != lease {
            self.tell_every_chat(|| ToChat::Close(CloseReason::OutOfStep));
            for (root, (epoch, _)) in self.switches.drain() {
                self.services.store.release(tree_id(root), epoch);
            }
            self.trees.retain(|&root, slot| {
                let Slot::SetAside(aside) = slot else { return true };
                self.services.store.release(tree_id(root), aside.epoch);
                false
            });
        }
    }
}

impl Handler<Envelope> for Supervisor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope, ctx: &mut Context<Self>) {
        self.route(envelope, ctx);
    }
}
