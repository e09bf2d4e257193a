//! What a runtime does unasked: resuming unfinished work, and deleting chats past their retention.

use std::time::Duration;

use futures_util::future::join_all;
use oda_chat::Status;

use crate::Store;
use crate::handle::Dispatcher;
use crate::protocol::{Operation, OperationKind};
use crate::services::Services;
use crate::storage::encoding::root_id;

/// Loads the trees that have work and no owner: at start-up, when a deadline comes, once a failed
/// store has recovered, and when another node has died.
pub(super) async fn resume_due(dispatcher: &Dispatcher) {
    const AT_ONCE: usize = 512;
    const POLL: Duration = Duration::from_millis(250);
    let Services { store, clock, .. } = &*dispatcher.router.services;
    loop {
        let due = match store.health() {
            Ok(()) => store.due(clock.now_ms(), AT_ONCE).await.unwrap_or_default(),
            Err(_) => Vec::new(),
        };
        let wake = |&tree| dispatcher.send(Operation::by_host(root_id(tree), OperationKind::Load));
        let woken = join_all(due.iter().map(wake)).await;
        if woken.len() < AT_ONCE || woken.iter().all(Result::is_err) {
            tokio::time::sleep(POLL).await;
        }
    }
}

pub(super) async fn delete_idle(dispatcher: &Dispatcher, store: &Store, retention: Duration) {
    const PAGE: usize = 256;
    let retention_ms = u64::try_from(retention.as_millis()).unwrap_or(u64::MAX);
    loop {
        let (before_ms, mut cursor) =
            (dispatcher.router.services.clock.now_ms().saturating_sub(retention_ms), None);
        while let Ok(page) = store.chats(None, cursor.as_deref(), PAGE).await {
            let old = page
                .items
                .iter()
                .filter(|chat| chat.status == Status::Idle && chat.updated_at_ms < before_ms);
            let delete = OperationKind::Delete { idle_before_ms: Some(before_ms) };
            join_all(old.map(|chat| dispatcher.send(Operation::by_host(chat.id, delete.clone()))))
                .await;
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        tokio::time::sleep(
            (retention / 10).clamp(Duration::from_millis(100), Duration::from_secs(3_600)),
        )
        .await;
    }
}
