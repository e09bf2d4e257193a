//! What is remembered of each chat, to finish it, check it and delete it.

use oda::{CallId, CallRef, ChatId, RequestId};
use parking_lot::Mutex;

const CHUNK: usize = 2_048;

/// One chat, and what its target has acknowledged. A million take 32 MB.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TrackedChat {
    tree: u128,
    /// The chat's number in the run, which picks its user and seeds its random choices.
    pub(crate) index: u32,
    /// The last event that was seen, if the chat was watched.
    pub(crate) cursor: u32,
    /// The call whose review it is parked at, or 0.
    review: u32,
    pub(crate) messages: u8,
    pub(crate) has_failed: bool,
    pub(crate) decisions: u16,
}

impl TrackedChat {
    pub(crate) fn new(chat: ChatId, index: u32) -> Self {
        Self { tree: chat.parts().0, index, ..Self::default() }
    }

    pub(crate) fn id(&self) -> ChatId {
        ChatId::from_parts(self.tree, 0)
    }

    pub(crate) fn review(&self) -> Option<RequestId> {
        let call = CallRef { chat: self.id(), call: CallId(self.review.into()) };
        (self.review != 0).then_some(RequestId(call))
    }

    pub(crate) fn set_review(&mut self, review: Option<RequestId>) {
        self.review = review.map_or(0, |review| review.0.call.0 as u32);
    }
}

/// A stack in chunks. Unlike one `Vec`, it is never copied as it grows, and it shrinks as it empties.
#[derive(Default)]
pub(crate) struct TrackedChats(Mutex<Vec<Vec<TrackedChat>>>);

impl TrackedChats {
    pub(crate) fn push(&self, tracked: TrackedChat) {
        let mut chunks = self.0.lock();
        if chunks.last().is_none_or(|chunk| chunk.len() == CHUNK) {
            chunks.push(Vec::with_capacity(CHUNK));
        }
        chunks.last_mut().expect("one was just added").push(tracked);
    }

    pub(crate) fn pop(&self) -> Option<TrackedChat> {
        let mut chunks = self.0.lock();
        let tracked = chunks.last_mut()?.pop();
        chunks.pop_if(|chunk| chunk.is_empty());
        tracked
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.lock().iter().map(|chunk| chunk.len() as u64).sum()
    }

    pub(crate) fn take(&self) -> Self {
        Self(Mutex::new(std::mem::take(&mut self.0.lock())))
    }
}
