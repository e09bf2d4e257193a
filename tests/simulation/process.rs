//! One life of the runtime: the real handles and actors, on one thread whose timers stand still.
//! They run only while the world yields to them.

use std::cell::Cell;
use std::sync::{Arc, Once};
use std::time::Duration;

use fastrand::Rng;
use oda::{Builder, NewChat, Runtime, Update};
use oda_chat::*;
use oda_persistence::RedbStore;
use tokio::task::{JoinHandle, spawn_local, yield_now};

use crate::jobs::Jobs;
use crate::outside::Outside;
use crate::seen::{Order, Seen, Wish};
use crate::slow_store::SlowStore;

thread_local! {
    /// Whether anything on this thread has panicked. The actors would catch it and go on.
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `life` in an actix system of its own, and then drops every actor and task as a crash would.
pub(crate) fn run_and_kill<T>(life: impl Future<Output = T>) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            print(panic);
        }));
    });
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    let tokio = tokio.enable_time().start_paused(true).build().unwrap();
    // An actor that is dropped handles its last mail, which may set timers.
    let handle = tokio.handle().clone();
    let _context = handle.enter();
    let ended = actix::System::with_tokio_rt(|| tokio).block_on(life);
    assert!(!HAS_PANICKED.take(), "the runtime panicked");
    ended
}

pub(crate) struct Process {
    runtime: Runtime,
    store: Arc<SlowStore>,
    jobs: Arc<Jobs>,
    outside: Outside,
    /// The calls to the runtime that have yet to return.
    calls: Vec<JoinHandle<()>>,
}

impl Process {
    pub(crate) async fn start(builder: Builder, store: RedbStore, outside: Outside) -> Self {
        let (store, jobs) = (SlowStore::new(store, outside.clone()), Jobs::new(outside.clone()));
        let probe = outside.clone();
        let builder =
            builder.store(store.clone().into()).in_actor(move |chat, new| probe.probe(chat, new));
        let runtime = builder.start_here(Box::new(outside.clone()), jobs.clone()).await.unwrap();
        Self { runtime, store, jobs, outside, calls: Vec::new() }
    }

    pub(crate) fn store(&self) -> &RedbStore {
        &self.store.store
    }

    /// Whether no call, job or write is under way.
    pub(crate) fn is_quiet(&mut self) -> bool {
        self.calls.retain(|call| !call.is_finished());
        self.calls.is_empty() && self.jobs.is_quiet() && self.store.is_quiet()
    }

    /// Lets the actors and tasks handle their mail, `rounds` times over.
    pub(crate) async fn run(&self, rounds: u8) {
        for _ in 0..rounds {
            yield_now().await;
        }
        assert!(!HAS_PANICKED.take(), "the runtime panicked");
    }

    /// Moves the timers on, and lets the actors act on those that fire.
    pub(crate) async fn pass(&self, time: Duration) {
        tokio::time::advance(time).await;
        self.run(4).await;
    }

    /// Takes one write or job a stage further.
    pub(crate) fn work(&self, calm: bool, random: &mut Rng) {
        match random.u8(..3) {
            1 => self.jobs.end(self.store(), calm, random),
            2 if self.jobs.has_queue() => {
                for _ in 0..random.u8(1..6) {
                    self.jobs.begin(self.store());
                }
            }
            _ => self.store.advance(random),
        }
    }

    /// Makes a call that may be refused, but never for damage.
    fn call<F>(&mut self, call: impl FnOnce(Runtime) -> F)
    where
        F: Future<Output = Result<Seen, Error>> + 'static,
    {
        let (call, outside) = (call(self.runtime.clone()), self.outside.clone());
        self.calls.push(spawn_local(async move {
            match call.await {
                Ok(seen) => outside.see(seen),
                Err(error) if error.to_string().contains("kept panicking") => {}
                Err(error) => assert_ne!(error.kind(), ErrorKind::Damaged, "{error}"),
            }
        }));
    }

    pub(crate) fn order(&mut self, order: Order) {
        let (outside, sent_ms) = (self.outside.clone(), self.outside.facts().now_ms);
        outside.see(Seen::Sent(order.clone()));
        self.call(async move |runtime| {
            let reply = order.place(&runtime).await?;
            Ok(Seen::Acknowledged(order, sent_ms..=outside.facts().now_ms, reply))
        });
    }

    pub(crate) fn open(&mut self, new: NewChat) {
        self.call(async |runtime| Ok(created(runtime.open(new).await?.id())));
    }

    pub(crate) fn fork(&mut self, from: ChatId, seq: Option<u64>) {
        self.call(async move |runtime| Ok(created(runtime.chat(from).fork(seq).await?.id())));
    }

    pub(crate) fn delete(&mut self, root: ChatId) {
        self.call(async move |runtime| {
            runtime.chat(root).delete().await.map(|()| Seen::Deleted(root))
        });
    }

    pub(crate) fn shut_down(&mut self) {
        let runtime = self.runtime.clone();
        self.calls.push(spawn_local(async move { runtime.shutdown().await }));
    }

    /// Subscribes to a chat or helper for the rest of this life.
    pub(crate) fn watch(&self, chat: ChatId, mut after: u64) {
        let (handle, outside) = (self.runtime.chat(chat), self.outside.clone());
        spawn_local(async move {
            let Ok(mut updates) = handle.subscribe(after).await else { return };
            while let Ok(update) = updates.next().await {
                if let Update::Event(record) = update {
                    after += 1;
                    assert_eq!(record.seq, after, "a subscriber of {chat} has a gap or a repeat");
                    outside.see(Seen::Published(chat, Record::clone(&record)));
                }
            }
        });
    }
}

fn created(chat: ChatId) -> Seen {
    Seen::Acknowledged(Order { chat, wish: Wish::Create, key: None }, 0..=0, None)
}
