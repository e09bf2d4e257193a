//! What a run has to find out from the end of a chat's log.

use oda::{CallRef, Chat, ChatView, Error, Event, Record, Status};

/// The events from the last one that `is_start` picks up to `seq`, or all if it picks none.
pub(super) async fn since_last(
    chat: &Chat,
    seq: u64,
    is_start: impl Fn(&Event) -> bool,
) -> Result<Vec<Record>, Error> {
    const PAGE: u64 = 16;
    let (mut newest_first, mut end) = (Vec::new(), seq);
    'pages: while end > 0 {
        let after = end.saturating_sub(PAGE);
        for record in between(chat, after, end).await?.into_iter().rev() {
            let found = is_start(&record.event);
            newest_first.push(record);
            if found {
                break 'pages;
            }
        }
        end = after;
    }
    newest_first.reverse();
    Ok(newest_first)
}

async fn between(chat: &Chat, mut after: u64, end: u64) -> Result<Vec<Record>, Error> {
    let mut records = Vec::new();
    while after < end {
        let page = chat.events(after, (end - after) as usize).await?;
        after = page.last().map_or(end, |last| last.seq);
        records.extend(page);
    }
    Ok(records)
}

/// The calls that wait for the client. A call of the host's that waits for a webhook was started
/// first, and is never among them: a client must not be able to forge its result.
pub(super) async fn client_calls(chat: &Chat, view: &ChatView) -> Result<Vec<CallRef>, Error> {
    if view.status == Status::Idle {
        return Ok(Vec::new());
    }
    let is_start = |event: &Event| matches!(event, Event::Reply(_) | Event::TurnStarted);
    let (mut started, mut waiting) = (Vec::new(), Vec::new());
    for record in since_last(chat, view.seq, is_start).await? {
        match record.event {
            Event::CallStarted { call, .. } => started.push(call),
            Event::CallDeferred { call, .. } if !started.contains(&call) => waiting.push(call),
            Event::CallFinished(result) => waiting.retain(|&call| call != result.call),
            _ => {}
        }
    }
    Ok(waiting.into_iter().map(|call| CallRef { chat: chat.id(), call }).collect())
}
