//! What the handles, the actors and their jobs all use. None of it is a chat's state.

mod admission;
mod clock;
mod fair;
pub(crate) mod hooks;
mod quota;
mod stats;
mod team;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use oda_agents::internal::{Blobs, Protected};
use oda_chat::{Env, Limits, Roster, Text};
use oda_persistence::{Backend, NodeId, Peers};
use parking_lot::Mutex;

pub(crate) use admission::{Admission, Permit};
pub use clock::Clock;
pub(crate) use clock::SystemClock;
pub use fair::FairSemaphore;
pub use stats::Stats;
pub(crate) use team::{Member, Members};

use self::hooks::Hooks;
use crate::feed::Feeds;

pub(crate) struct Services {
    pub(crate) store: Arc<dyn Backend>,
    /// The way to the other nodes, if the store is one that nodes share.
    pub(crate) peers: Option<Arc<dyn Peers>>,
    pub(crate) blobs: Arc<dyn Blobs>,
    pub(crate) members: Members,
    pub(crate) roster: Roster,
    pub(crate) hooks: Hooks,
    /// Where chats work unless they are opened with a workspace of their own.
    pub(crate) workspace: Option<Text>,
    pub(crate) protected: Protected,
    /// Runs model requests and reads from the store, off the actors' threads.
    pub(crate) io: tokio::runtime::Handle,
    pub(crate) clock: Box<dyn Clock>,
    pub(crate) feeds: Feeds,
    pub(crate) admission: Admission,
    /// Loading a chat, and catching a subscriber up.
    pub(crate) reads: FairSemaphore,
    pub(crate) forks: FairSemaphore,
    pub(crate) stats: Mutex<Stats>,
    pub(crate) draining: AtomicBool,
    pub(crate) roomy: quota::Roomy,
}

impl Services {
    pub(crate) fn limits(&self) -> &Limits {
        &self.roster.limits
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    /// This node's lease, while one is running. A store that is not shared has none.
    pub(crate) fn lease(&self) -> Option<NodeId> {
        self.peers.as_ref()?.lease()
    }

    /// Whether the trees that were claimed under `lease` are still this node's.
    pub(crate) fn still_holds(&self, lease: Option<NodeId>) -> bool {
        self.peers.is_none() || (lease.is_some() && self.lease() == lease)
    }

    pub(crate) fn env(&self) -> Env<'_> {
        let now_ms = self.clock.now_ms();
        Env { roster: &self.roster, now_ms, draining: self.is_draining(), at_capacity: None }
    }
}
