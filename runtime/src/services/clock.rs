//! The wall clock, and the ids that are made from it.

use std::time::{SystemTime, UNIX_EPOCH};

use oda_chat::ChatId;

/// Where time comes from. The simulation has its own.
pub trait Clock: Send + Sync {
    /// The time in Unix milliseconds.
    fn now_ms(&self) -> u64;

    /// Ids rise with time, which keeps the store's writes close together and its listings in order.
    fn new_chat_id(&self) -> ChatId;
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }

    fn new_chat_id(&self) -> ChatId {
        ChatId::from_parts(uuid::Uuid::now_v7().as_u128(), 0)
    }
}
