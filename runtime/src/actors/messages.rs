//! The messages that actors exchange, besides operations and job reports.

use std::sync::Arc;

use oda_chat::{ChatId, Job, Opening, PendingSwitch, Text, Work};
use oda_persistence::{Epoch, StoreError};
use tracing::Span;

use crate::jobs::JobReport;
use crate::protocol::{Envelope, Responder};

/// Declares that these types are messages whose handlers return nothing.
macro_rules! messages {
    ($($name:ty),*) => {$(
        impl actix::Message for $name {
            type Result = ();
        }
    )*};
}
pub(super) use messages;

messages!(
    Envelope,
    JobReport,
    CheckTimeouts,
    Committed,
    ToChat,
    FromChat,
    ToHelper,
    StopHelper,
    HelperDied
);

/// Reminds an actor that its oldest call may have run out of time. Calls are timed on the actor's
/// thread, where no tool can block the clock.
pub(super) struct CheckTimeouts;

/// The store's answer to a chat's append.
pub(super) struct Committed(pub(super) Result<(), StoreError>);

/// From a supervisor to a chat's actor.
pub(super) enum ToChat {
    /// Close, unless there is work again.
    UnloadIfResting,
    /// The runtime is shutting down. Close once no tool runs.
    Drain,
    Close(CloseReason),
    /// The answer to [`ChatStatus::Closing`]. No operation comes after it.
    Stop,
}

/// From a chat's actor to its supervisor.
pub(super) struct FromChat(pub(super) ChatId, pub(super) ChatStatus);

pub(super) enum ChatStatus {
    /// It has nothing to do or to commit, so it may be unloaded.
    Resting { bytes: usize },
    /// It takes no more operations.
    Closing,
    /// Its last commit has ended.
    Stopped(Box<Stopped>),
}

pub(super) struct Stopped {
    pub(super) reason: CloseReason,
    pub(super) epoch: Epoch,
    pub(super) owner: Text,
    /// The operations that reached it too late, oldest first.
    pub(super) unanswered: Vec<Envelope>,
}

/// Why a tree leaves memory.
pub(super) enum CloseReason {
    Unloaded(Option<KeptSwitch>),
    Deleted(Responder),
    /// The actor of this chat or helper panicked, or the rules did on its input.
    Panicked(ChatId),
    /// A commit failed or the lease ended, so memory and the store may disagree.
    OutOfStep,
}

/// What a supervisor keeps of an unloaded tree in which a switch waits.
pub(super) struct KeptSwitch {
    pub(super) switch: PendingSwitch,
    /// The tree stays claimed, so that no other node drops the switch. So only this one can expire its approvals.
    pub(super) deadline_ms: Option<u64>,
}

/// An effect on its way down from the chat's actor to the actor that carries it out.
pub(super) struct ToHelper {
    /// The helpers that it has yet to reach, the nearest last. Each is started if it does not run.
    pub(super) path: Vec<(ChatId, Arc<Opening>)>,
    pub(super) order: Order,
}

/// An [`Effect`](oda_chat::Effect), with all that is needed to carry it out.
pub(super) enum Order {
    /// With the span of the job's step.
    Start(Job, Work, Span),
    Abort(Job),
    StopHelper(ChatId),
}

/// From a helper's caller: drop every job, stop your own helpers, and end.
pub(super) struct StopHelper;

/// To a helper's caller: the actor of this helper, or of one below it, ended unasked.
pub(super) struct HelperDied(pub(super) ChatId);
