//! The run of one seed: lives of the process that end in crashes, then one with no fault.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use oda::NewChat;
use oda_chat::*;
use oda_persistence::testing::SimulatedDisk;
use oda_persistence::{Backend, RedbStore, StoreError};

use crate::agents::{self, Team};
use crate::check::Checker;
use crate::outside::{Outside, PanicSite};
use crate::process::{Process, run_and_kill};
use crate::seen::{Order, Seen, Wish};
use crate::{now, people};

const LIVES: u32 = 16;
const MOST_CHATS: usize = 3;

/// How many rounds the calm at the end, or a shutdown, may take before it counts as stuck.
const CALM_ROUNDS: u32 = 5_000;

/// Longer than any timer by which the runtime commits, unloads or resumes unasked.
const A_WHILE: Duration = Duration::from_millis(300);

struct World {
    random: Rng,
    disk: SimulatedDisk,
    team: Team,
    outside: Outside,
    checker: Checker,
    /// Of a thousand moves, how many are a person's order. It differs from seed to seed.
    orders: u32,
    chats: BTreeSet<ChatId>,
    /// For each chat and helper, the last event that a subscriber has been given.
    published: BTreeMap<ChatId, u64>,
    helpers: Vec<ChatId>,
    requests: Vec<Arc<Request>>,
    deferred: Vec<CallRef>,
    keyed: Vec<Order>,
}

/// Runs a seed, and gives how often each fault and event came about.
pub(crate) fn run(seed: u64) -> BTreeMap<String, u64> {
    let mut random = Rng::with_seed(seed);
    let team = Team::new(&mut random);
    let mut world = World {
        disk: SimulatedDisk::new(random.u64(..)),
        checker: Checker::new(team.limits.clone()),
        team,
        outside: Outside::default(),
        orders: random.u32(15..120),
        chats: BTreeSet::new(),
        published: BTreeMap::new(),
        helpers: Vec::new(),
        requests: Vec::new(),
        deferred: Vec::new(),
        keyed: Vec::new(),
        random,
    };
    for _ in 0..LIVES {
        run_and_kill(world.live());
        // What the actors did while they were dropped came after the crash.
        world.outside.facts().seen.clear();
    }
    run_and_kill(world.calm());
    world.count("crashes", world.disk.crashes());
    let tally = std::mem::take(&mut world.outside.facts().tally);
    tally.into_iter().chain(world.checker.tally()).collect()
}

impl World {
    fn count(&self, what: &str, more: u64) {
        self.outside.facts().count(what, more);
    }

    /// Opens the store, through any crashes during its recovery.
    fn open_store(&mut self) -> RedbStore {
        loop {
            self.disk.heal();
            let crashes = self.disk.crashes();
            if self.random.u8(..3) == 0 {
                self.disk.crash_after(self.random.u64(..40));
            }
            match self.disk.open() {
                Ok(store) if self.disk.crashes() == crashes => return store,
                Err(error) if self.disk.crashes() == crashes => panic!("cannot open: {error}"),
                _ => self.count("crashes during recovery", 1),
            }
        }
    }

    /// Has the store checked, and starts a runtime on it.
    async fn boot(&mut self) -> Process {
        let store = self.open_store();
        self.disk.heal();
        self.checker.audit(&store);
        self.chats = self.checker.chats().collect();
        now(store.share_blob(Digest::of(agents::SETUP).0, agents::SETUP.into())).unwrap();
        self.outside.facts().panics.clear();
        self.outside.facts().doomed.clear();
        Process::start(self.team.builder(), store, self.outside.clone()).await
    }

    async fn live(&mut self) {
        let mut process = self.boot().await;
        for chat in self.chats.iter().chain(&self.helpers).copied().collect::<Vec<_>>() {
            self.maybe_watch(&process, chat);
        }
        let crashes = self.disk.crashes();
        if self.random.bool() {
            self.disk.crash_after(self.random.u64(..200));
        }
        for _ in 0..self.random.u32(..400) {
            if self.disk.crashes() > crashes {
                break;
            }
            self.any_move(&mut process).await;
            process.run(self.random.u8(..4)).await;
            self.observe(&process);
        }
        if self.disk.crashes() == crashes && self.random.u8(..8) == 0 {
            self.count("shutdowns", 1);
            process.shut_down();
            self.settle(&mut process, false).await;
        } else if self.disk.crashes() == crashes {
            self.disk.crash();
        }
        self.observe(&process);
        let now_ms = self.outside.facts().now_ms;
        for &chat in &self.chats {
            self.checker.see(Seen::Dropped(chat, now_ms));
        }
        self.outside.facts().now_ms += self.random.choice([1, 1, 100_000]).unwrap();
    }

    async fn any_move(&mut self, process: &mut Process) {
        let random = &mut self.random;
        let chat = random.choice(&self.chats).copied();
        match (random.u32(..1_000), chat) {
            (0..3, _) => self.disk.fail_after(random.u64(..20)),
            (3, _) => self.disk.set_full(true),
            (4, _) => self.disk.set_failure_rate(0.05),
            (5..45, _) => {
                self.disk.set_full(false);
                self.disk.set_failure_rate(0.0);
            }
            (45..48, _) => self.outside.facts().now_ms += 61_000,
            (48..52, _) => process.pass(agents::CALL_TIME).await,
            (52..110, _) => process.pass(Duration::from_millis(random.u64(..300))).await,
            (110..130, None) | (110..120, _) => self.create(process, chat),
            (120..122, Some(chat)) => process.delete(chat),
            (122, Some(chat)) => self.plant_panic(chat),
            (123..128, _) => match (random.choice(&self.helpers), random.u8(..3)) {
                (Some(&chat), 0) => process.order(Order { chat, wish: Wish::Cancel, key: None }),
                (Some(&helper), _) => self.plant_panic(helper),
                (None, _) => {}
            },
            (128..150, _) => {
                let newest = &self.keyed[self.keyed.len().saturating_sub(3)..];
                if let Some(order) = random.choice(newest) {
                    process.order(order.clone());
                }
            }
            (150..250, _) => self.answer(process),
            (drawn @ 250.., Some(chat)) if drawn < 250 + self.orders => {
                let order = people::any_order(chat, random);
                self.keyed.extend(order.key.is_some().then(|| order.clone()));
                process.order(order);
            }
            _ => process.work(false, random),
        }
    }

