//! Streaming a reply that is already written.

use std::time::Duration;

use oda_chat::Reply;

use crate::model::Progress;

/// Tells `progress` of a finished reply as if it were being written.
pub(super) async fn stream(reply: &Reply, pace: Option<Duration>, progress: &mut dyn Progress) {
    if !reply.reasoning.is_empty() {
        progress.reasoning(&reply.reasoning);
    }
    match pace {
        None if reply.text.is_empty() => {}
        None => progress.text(&reply.text),
        Some(pause) => {
            for word in reply.text.split_inclusive(' ') {
                tokio::time::sleep(pause).await;
                progress.text(word);
            }
        }
    }
}
