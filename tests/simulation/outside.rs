//! What the process can reach of the world: the clock, the faults in store for it, and the record of
//! what it was seen to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use oda::testing::Clock;
use oda_chat::{ChatId, Record};
use parking_lot::{Mutex, MutexGuard};

use crate::seen::Seen;

/// Where a panic strikes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PanicSite {
    /// In the chat's actor, as the rules give an event for this chat or helper.
    Rules(ChatId),
    /// In the actor of this chat or helper, as it starts a job.
    JobStart(ChatId),
}

#[derive(Default)]
pub(crate) struct Facts {
    /// Rises with every reading, so that it orders the events of different logs.
    pub(crate) now_ms: u64,
    pub(crate) seen: Vec<Seen>,
    pub(crate) tally: BTreeMap<String, u64>,
    /// How many more times each site panics.
    pub(crate) panics: BTreeMap<PanicSite, u32>,
    /// The trees that a fault is about to take out of memory.
    pub(crate) doomed: BTreeSet<ChatId>,
    /// When the rules last gave the event with this `seq`, which a crash may have lost since.
    pub(crate) event_times: BTreeMap<(ChatId, u64), u64>,
    last_chat: u128,
}

impl Facts {
    pub(crate) fn count(&mut self, what: &str, more: u64) {
        *self.tally.entry(what.to_owned()).or_default() += more;
    }
}

/// The whole simulation runs on one thread. The lock is for the runtime's `Send` bounds.
#[derive(Clone, Default)]
pub(crate) struct Outside(Arc<Mutex<Facts>>);

impl Outside {
    pub(crate) fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock()
    }

    pub(crate) fn see(&self, seen: Seen) {
        self.facts().seen.push(seen);
    }

    /// Is shown each new event inside the chat's actor.
    pub(crate) fn probe(&self, chat: ChatId, record: &Record) {
        self.panic_if_due(PanicSite::Rules(chat));
        self.facts().event_times.insert((chat, record.seq), record.at_ms);
    }

    /// It unwinds without the panic hook, which therefore hears only of real bugs.
    pub(crate) fn panic_if_due(&self, site: PanicSite) {
        let mut facts = self.facts();
        let Some(left @ 1..) = facts.panics.get_mut(&site) else { return };
        *left -= 1;
        let (PanicSite::Rules(chat) | PanicSite::JobStart(chat)) = site;
        let in_helper = site == PanicSite::JobStart(chat) && chat.is_helper();
        facts.count(if in_helper { "panics in helpers" } else { "panics in chats" }, 1);
        facts.doomed.insert(chat.root());
        std::panic::resume_unwind(Box::new(site));
    }
}

impl Clock for Outside {
    fn now_ms(&self) -> u64 {
        let mut facts = self.facts();
        facts.now_ms += 1;
        facts.now_ms
    }

    fn new_chat_id(&self) -> ChatId {
        let mut facts = self.facts();
        facts.last_chat += 1;
        ChatId::from_parts(facts.last_chat, 0)
    }
}
