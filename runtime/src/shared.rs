//! What the handles, the actors and their jobs all reach.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{SystemTime, UNIX_EPOCH};

use oda_agents::internal::{Blobs, Protected};
use oda_chat::{Env, Limits, Roster, Text};
use oda_persistence::{Backend, NodeId};
use parking_lot::Mutex;

use crate::Stats;
use crate::admission::Admission;
use crate::cluster::Cluster;
use crate::feed::Feeds;
use crate::hooks::Hooks;
use crate::jobs::Pool;
use crate::members::Members;

pub(crate) struct Shared {
    pub(crate) store: Arc<dyn Backend>,
    /// The way to the other nodes, if the store is one that nodes share.
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) blobs: Arc<dyn Blobs>,
    pub(crate) members: Members,
    pub(crate) roster: Roster,
    pub(crate) hooks: Hooks,
    /// Where chats work unless they are opened with a workspace of their own.
    pub(crate) workspace: Option<Text>,
    pub(crate) protected: Protected,
    /// Runs model requests and reads from the store, off the actors' threads.
    pub(crate) io: tokio::runtime::Handle,
    /// Runs the host's tools and hooks.
    pub(crate) pool: Pool,
    pub(crate) feeds: Feeds,
    pub(crate) admission: Admission,
    pub(crate) stats: Mutex<Stats>,
    pub(crate) draining: AtomicBool,
}

impl Shared {
    pub(crate) fn limits(&self) -> &Limits {
        &self.roster.limits
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(SeqCst)
    }

    /// This node's lease, while one is running. A store that is not shared has none.
    pub(crate) fn lease(&self) -> Option<NodeId> {
        self.cluster.as_ref()?.lease()
    }

    /// Whether the trees that were claimed under `lease` are still this node's.
    pub(crate) fn still_holds(&self, lease: Option<NodeId>) -> bool {
        self.cluster.is_none() || (lease.is_some() && self.lease() == lease)
    }

    pub(crate) fn env(&self) -> Env<'_> {
        Env { roster: &self.roster, now_ms: now_ms(), draining: self.is_draining(), crowded: None }
    }
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
