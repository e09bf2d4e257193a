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
    all: usize,
    by_owner: FxHashMap<Text, usize>,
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
        self.running.lock().all
    }

    /// Notes that a tree of `owner` started or stopped working.
    pub(crate) fn set_running(&self, owner: &Text, started: bool) {
        let running = &mut *self.running.lock();
        let theirs = running.by_owner.entry(owner.clone()).or_default();
        if started {
            (running.all, *theirs) = (running.all + 1, *theirs + 1);
        } else {
            (running.all, *theirs) = (running.all - 1, *theirs - 1);
        }
        if *theirs == 0 {
            running.by_owner.remove(owner);
        }
    }

    /// Why no further chat may start running, for the host or for `user`.
    pub(crate) fn at_capacity(&self, user: Option<&str>, limits: &Limits) -> Option<String> {
        let running = self.running.lock();
        let theirs = user.map(|user| running.by_owner.get(user).copied().unwrap_or(0));
        let (count, whose, name) = match theirs {
            Some(theirs) if theirs >= limits.user_running_chats => {
                (theirs, " of yours", "user_running_chats")
            }
            _ if running.all >= limits.running_chats => (running.all, "", "running_chats"),
            _ => return None,
        };
        Some(format!(
            "{count} chats{whose} are running already ({name}); try again when one has ended."
        ))
    }
}
