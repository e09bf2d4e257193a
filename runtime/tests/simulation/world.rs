//! The run of one seed: lives of the process that end in crashes, then one with no fault.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use oda_chat::*;
use oda_persistence::testing::SimulatedDisk;
use oda_persistence::{Backend, StoreError};

use crate::check::Checker;
use crate::process::Process;
use crate::seen::{Order, Seen, Wish};
use crate::{agents, now, people};

const LIVES: u32 = 16;
const MOST_CHATS: usize = 3;

/// How many rounds the calm at the end may take before a chat counts as stuck.
const CALM_ROUNDS: u32 = 5_000;

struct World {
    random: Rng,
    disk: SimulatedDisk,
    roster: Arc<Roster>,
    checker: Checker,
    now_ms: u64,
    /// Of a thousand moves, how many are a person's order. It differs from seed to seed.
    orders: u32,
    last_chat: u128,
    chats: BTreeSet<ChatId>,
    helpers: Vec<ChatId>,
    requests: Vec<Arc<Request>>,
    deferred: Vec<CallRef>,
    keyed: Vec<Order>,
    tally: BTreeMap<String, u64>,
}

/// Runs a seed, and gives how often each fault and event came about.
pub(crate) fn run(seed: u64) -> BTreeMap<String, u64> {
    let mut random = Rng::with_seed(seed);
    let roster = Arc::new(agents::team(&mut random));
    let mut world = World {
        disk: SimulatedDisk::new(random.u64(..)),
        checker: Checker::new(roster.limits.clone()),
        roster,
        now_ms: 0,
        orders: random.u32(15..120),
        last_chat: 0,
        chats: BTreeSet::new(),
        helpers: Vec::new(),
        requests: Vec::new(),
        deferred: Vec::new(),
        keyed: Vec::new(),
        tally: BTreeMap::new(),
        random,
    };
    let mut process = world.boot();
    now(process.store.share_blob(Digest::of(agents::SETUP).0, agents::SETUP.into())).unwrap();
    for _ in 0..LIVES {
        world.live(process);
        process = world.boot();
    }
    world.calm(&mut process);
    world.checker.finish(&process.store);
    world.count("crashes", world.disk.crashes());
    world.tally.into_iter().chain(world.checker.tally()).collect()
}

impl World {
    fn count(&mut self, what: &str, more: u64) {
        *self.tally.entry(what.to_owned()).or_default() += more;
    }

    /// Opens the store, through any crashes during its recovery, and has it checked.
    fn boot(&mut self) -> Process {
        let store = loop {
            self.disk.heal();
            let crashes = self.disk.crashes();
            if self.random.u8(..3) == 0 {
                self.disk.crash_after(self.random.u64(..40));
            }
            match self.disk.open() {
                Ok(store) if self.disk.crashes() == crashes => break store,
                Err(error) if self.disk.crashes() == crashes => panic!("cannot open: {error}"),
                _ => self.count("crashes during recovery", 1),
            }
        };
        self.disk.heal();
        self.checker.audit(&store);
        self.chats = self.checker.chats().collect();
        Process::new(store, self.roster.clone(), self.now_ms)
    }

    fn live(&mut self, mut process: Process) {
        let crashes = self.disk.crashes();
        if self.random.bool() {
            self.disk.crash_after(self.random.u64(..200));
        }
        for _ in 0..self.random.u32(..300) {
            if self.disk.crashes() > crashes {
                break;
            }
            self.any_move(&mut process);
            self.observe(std::mem::take(&mut process.seen));
        }
        if self.disk.crashes() == crashes && self.random.u8(..8) == 0 {
            self.count("shutdowns", 1);
            process.draining = true;
            while !process.is_quiet() {
                self.work(&mut process, false);
            }
            now(process.store.close());
        } else if self.disk.crashes() == crashes {
            self.disk.crash();
        }
        self.count("failed commits", process.failed_commits);
        self.now_ms = process.now_ms + self.random.choice([1, 1, 100_000]).unwrap();
        self.observe(process.end());
    }

