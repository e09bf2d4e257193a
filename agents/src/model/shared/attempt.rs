//! One attempt at a reply: it ends if the model goes quiet, and what it used is priced.

use std::time::Duration;

use oda_chat::{Reply, Usage};
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep};

use super::retry::in_words;
use crate::model::capacity::Permit;
use crate::model::{Model, ModelError, ModelErrorKind, ModelRequest, Prices, Progress, Wait};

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
    /// Whether it showed any text or reasoning.
    pub(super) has_streamed: bool,
    /// Whether its permit lapsed while it waited for a connection or for memory.
    pub(super) is_withdrawn: bool,
}

/// Makes one attempt, which fails once nothing of substance has come for `silence`.
pub(super) async fn attempt(
    model: &dyn Model,
    request: &ModelRequest,
    silence: Duration,
    prices: Option<&Prices>,
    permit: &Permit<'_>,
    progress: &mut dyn Progress,
) -> (Result<Reply, ModelError>, Report) {
    let activity = &Mutex::new(Activity::now());
    let mut listener = Listener {
        progress,
        activity,
        prices,
        permit,
        usage: Usage::default(),
        report: Report::default(),
    };
    let time_out = async {
        loop {
            let left = activity.lock().time_left(model.name(), silence)?;
            Box::pin(sleep(left)).await;
        }
    };
    let mut result = tokio::select! {
        biased;
        result = model.reply(request, &mut listener) => result,
        // A flood of keep-alives would leave the task no budget for its timer.
        error = unconstrained(time_out) => error,
    };
    match &mut result {
        Ok(reply) => listener.price(&mut reply.usage),
        Err(error) => listener.charge(error),
    }
    (result, listener.report)
}

/// When the model was last heard from.
struct Activity {
    last_content: Instant,
    /// Of content, or of a keep-alive during reasoning.
    last_sign: Instant,
    is_queued: bool,
}

impl Activity {
    fn now() -> Self {
        let now = Instant::now();
        Self { last_content: now, last_sign: now, is_queued: false }
    }

    fn time_left(&self, model: &str, silence: Duration) -> Result<Duration, ModelError> {
        if self.is_queued {
            return Ok(silence);
        }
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
    activity: &'a Mutex<Activity>,
    prices: Option<&'a Prices>,
    permit: &'a Permit<'a>,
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

    /// The request may be dropped before it ends, and is paid for all the same.
    fn pass_usage_on(&mut self) {
        let mut usage = self.usage;
        self.price(&mut usage);
        self.progress.used(usage);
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
        *self.activity.lock() = Activity::now();
        self.report.has_streamed = true;
        self.progress.text(delta);
    }

    fn reasoning(&mut self, delta: &str) {
        *self.activity.lock() = Activity::now();
        self.report.has_streamed = true;
        self.progress.reasoning(delta);
    }

    fn alive(&mut self) {
        *self.activity.lock() = Activity::now();
        self.progress.alive();
    }

    fn still_reasoning(&mut self) {
        self.activity.lock().last_sign = Instant::now();
    }

    fn used(&mut self, usage: Usage) {
        self.usage = usage;
        self.pass_usage_on();
    }

    fn wrote_cache(&mut self, tokens: u64) {
        if std::mem::replace(&mut self.report.cache_written_tokens, tokens) != tokens {
            self.pass_usage_on();
        }
    }

    fn identified(&mut self, id: &str, model: &str) {
        self.report.identity = Some(Box::new([id.to_owned(), model.to_owned()]));
    }

    fn notice(&mut self, text: &str) {
        self.progress.notice(text);
    }

    fn retrying(&mut self, error: &ModelError, delay: Duration) {
        *self.activity.lock() = Activity::now();
        let mut error = error.clone();
        self.charge(&mut error);
        let retried_tokens = self.report.retried_tokens.saturating_add(error.usage.tokens());
        self.usage = Usage::default();
        self.report = Report { retried_tokens, ..Report::default() };
        self.progress.retrying(&error, delay);
    }

    fn waiting(&mut self, wait: Option<Wait>) {
        self.progress.waiting(wait);
    }

    fn queued(&mut self) {
        self.activity.lock().is_queued = true;
        self.permit.suspend();
    }

    fn dequeued(&mut self) -> Result<(), ModelError> {
        *self.activity.lock() = Activity::now();
        if self.permit.resume() {
            return Ok(());
        }
        self.report.is_withdrawn = true;
        Err(ModelError::new(ModelErrorKind::RateLimited, "The request has to queue again."))
    }
}
