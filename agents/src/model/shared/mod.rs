//! A model as many chats use it.

mod attempt;
mod call;
mod prices;
mod retry;
mod summary;
mod telemetry;

use std::sync::Arc;

use oda_chat::{File, Text};

use super::Model;
use super::capacity::{Limiter, RateLimits};
use super::request::BYTES_PER_TOKEN;

pub use prices::Prices;
pub use retry::Retry;

/// A cloneable handle on a [`Model`], which adds retries, limits, prices and a fallback.
///
/// Clones share their limits and slow down together. Set it up first, and clone it afterwards.
#[derive(Clone, derive_more::Debug)]
#[must_use]
pub struct SharedModel(#[debug("{:?}", self.name())] Arc<Inner>);

#[derive(Clone)]
struct Inner {
    model: Arc<dyn Model>,
    name: Option<Text>,
    context_tokens: Option<u64>,
    retry: Retry,
    prices: Option<Prices>,
    fallback: Option<SharedModel>,
    limiter: Arc<Limiter>,
}

impl<M: Model> From<M> for SharedModel {
    fn from(model: M) -> Self {
        Self::new(model)
    }
}

impl SharedModel {
    /// Shares `model`, with the default [`Retry`] and no limits but those that its server shows.
    pub fn new(model: impl Model) -> Self {
        let limiter = Limiter::shared(model.capacity_key(), RateLimits::default());
        Self(Arc::new(Inner {
            model: Arc::new(model),
            name: None,
            context_tokens: None,
            retry: Retry::default(),
            prices: None,
            fallback: None,
            limiter,
        }))
    }

    /// Sets the name by which a person picks it, in place of the model's own.
    pub fn named(self, name: impl Into<Text>) -> Self {
        self.with(|inner| inner.name = Some(name.into()))
    }

    /// Sets the size of its window, so that chats are compacted before they fill it.
    pub fn context_tokens(self, tokens: u64) -> Self {
        self.with(|inner| inner.context_tokens = Some(tokens))
    }

    /// Sets how failed attempts are retried.
    pub fn retry(self, retry: Retry) -> Self {
        self.with(|inner| inner.retry = retry)
    }

    /// Sets the prices from which each reply's [`cost_micros`](oda_chat::Usage::cost_micros) is worked out.
    pub fn prices(self, prices: Prices) -> Self {
        self.with(|inner| inner.prices = Some(prices))
    }

    /// Asks `model` for any reply that this one has failed to give, unless the chat is too long
    /// or a safety system blocked it.
    pub fn fallback(self, model: impl Into<SharedModel>) -> Self {
        self.with(|inner| inner.fallback = Some(model.into()))
    }

    /// Limits the requests under way at once. Zero lifts the limit.
    pub fn concurrent_requests(self, most: u32) -> Self {
        self.limit(|limits| limits.concurrent_requests = most)
    }

    /// Limits requests to an allowance of `most` that refills in a minute. Zero lifts the limit.
    pub fn requests_per_minute(self, most: u32) -> Self {
        self.limit(|limits| limits.requests_per_minute = most)
    }

    /// Limits the tokens read and written in the same way. Zero lifts the limit.
    pub fn tokens_per_minute(self, most: u64) -> Self {
        self.limit(|limits| limits.tokens_per_minute = most)
    }

    fn with(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    fn limit(self, change: impl FnOnce(&mut RateLimits)) -> Self {
        let mut limits = self.0.limiter.limits;
        change(&mut limits);
        self.with(|inner| inner.limiter = Limiter::shared(inner.model.capacity_key(), limits))
    }

    /// The name by which a person picks it.
    pub fn name(&self) -> &str {
        self.0.name.as_deref().unwrap_or_else(|| self.0.model.name())
    }
}

/// How the runtime uses it.
#[doc(hidden)]
impl SharedModel {
    /// The size of its window, if that is known.
    pub fn window(&self) -> Option<u64> {
        self.0.context_tokens
    }

    /// Says why the model cannot take `file`, if it cannot.
    pub fn check_file(&self, file: &File) -> Result<(), String> {
        let attachment = file.attachment();
        let tokens = attachment.bytes / BYTES_PER_TOKEN;
        let checked = match self.window() {
            Some(window) if attachment.is_text() && tokens > window => {
                Err(format!("the file has about {tokens} tokens, and the window is {window}"))
            }
            _ => self.0.model.media().check(attachment, file.content()),
        };
        let (model, file) = (self.name(), &attachment.name);
        checked.map_err(|reason| format!("The model {model} cannot read {file}: {reason}."))
    }
}
