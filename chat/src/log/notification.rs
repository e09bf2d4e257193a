//! What the host's hooks are owed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Request, TurnEnd};

/// What the host is told at least once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Notification {
    /// A request opened.
    RequestOpened(Arc<Request>),
    /// A turn ended.
    TurnEnded(TurnEnd),
}
