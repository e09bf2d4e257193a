//! Ends an attempt whose model has gone quiet.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use oda_chat::Reply;
use tokio::time::{Instant, Sleep, sleep};

use super::retry::in_words;
use super::{Model, ModelError, ModelErrorKind, ModelRequest, Progress};

/// Makes one attempt, which fails once nothing of substance has come for `silence`. With the
/// reply come the tokens that it wrote to the cache.
///
/// A model that answers at once costs no timer, and a delta costs no more than a flag.
pub(super) async fn attempt(
    model: &dyn Model,
    request: &ModelRequest,
    silence: Duration,
    progress: &mut dyn Progress,
) -> Result<(Reply, u64), ModelError> {
    let heard = &AtomicBool::new(false);
    let mut listener = Listener { progress, heard, cache_written_tokens: 0 };
    let mut reply = model.reply(request, &mut listener);
    let mut watch: Option<(Instant, Pin<Box<Sleep>>)> = None;
    let reply = poll_fn(move |cx| {
        if let Poll::Ready(result) = reply.as_mut().poll(cx) {
            return Poll::Ready(result);
        }
        let (last_heard, alarm) =
            watch.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(silence))));
        if heard.swap(false, Relaxed) {
            *last_heard = Instant::now();
        }
        // The clock decides: under a flood of keep-alives the task has no budget left for the alarm.
        while let Some(left) = silence.checked_sub(last_heard.elapsed()).filter(|t| !t.is_zero()) {
            std::task::ready!(alarm.as_mut().poll(cx));
            alarm.set(sleep(left));
        }
        let message = format!("The model {} was silent for {}.", model.name(), in_words(silence));
        Poll::Ready(Err(ModelError::new(ModelErrorKind::Transient, message)))
    })
    .await?;
    Ok((reply, listener.cache_written_tokens))
}

struct Listener<'a> {
    progress: &'a mut dyn Progress,
    heard: &'a AtomicBool,
    cache_written_tokens: u64,
}

impl Progress for Listener<'_> {
    fn text(&mut self, delta: &str) {
        self.heard.store(true, Relaxed);
        self.progress.text(delta);
    }

    fn reasoning(&mut self, delta: &str) {
        self.heard.store(true, Relaxed);
        self.progress.reasoning(delta);
    }

    fn alive(&mut self) {
        self.heard.store(true, Relaxed);
        self.progress.alive();
    }

    fn wrote_cache(&mut self, tokens: u64) {
        self.cache_written_tokens = tokens;
    }

    fn retrying(&mut self, error: &ModelError, delay: Duration) {
        self.heard.store(true, Relaxed);
        self.progress.retrying(error, delay);
    }
}
