//! One attempt at a reply: it ends if the model goes quiet, and what it used is priced.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use oda_chat::{Reply, Usage};
use tokio::time::{Instant, Sleep, sleep};

use super::retry::in_words;
use super::{Model, ModelError, ModelErrorKind, ModelRequest, Prices, Progress};

/// Keep-alives during hidden reasoning stretch the silence limit to this many times its length.
const THINKING_SILENCES: u32 = 12;

/// What a model said of an attempt, besides its result.
#[derive(Default)]
pub(super) struct Report {
    pub(super) cache_written_tokens: u64,
    /// The tokens of the requests that the model itself withdrew and made again.
    pub(super) retried_tokens: u64,
    /// The server's id for the reply, and its name for the model.
    pub(super) identity: Option<Box<[String; 2]>>,
}

/// Makes one attempt, which fails once nothing of substance has come for `silence`.
///
/// A model that answers at once costs no timer, and a delta costs no more than a flag.
pub(super) async fn attempt(
    model: &dyn Model,
    request: &ModelRequest,
    silence: Duration,
    prices: Option<&Prices>,
    progress: &mut dyn Progress,
) -> (Result<Reply, ModelError>, Report) {
    let heard = &Heard::default();
    let mut listener =
        Listener { progress, heard, prices, usage: Usage::default(), report: Report::default() };
    let mut reply = model.reply(request, &mut listener);
    let mut watch: Option<Watch> = None;
    let mut result = poll_fn(move |cx| {
        if let Poll::Ready(result) = reply.as_mut().poll(cx) {
            return Poll::Ready(result);
        }
        let watch = watch.get_or_insert_with(|| Watch::new(silence));
        watch.note(heard);
        // The clock decides: under a flood of keep-alives the task has no budget left for the alarm.
        loop {
            let left = watch.time_left(model.name(), silence)?;
            std::task::ready!(watch.alarm.as_mut().poll(cx));
            watch.alarm.set(sleep(left));
        }
    })
    .await;
    match &mut result {
        Ok(reply) => listener.price(&mut reply.usage),
        Err(error) => listener.charge(error),
    }
    (result, listener.report)
}

/// What has come since the attempt was last polled.
#[derive(Default)]
struct Heard {
    content: AtomicBool,
    keep_alive: AtomicBool,
}

struct Watch {
    last_content: Instant,
    /// Of content, or of a keep-alive during reasoning.
    last_sign: Instant,
    alarm: Pin<Box<Sleep>>,
}

impl Watch {
    fn new(silence: Duration) -> Self {
        let now = Instant::now();
        Self { last_content: now, last_sign: now, alarm: Box::pin(sleep(silence)) }
    }

    fn note(&mut self, heard: &Heard) {
        if heard.content.swap(false, Relaxed) {
            self.last_content = Instant::now();
            self.last_sign = self.last_content;
        }
        if heard.keep_alive.swap(false, Relaxed) {
            self.last_sign = Instant::now();
        }
    }

    fn time_left(&self, model: &str, silence: Duration) -> Result<Duration, ModelError> {
        let (now, cap) = (Instant::now(), silence.saturating_mul(THINKING_SILENCES));
        let until_silent = silence.saturating_sub(now - self.last_sign);
        let until_cap = cap.saturating_sub(now - self.last_content);
        if until_silent.is_zero() {
            let message = format!("The model {model} was silent for {}.", in_words(silence));
            Err(ModelError::new(ModelErrorKind::Transient, message))
        } else if until_cap.is_zero() {
            // Another attempt would take as long, and be paid for too.
            let message = format!(
                "The model {model} reasoned for {} with nothing to show. Lower its \
                 reasoning_effort, or raise the limit model_silence_seconds.",
                in_words(cap)
            );
            Err(ModelError::new(ModelErrorKind::Fatal, message))
        } else {
            Ok(until_silent.min(until_cap))
        }
    }
}

struct Listener<'a> {
    progress: &'a mut dyn Progress,
    heard: &'a Heard,
    prices: Option<&'a Prices>,
    /// What the request under way has used so far.
    usage: Usage,
    report: Report,
}

impl Listener<'_> {
    fn price(&self, usage: &mut Usage) {
        if let Some(prices) = self.prices {
            usage.cost_micros = prices.cost_micros(usage, self.report.cache_written_tokens);
        }
    }

    /// Gives `error` the priced usage of the request that it ended.
    fn charge(&self, error: &mut ModelError) {
        if error.usage == Usage::default() {
            error.usage = self.usage;
        }
        self.price(&mut error.usage);
    }
}

impl Progress for Listener<'_> {
    fn text(&mut self, delta: &str) {
        self.heard.content.store(true, Relaxed);
        self.progress.text(delta);
    }

    fn reasoning(&mut self, delta: &str) {
        self.heard.content.store(true, Relaxed);
        self.progress.reasoning(delta);
    }

    fn alive(&mut self) {
        self.heard.content.store(true, Relaxed);
        self.progress.alive();
    }

    fn still_reasoning(&mut self) {
        self.heard.keep_alive.store(true, Relaxed);
    }

    fn used(&mut self, usage: Usage) {
        self.usage = usage;
    }

    fn wrote_cache(&mut self, tokens: u64) {
        self.report.cache_written_tokens = tokens;
    }

    fn identified(&mut self, id: &str, model: &str) {
        self.report.identity = Some(Box::new([id.to_owned(), model.to_owned()]));
    }

    fn notice(&mut self, text: &str) {
        self.progress.notice(text);
    }

    fn retrying(&mut self, error: &ModelError, delay: Duration) {
        self.heard.content.store(true, Relaxed);
        let mut error = error.clone();
        self.charge(&mut error);
        let retried_tokens = self.report.retried_tokens.saturating_add(error.usage.tokens());
        self.usage = Usage::default();
        self.report = Report { retried_tokens, ..Report::default() };
        self.progress.retrying(&error, delay);
    }
}