    /// One panic restarts the tree. A second abandons the helper, or sets the chat aside.
    fn plant_panic(&mut self, chat: ChatId) {
        let site = self.random.choice([PanicSite::Rules(chat), PanicSite::JobStart(chat)]).unwrap();
        self.outside.facts().panics.insert(site, self.random.u32(1..=2));
    }

    fn create(&mut self, process: &mut Process, source: Option<ChatId>) {
        if self.chats.len() >= MOST_CHATS {
            return;
        }
        let random = &mut self.random;
        if let Some(source) = source.filter(|_| random.bool()) {
            return process.fork(source, random.bool().then(|| random.u64(1..60)));
        }
        let new = NewChat::new().access(random.choice([Access::Ask, Access::Workspace]).unwrap());
        process.open(if random.u8(..8) == 0 { new.unattended() } else { new });
    }

    /// Some chats go unwatched, as the runtime keeps no events for those to publish.
    fn maybe_watch(&mut self, process: &Process, chat: ChatId) {
        if self.random.u8(..4) > 0 {
            process.watch(chat, self.published.get(&chat).copied().unwrap_or_default());
        }
    }

    /// Answers something from the inbox, a request that may be decided already, or a deferred call.
    fn answer(&mut self, process: &mut Process) {
        let random = &mut self.random;
        let order = match random.u8(..6) {
            0 => self.requests.last().map(|request| people::decision(request, random)),
            1 | 2 => random.choice(self.deferred.clone()).map(finishing),
            _ => random
                .choice(inbox(process).unwrap_or_default())
                .map(|r| people::decision(&r, random)),
        };
        if let Some(order) = order {
            process.order(order);
        }
    }

    /// People learn what subscribers would, and the checker learns it all.
    fn observe(&mut self, process: &Process) {
        let seen = std::mem::take(&mut self.outside.facts().seen);
        for seen in seen {
            match &seen {
                Seen::Acknowledged(Order { chat, wish: Wish::Create, .. }, ..) => {
                    self.chats.insert(*chat);
                    self.maybe_watch(process, *chat);
                }
                Seen::Deleted(chat) => {
                    self.chats.remove(chat);
                    self.helpers.retain(|helper| helper.root() != *chat);
                    self.deferred.retain(|call| call.chat.root() != *chat);
                    self.count("deletes", 1);
                }
                Seen::Published(chat, record) => self.learn(process, *chat, record),
                _ => {}
            }
            self.checker.see(seen);
        }
    }

    fn learn(&mut self, process: &Process, chat: ChatId, record: &Record) {
        self.published.insert(chat, record.seq);
        match &record.event {
            // A fork's log starts with another chat's helpers.
            Event::HelperStarted { helper, .. } if helper.root() == chat.root() => {
                self.helpers.push(*helper);
                self.maybe_watch(process, *helper);
            }
            Event::HelperEnded { helper, .. } => self.helpers.retain(|known| known != helper),
            Event::RequestOpened { request, .. } => self.requests.push(request.clone()),
            Event::CallDeferred { call, .. } => self.deferred.push(CallRef { chat, call: *call }),
            Event::CallFinished(result) => {
                self.deferred.retain(|call| *call != CallRef { chat, call: result.call });
            }
            _ => {}
        }
    }

    /// Works until nothing is under way, and a while brings nothing new.
    async fn settle(&mut self, process: &mut Process, calm: bool) {
        for _ in 0..CALM_ROUNDS {
            for _ in 0..10 {
                process.work(calm, &mut self.random);
                process.run(2).await;
            }
            process.pass(A_WHILE).await;
            if process.is_quiet() {
                return;
            }
        }
        panic!("the work does not end once the faults stop");
    }

    /// With no more faults or tasks, people only answer what waits for them. Nothing else loads a
    /// chat, so all other work must resume by itself.
    async fn calm(&mut self) {
        let mut process = self.boot().await;
        for _ in 0..CALM_ROUNDS {
            self.settle(&mut process, true).await;
            self.observe(&process);
            self.checker.audit(process.store());
            let open = inbox(&process).unwrap();
            let decisions = open.iter().map(|request| people::decision(request, &mut self.random));
            let orders: Vec<_> = decisions.chain(self.checker.deferred().map(finishing)).collect();
            if orders.is_empty() {
                return self.checker.finish(process.store());
            }
            for order in orders {
                process.order(order);
            }
        }
        panic!("people are asked without end");
    }
}

fn finishing(CallRef { chat, call }: CallRef) -> Order {
    Order { chat, wish: Wish::FinishCall(call), key: None }
}

fn inbox(process: &Process) -> Result<Vec<Request>, StoreError> {
    let open = now(process.store().requests(None, None, usize::MAX))?;
    Ok(open
        .iter()
        .map(|request| oda::testing::decode(ChatId::default(), &request.body).unwrap())
        .collect())
}
