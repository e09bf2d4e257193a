//! The supervisor: routes calls and decisions to chats, loads them, and restarts them.

mod chores;
mod creating;
mod leaving;
mod loading;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler};
use oda_chat::{ChatId, Text};
use oda_persistence::Epoch;
use rustc_hash::FxHashMap;

pub(super) use chores::Drain;
pub(super) use creating::Start;
pub(crate) use creating::{Create, Seed};
pub(super) use leaving::Closed;

use super::Ask;
use super::live::Live;
use super::shard::Shard;
use crate::Error;
use crate::call::{Op, respond};
use crate::shared::Shared;

const TICK: Duration = Duration::from_millis(100);

/// A tree that cannot run. Its claim is kept so that nothing resumes it; it can still be deleted.
struct SetAside {
    epoch: Epoch,
    owner: Option<Text>,
    error: Error,
}

enum Slot {
    Live(Rc<Live>),
    /// Being loaded or deleted, with the calls that came meanwhile.
    Busy(Vec<Ask>),
    SetAside(SetAside),
}

pub(super) struct Supervisor {
    shard: Rc<Shard>,
    trees: FxHashMap<ChatId, Slot>,
    /// Calls for trees that have closed but not yet left.
    behind_closing: FxHashMap<ChatId, Vec<Ask>>,
    /// By tree, the chats and helpers that have panicked since it was last at rest, once a panic.
    panics: FxHashMap<ChatId, Vec<ChatId>>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Supervisor {
    pub(super) fn new(shared: Arc<Shared>, shards: usize, ctx: &mut Context<Self>) -> Self {
        ctx.run_interval(TICK, |supervisor, _| supervisor.tick());
        ctx.run_interval(Duration::from_secs(1), |supervisor, _| supervisor.time_out_calls());
        let shard = Shard::start(shared, ctx.address(), shards);
        Self {
            shard,
            trees: FxHashMap::default(),
            behind_closing: FxHashMap::default(),
            panics: FxHashMap::default(),
        }
    }

    fn route(&mut self, Ask(call, responder): Ask) {
        let root = call.chat.root();
        if self.shard.shared.is_draining() {
            return respond(responder, Err(Error::shutting_down()));
        }
        self.check_lease();
        match self.trees.get_mut(&root) {
            Some(Slot::Live(live)) if live.is_closed() => {
                self.behind_closing.entry(root).or_default().push(Ask(call, responder));
            }
            Some(Slot::Live(live)) if !call.may_reach(&live.owner) => {
                respond(responder, Err(call.not_found()))
            }
            Some(Slot::Live(live)) => match call.op {
                Op::Delete { idle_before_ms } => Self::delete_live(live, idle_before_ms, responder),
                _ => live.post(call.chat, Ask(call, responder)),
            },
            Some(Slot::Busy(waiting)) => waiting.push(Ask(call, responder)),
            Some(Slot::SetAside(aside)) => {
                match (call.user.is_none() || call.user == aside.owner, &call.op) {
                    (false, _) => respond(responder, Err(call.not_found())),
                    (true, Op::Delete { idle_before_ms: None }) => {
                        let epoch = aside.epoch;
                        self.delete(root, epoch, responder, Vec::new());
                    }
                    (true, _) => respond(responder, Err(aside.error.clone())),
                }
            }
            None => self.load(root, Ask(call, responder)),
        }
    }

    fn lives(&self) -> impl Iterator<Item = &Rc<Live>> {
        self.trees
            .values()
            .filter_map(|slot| if let Slot::Live(live) = slot { Some(live) } else { None })
    }
}

impl Handler<Ask> for Supervisor {
    type Result = ();

    fn handle(&mut self, ask: Ask, _: &mut Context<Self>) {
        self.route(ask);
    }
}
