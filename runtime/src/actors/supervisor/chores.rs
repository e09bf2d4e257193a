//! What a supervisor does by the clock, and at shutdown.

use std::time::{Duration, Instant};

use actix::{AsyncContext, Context, Handler, System};
use oda_chat::Input;
use tokio::sync::oneshot;

use super::{Slot, Supervisor};
use crate::actors::chat::Wind;
use crate::actors::live::Fate;
use crate::actors::messages;
use crate::jobs::{self, Done};
use crate::shared::now_ms;
use crate::stored::tree_id;

pub(in crate::actors) struct Drain(pub(in crate::actors) oneshot::Sender<()>);

messages!(Drain);

impl Supervisor {
    /// Drops every tree once the lease that they were claimed under has ended.
    pub(super) fn check_lease(&mut self) {
        let lease = self.shard.shared.lease();
        if self.shard.lease.replace(lease) != lease {
            self.lives().for_each(|live| live.close(Fate::Failed));
            self.trees.retain(|&root, slot| {
                let Slot::SetAside(aside) = slot else { return true };
                self.shard.shared.store.release(tree_id(root), aside.epoch);
                false
            });
        }
    }

    pub(super) fn tick(&mut self) {
        self.check_lease();
        for root in self.shard.past_deadline(now_ms()) {
            if let Some(Slot::Live(live)) = self.trees.get(&root) {
                live.input(root, Input::Tick);
            }
        }
        self.shard.evict();
    }

    pub(super) fn time_out_calls(&self) {
        let (now, seconds) = (Instant::now(), self.shard.shared.limits().tool_call_seconds);
        let calls = self.shard.calls.borrow();
        for (&(chat, job), _) in
            calls.iter().filter(|(_, since)| (now - **since).as_secs() >= seconds)
        {
            if let (Some(Slot::Live(live)), Some(input)) =
                (self.trees.get(&chat.root()), jobs::timed_out(job))
            {
                live.tell(chat, Done { job, input, setup: None });
            }
        }
    }
}

impl Handler<Drain> for Supervisor {
    type Result = ();

    fn handle(&mut self, Drain(done): Drain, ctx: &mut Context<Self>) {
        const POLL: Duration = Duration::from_millis(2);
        self.lives().for_each(|live| live.each_actor(|actor| actor.do_send(Wind)));
        let give_up =
            Instant::now() + Duration::from_secs(self.shard.shared.limits().shutdown_seconds);
        let mut done = Some(done);
        ctx.run_interval(POLL, move |supervisor, _| {
            // Other nodes need not wait for the slowest tool of all.
            if supervisor.shard.shared.cluster.is_some() {
                let done =
                    supervisor.lives().filter(|live| !live.cell.borrow().ledger.tree.runs_a_tool());
                done.for_each(|live| live.close(Fate::Unloaded));
            }
            let tools_ended =
                supervisor.shard.calls.borrow().is_empty() || Instant::now() >= give_up;
            let committed = || supervisor.lives().all(|live| live.cell.borrow().ledger.is_clean());
            if tools_ended && committed() {
                supervisor.lives().for_each(|live| live.close(Fate::Unloaded));
                done.take().map(|done| done.send(()));
                System::current().stop();
            }
        });
    }
}
