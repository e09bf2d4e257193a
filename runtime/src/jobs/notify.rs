//! Telling the host of a request or an ended turn, until it has heard.

use std::time::Duration;

use oda_chat::Notification;

use super::scope::{Scope, guarded};
use crate::services::hooks::{RequestNotification, TurnNotification};

const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

async fn call_hook(scope: &Scope, seq: u64, notification: Notification) -> Result<(), String> {
    let (hooks, chat) = (&scope.services.hooks, scope.chat.clone());
    match (notification, &hooks.request_opened, &hooks.turn_ended) {
        (Notification::RequestOpened(request), Some(hook), _) => {
            hook(RequestNotification { chat, seq, request }).await
        }
        (Notification::TurnEnded(end), _, Some(hook)) => {
            hook(TurnNotification { chat, seq, end }).await
        }
        _ => Ok(()),
    }
}

pub(super) async fn deliver(scope: &Scope, seq: u64, notification: &Notification) {
    let (mut wait, limit) =
        (FIRST_WAIT, Duration::from_secs(scope.services.limits().tool_call_seconds));
    loop {
        let error =
            match tokio::time::timeout(limit, guarded(call_hook(scope, seq, notification.clone())))
                .await
            {
                Ok(Ok(Ok(()))) => return,
                Ok(Ok(Err(error))) => error,
                Ok(Err(())) => "it panicked".to_owned(),
                Err(_) => "it timed out".to_owned(),
            };
        tracing::warn!(chat = %scope.chat.id, seq, error, "a hook failed and will be called again");
        tokio::time::sleep(wait).await;
        wait = (wait * 2).min(LONGEST_WAIT);
    }
}
