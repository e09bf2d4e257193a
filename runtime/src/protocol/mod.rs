//! What a handle asks of a chat's actor, and how nodes pass that and live updates to each other.

mod operation;
mod wire;

pub(crate) use operation::{Envelope, Operation, OperationKind, Responder, Response, respond};
pub(crate) use wire::{NodeMessage, ReplyPiece};
