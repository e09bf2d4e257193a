//! Admission control: refusing work before it reaches an actor, whose mailbox has no bound.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use oda_chat::{Limits, Text};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::{Error, ErrorKind};

#[derive(Default)]
pub(crate) struct Admission {
    calls: AtomicUsize,
    bytes: AtomicUsize,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    all: Load,
    by_owner: FxHashMap<Text, Load>,
}

/// Running chats, and the memory that they hold.
#[derive(Default, Clone, Copy)]
struct Load {
    chats: usize,
    bytes: usize,
}

/// One call's share of the limits, given back when dropped.
pub(crate) struct Permit<'a> {
    admission: &'a Admission,
    bytes: usize,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.admission.calls.fetch_sub(1, Relaxed);
        self.admission.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl Admission {
    pub(crate) fn admit(&self, bytes: usize, limits: &Limits) -> Result<Permit<'_>, Error> {
        let (calls, held) =
            (self.calls.fetch_add(1, Relaxed), self.bytes.fetch_add(bytes, Relaxed));
        let permit = Permit { admission: self, bytes };
        let limit = if calls >= limits.pending_calls {
            "pending_calls"
        } else if bytes > 0 && held > 0 && held + bytes > limits.pending_bytes {
            "pending_bytes"
        } else {
            return Ok(permit);
        };
        Err(ErrorKind::Overloaded
            .because(format!("The runtime is too busy ({limit}); try again soon.")))
    }

    pub(crate) fn running(&self) -> usize {
        self.running.lock().all.chats
    }

    /// Notes that a tree of `owner` changed its size, which is `None` while it does not run.
    pub(crate) fn count_running(&self, owner: &Text, before: Option<usize>, now: Option<usize>) {
        let Running { all, by_owner } = &mut *self.running.lock();
        let theirs = by_owner.entry(owner.clone()).or_default();
        for load in [all, &mut *theirs] {
            load.chats = load.chats + usize::from(now.is_some()) - usize::from(before.is_some());
            load.bytes = load.bytes + now.unwrap_or(0) - before.unwrap_or(0);
        }
        if theirs.chats == 0 {
            by_owner.remove(owner);
        }
    }

    /// The load of `user`, unless it is the host who asks, and that of everyone.
    fn loads(&self, user: Option<&str>) -> (Option<Load>, Load) {
        let running = self.running.lock();
        (user.map(|user| running.by_owner.get(user).copied().unwrap_or_default()), running.all)
    }

    /// Why no further chat may start running, for the host or for `user`.
    pub(crate) fn at_capacity(&self, user: Option<&str>, limits: &Limits) -> Option<String> {
        let (count, whose, name) = match self.loads(user) {
            (Some(theirs), _) if theirs.chats >= limits.user_running_chats => {
                (theirs.chats, " of yours", "user_running_chats")
            }
            (_, all) if all.chats >= limits.running_chats => (all.chats, "", "running_chats"),
            _ => return self.over_memory(user, limits),
        };
        Some(format!(
            "{count} chats{whose} are running already ({name}); try again when one has ended."
        ))
    }

    /// Why running chats may hold no more.
    pub(crate) fn over_memory(&self, user: Option<&str>, limits: &Limits) -> Option<String> {
        let (whose, bytes, name) = match self.loads(user) {
            (Some(theirs), _) if theirs.bytes > limits.user_running_bytes => {
                ("Your", theirs.bytes, "user_running_bytes")
            }
            (_, all) if all.bytes > limits.running_bytes => ("The", all.bytes, "running_bytes"),
            _ => return None,
        };
        Some(format!(
            "{whose} running chats hold {bytes} bytes ({name}); try again when one has ended."
        ))
    }
}