    fn any_move(&mut self, process: &mut Process) {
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
            (45..48, _) => process.now_ms += 61_000,
            (48..110, _) => process.do_chores(random.u8(..3) == 0),
            (110..200, None) | (110..120, _) => self.create(process, chat),
            (120..122, Some(chat)) => process.delete(chat),
            (122, Some(chat)) => process.restart(chat),
            (123..126, _) => match (random.choice(&self.helpers), random.bool()) {
                (Some(&helper), true) => process.abandon(helper),
                (Some(&chat), false) => {
                    process.order(Order { chat, wish: Wish::Cancel, key: None })
                }
                (None, _) => {}
            },
            (126..150, _) => {
                let newest = &self.keyed[self.keyed.len().saturating_sub(3)..];
                random.choice(newest).into_iter().for_each(|order| process.order(order.clone()));
            }
            (150..250, _) => self.answer(process),
            (drawn @ 250.., Some(chat)) if drawn < 250 + self.orders => {
                let order = people::any_order(chat, random);
                self.keyed.extend(order.key.is_some().then(|| order.clone()));
                process.order(order);
            }
            _ => self.work(process, false),
        }
    }

    fn work(&mut self, process: &mut Process, calm: bool) {
        match self.random.u8(..3) {
            0 => process.commit(),
            1 => process.end_job(calm, &mut self.random),
            _ if process.has_mail() => {
                (0..self.random.u8(1..6)).for_each(|_| process.deliver(self.random.u8(..4) == 0));
            }
            _ => process.commit(),
        }
    }

    fn create(&mut self, process: &mut Process, source: Option<ChatId>) {
        if self.chats.len() >= MOST_CHATS {
            return;
        }
        let random = &mut self.random;
        let from = match source.filter(|_| random.bool()) {
            Some(source) => Err((source, random.bool().then(|| random.u64(1..60)))),
            None => {
                let mut opening = Opening::new("agent", "owner");
                opening.access = random.choice([Access::Ask, Access::Workspace]).unwrap();
                opening.unattended = random.u8(..8) == 0;
                Ok(opening)
            }
        };
        self.last_chat += 1;
        process.create(ChatId::from_parts(self.last_chat, 0), from);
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
        order.into_iter().for_each(|order| process.order(order));
    }

    /// People learn what subscribers would, and the checker learns it all.
    fn observe(&mut self, seen: Vec<Seen>) {
        for seen in seen {
            match &seen {
                Seen::Acknowledged(Order { chat, wish: Wish::Create, .. }, ..) => {
                    self.chats.insert(*chat);
                }
                Seen::Deleted(chat) => {
                    self.chats.remove(chat);
                    self.deferred.retain(|call| call.chat.root() != *chat);
                    self.count("deletes", 1);
                }
                &Seen::Published(chat, ref record) => match &record.event {
                    Event::HelperStarted { helper, .. } => self.helpers.push(*helper),
                    Event::Reported => self.helpers.retain(|helper| *helper != chat),
                    Event::RequestOpened { request, .. } => self.requests.push(request.clone()),
                    Event::CallDeferred { call, .. } => {
                        self.deferred.push(CallRef { chat, call: *call });
                    }
                    Event::CallFinished(result) => {
                        self.deferred.retain(|call| *call != CallRef { chat, call: result.call });
                    }
                    _ => {}
                },
                _ => {}
            }
            self.checker.see(seen);
        }
    }

    /// With no more faults or tasks, people only answer what waits for them. Nothing else loads a
    /// chat, so all other work must resume by itself.
    fn calm(&mut self, process: &mut Process) {
        for _ in 0..CALM_ROUNDS {
            process.do_chores(true);
            self.observe(std::mem::take(&mut process.seen));
            if !process.is_quiet() {
                (0..10).for_each(|_| self.work(process, true));
                continue;
            }
            self.checker.audit(&process.store);
            let open = inbox(process).unwrap();
            let decisions = open.iter().map(|request| people::decision(request, &mut self.random));
            let orders: Vec<_> = decisions.chain(self.checker.deferred().map(finishing)).collect();
            if orders.is_empty() {
                return;
            }
            orders.into_iter().for_each(|order| process.order(order));
        }
        panic!("the work does not end once the faults stop");
    }
}

fn finishing(CallRef { chat, call }: CallRef) -> Order {
    Order { chat, wish: Wish::FinishCall(call), key: None }
}

fn inbox(process: &Process) -> Result<Vec<Request>, StoreError> {
    let open = now(process.store.requests(None, None, usize::MAX))?;
    Ok(open
        .iter()
        .map(|request| oda::testing::decode(ChatId::default(), &request.body).unwrap())
        .collect())
}
