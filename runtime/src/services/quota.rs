//! Each user's quota of storage.

use oda_chat::Text;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::Services;
use crate::{Error, ErrorKind};

/// A user with this much room left is not looked up again for [`ROOMY_MS`], which saves most
/// messages a read.
const ROOMY_BYTES: u64 = 1 << 30;
const ROOMY_MS: u64 = 1_000;

/// The users who were found to have plenty of room in one period of [`ROOMY_MS`], and its number.
#[derive(Default)]
pub(crate) struct Roomy(Mutex<(u64, FxHashSet<Text>)>);

impl Roomy {
    fn has(&self, user: &Text, now_ms: u64) -> bool {
        let (period, users) = &mut *self.0.lock();
        if std::mem::replace(period, now_ms / ROOMY_MS) != *period {
            users.clear();
        }
        users.contains(user)
    }
}

impl Services {
    /// Refuses a user who has reached `user_stored_bytes`. The host has no quota.
    pub(crate) async fn check_quota(&self, user: Option<&Text>) -> Result<(), Error> {
        match user {
            Some(user) if !self.roomy.has(user, self.clock.now_ms()) => {
                Box::pin(self.check_quota_afresh(Some(user))).await
            }
            _ => Ok(()),
        }
    }

    /// The same for a call that may store any amount, as a fork does.
    pub(crate) async fn check_quota_afresh(&self, user: Option<&Text>) -> Result<(), Error> {
        let Some(user) = user else { return Ok(()) };
        let (stored, limit) =
            (self.store.stored_bytes(user).await?, self.limits().user_stored_bytes);
        match limit.saturating_sub(stored) {
            0 => Err(ErrorKind::TooMany.because(format!(
                "Your chats take {stored} bytes, and the limit is {limit} (user_stored_bytes); \
                 delete some to go on."
            ))),
            ROOMY_BYTES.. => {
                self.roomy.0.lock().1.insert(user.clone());
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
