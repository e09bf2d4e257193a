//! Getting one reply: attempts on a model, and then on its fallbacks.

use std::collections::VecDeque;
use std::time::Duration;

use oda_chat::{Reply, Usage};
use tracing::{Instrument, Span};

use super::retry::in_words;
use super::{Inner, SharedModel, attempt, telemetry};
use crate::model::capacity::{Queueing, Refusal};
use crate::model::request::BYTES_PER_TOKEN;
use crate::model::{ModelError, ModelErrorKind, ModelRequest, Progress};

/// The wait before going back to a model that was left for its rate limit.
const RETURN_DELAY: Duration = Duration::from_secs(3);
/// After so many refusals of one request, an overload uses up attempts however busy the server is.
const MAX_OVERLOADS: u32 = 20;

struct Call<'a> {
    request: &'a ModelRequest,
    silence: Duration,
    progress: &'a mut dyn Progress,
    /// Whether the last attempt showed text, which is now void.
    has_streamed: bool,
    has_reported_refusal: bool,
}

#[doc(hidden)]
impl SharedModel {
    /// Gets a reply, within the limits and with retries. An attempt that is quiet for longer than
    /// `silence` fails; waiting for a turn does not count. Dropping the future cancels it.
    pub async fn reply(
        &self,
        request: &ModelRequest,
        silence: Duration,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        let (has_streamed, has_reported_refusal) = (false, false);
        Call { request, silence, progress, has_streamed, has_reported_refusal }.run(self).await
    }
}

impl Call<'_> {
    /// Asks each model in turn. Those that were only rate-limited are then asked again and again.
    async fn run(&mut self, mut model: &SharedModel) -> Result<Reply, ModelError> {
        let (mut limited, mut is_return) = (VecDeque::new(), false);
        let mut earlier = String::new();
        loop {
            let fallback = model.0.fallback.as_ref().filter(|_| !is_return);
            let may_wait = model.0.retry.attempts > 1;
            let is_patient = may_wait && fallback.is_none() && limited.is_empty();
            let queueing = Queueing {
                delay: if is_return { RETURN_DELAY } else { Duration::ZERO },
                times_turned_back: 0,
                patience: (!is_patient).then_some(model.0.retry.max_delay),
            };
            let span = telemetry::span(&*model.0.model, self.request);
            let result = self.ask(model, queueing, &span).instrument(span.clone()).await;
            let Err(mut error) = result else { return result };
            telemetry::record_error(&span, &error);
            let is_limited = error.kind == ModelErrorKind::RateLimited;
            if is_limited && may_wait {
                limited.push_back(model);
            }
            let is_final = matches!(error.kind, ModelErrorKind::Overflow | ModelErrorKind::Blocked);
            let Some(next) = fallback.or_else(|| limited.pop_front()).filter(|_| !is_final) else {
                error.message.insert_str(0, &earlier);
                return Err(error);
            };
            if fallback.is_some() {
                earlier += &format!("{} Its fallback {} failed too. ", error.message, next.name());
                error.message += &format!(" Falling back to {}.", next.name());
                self.report(&error, Duration::ZERO, false);
            } else {
                error.message += &format!(" Waiting for {}.", next.name());
                self.report(&error, RETURN_DELAY, is_limited);
            }
            (model, is_return) = (next, fallback.is_none());
        }
    }

    /// Makes attempts on one model, until one succeeds or the policy gives up.
    async fn ask(
        &mut self,
        shared: &SharedModel,
        mut queueing: Queueing,
        span: &Span,
    ) -> Result<Reply, ModelError> {
        let Inner { model, retry, prices, limiter, .. } = &*shared.0;
        let (request, silence) = (self.request, self.silence);
        let (mut failures, mut refusals) = (0, 0u32);
        loop {
            let permit = limiter.acquire(request, &queueing, self.progress).await;
            let permit = permit.map_err(|left| paused(shared.name(), left))?;
            let (result, report) = attempt::attempt(
                &**model,
                request,
                silence,
                prices.as_ref(),
                &permit,
                self.progress,
            )
            .await;
            let error = match result {
                Ok(reply) => {
                    let tokens = match reply.usage.tokens() {
                        0 => permit.charged_tokens + estimated_output_tokens(&reply),
                        counted => counted,
                    };
                    permit.on_replied();
                    permit.settle(tokens.saturating_add(report.retried_tokens));
                    telemetry::record_reply(span, &reply, &report);
                    return Ok(reply);
                }
                Err(error) => error,
            };
            queueing.delay = Duration::ZERO;
            queueing.times_turned_back = queueing.times_turned_back.saturating_add(1);
            if report.is_withdrawn {
                continue;
            }
            self.has_streamed = report.has_streamed;
            // The limiter learns before the permit is freed, so that no waiting request slips through.
            let refusal = match error.is_refusal() {
                true => permit.on_refused(error.retry_after, retry.first_delay),
                false => Refusal::default(),
            };
            permit.settle(error.usage.tokens().saturating_add(report.retried_tokens));
            let is_limited = error.kind == ModelErrorKind::RateLimited;
            let is_only_full = is_limited || (refusal.is_busy && refusals < MAX_OVERLOADS);
            if is_only_full && queueing.patience.is_none() {
                refusals = refusals.saturating_add(1);
                queueing.delay = retry.refusal_delay(&error, refusals, refusal.is_paced);
                self.report(&error, queueing.delay, true);
            } else {
                failures += 1;
                let delay = retry.delay(&error, failures)?;
                self.report(&error, delay, is_limited);
                Box::pin(tokio::time::sleep(delay)).await;
            }
        }
    }

    /// Tells of a retry. Each is stored, and refusals can go on for hours, so after the first of
    /// those it tells only of one that leaves text to withdraw or tokens to count.
    fn report(&mut self, error: &ModelError, delay: Duration, is_refusal: bool) {
        let has_streamed = std::mem::take(&mut self.has_streamed);
        let is_repeat = is_refusal && std::mem::replace(&mut self.has_reported_refusal, true);
        if !is_repeat || has_streamed || error.usage != Usage::default() {
            tracing::info!(?delay, error.type = telemetry::error_type(error), "retrying");
            self.progress.retrying(error, delay);
        }
    }
}

fn paused(model: &str, left: Duration) -> ModelError {
    let why = format!(
        "The server of the model {model} is refusing requests. Try again in {}.",
        in_words(left)
    );
    ModelError::new(ModelErrorKind::RateLimited, why).retry_after(left)
}

/// A guess at the tokens written, for a server that counts none.
fn estimated_output_tokens(reply: &Reply) -> u64 {
    let calls: usize = reply.calls.iter().map(|call| call.name.len() + call.arguments.len()).sum();
    (reply.text.len() + reply.reasoning.len() + calls) as u64 / BYTES_PER_TOKEN
}
