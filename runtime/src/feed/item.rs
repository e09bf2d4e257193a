//! What a subscriber is sent.

use std::sync::Arc;

use oda_agents::model::Wait;
use oda_chat::{Record, Standing};

#[derive(Debug, Clone)]
pub(crate) enum Item {
    /// With its stored size.
    Record(Arc<Record>, usize),
    Standing(u64, Standing),
    Piece(Box<Piece>),
    /// The store had this many events, and this standing. Another node may have written them.
    Tip(u64, Option<Standing>),
}

impl Item {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Record(_, bytes) => *bytes,
            Self::Piece(piece) => piece.reasoning.len() + piece.text.len(),
            Self::Standing(..) | Self::Tip(..) => 0,
        }
    }
}

/// More of a reply that is being written.
#[derive(Debug, Clone, Default)]
pub(crate) struct Piece {
    /// The last event that the model saw. Its request may overtake that event's commit.
    pub(crate) after: u64,
    /// Whether it voids the pieces before it.
    pub(crate) restarts: bool,
    pub(crate) reasoning: String,
    pub(crate) text: String,
    /// Why the request has not been sent yet.
    pub(crate) wait: Option<Wait>,
}

impl Piece {
    /// Adds the piece that follows it.
    pub(crate) fn extend(&mut self, reasoning: &str, text: &str, wait: Option<Wait>) {
        self.reasoning += reasoning;
        self.text += text;
        self.wait = wait;
    }
}

/// One try at a reply, as far as it has been written.
#[derive(Debug, Default)]
pub(crate) struct Streamed {
    pub(crate) id: u64,
    pub(crate) after: u64,
    pub(crate) reasoning: String,
    pub(crate) text: String,
    /// Why the request has not been sent yet.
    pub(crate) wait: Option<Wait>,
}
