//! These run on Tokio's paused clock, so their times are exact.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use oda_agents::model::ModelErrorKind::{self, Fatal, Overflow, RateLimited, Transient};
use oda_agents::model::{
    Model, ModelError, ModelRequest, Prices, Progress, Retry, ScriptedModel, SharedModel, Wait,
};
use oda_chat::{Reply, Usage};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::{SILENCE, Viewer, hello};

const SECOND: Duration = Duration::from_secs(1);

fn error(kind: ModelErrorKind) -> ModelError {
    ModelError::new(kind, "It broke.")
}

fn failing(error: ModelError) -> ScriptedModel {
    ScriptedModel::from_fn(move |_| Err(error.clone())).recording()
}

fn failing_once(error: ModelError) -> ScriptedModel {
    let fine = || Ok(Reply::say("Fine."));
    ScriptedModel::from_results([Err(error), fine(), fine()]).recording()
}

#[tokio::test(start_paused = true)]
async fn retries_are_announced_back_off_and_give_up_within_twenty_seconds() {
    let (mut viewer, start) = (Viewer::default(), Instant::now());
    let model = SharedModel::new(failing(error(Transient)));
    let failure = model.reply(&hello(), SILENCE, &mut viewer).await.unwrap_err();
    assert_eq!(failure.message, "It broke. Gave up after 6 attempts.");
    let delays: Vec<_> = viewer.retries.iter().map(|(_, delay)| *delay).collect();
    assert!(delays.len() == 5 && delays[0] <= SECOND / 2 && delays.is_sorted(), "{delays:?}");
    assert!((7 * SECOND..20 * SECOND).contains(&start.elapsed()));

    let mut other = Viewer::default();
    model.reply(&hello(), SILENCE, &mut other).await.unwrap_err();
    assert_ne!(viewer.retries, other.retries, "there is no jitter");
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_or_an_overflow_is_not_retried() {
    for kind in [Fatal, Overflow] {
        let script = failing(error(kind));
        let failure = SharedModel::new(script.clone()).reply(&hello(), SILENCE, &mut ()).await;
        assert_eq!((failure, script.requests().len()), (Err(error(kind)), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_a_minimum_that_holds_back_every_chat_even_after_a_cancel() {
    let script = failing_once(error(RateLimited).retry_after(7 * SECOND));
    let (model, start) = (SharedModel::new(script.clone()), Instant::now());
    let mut viewer = Viewer::default();
    timeout(SECOND, model.reply(&hello(), SILENCE, &mut viewer)).await.unwrap_err();
    assert!(viewer.retries[0].1 >= 7 * SECOND);
    model.clone().reply(&hello(), SILENCE, &mut ()).await.unwrap();
    assert_eq!((start.elapsed(), script.requests().len()), (7 * SECOND, 2));
}

/// Refuses one request in `every` at once, with no hint, and takes 20 ms over each other one.
fn refusing(every: u32) -> ScriptedModel {
    let sent = AtomicU32::new(0);
    let answer = move |_: &_| match sent.fetch_add(1, Relaxed) % every {
        0 => Err(error(RateLimited)),
        _ => Ok(Reply::say("Fine.")),
    };
    ScriptedModel::from_fn(answer).paced(SECOND / 50).recording()
}

/// Starts `chats` requests at once, each of which gives the time that it took.
fn crowd(model: &SharedModel, chats: usize) -> JoinSet<Duration> {
    let start = Instant::now();
    let one = |model: SharedModel| async move {
        model.reply(&hello(), SILENCE, &mut ()).await.unwrap();
        start.elapsed()
    };
    std::iter::repeat_n(model.clone(), chats).map(one).collect()
}

#[tokio::test(start_paused = true)]
async fn a_stray_refusal_with_no_hint_delays_only_its_own_request() {
    let times = crowd(&refusing(100).into(), 1_000).join_all().await;
    assert_eq!(times.iter().filter(|time| **time > SECOND / 10).count(), 10);
}

#[tokio::test(start_paused = true)]
async fn many_refusals_with_no_hint_hold_back_every_chat() {
    for (every, sent_before_the_pause) in [(1, 5), (3, 13)] {
        let script = refusing(every);
        let _chats = crowd(&script.clone().into(), 1_000);
        tokio::time::sleep(SECOND / 5).await;
        assert_eq!(script.requests().len(), sent_before_the_pause);
    }
}

#[tokio::test(start_paused = true)]
async fn with_one_attempt_a_hint_past_the_cap_fails_at_once_and_says_when_to_retry() {
    let model = SharedModel::new(failing_once(error(RateLimited).retry_after(1_800 * SECOND)));
    let (model, start) = (model.retry(Retry::NEVER), Instant::now());
    let failure = model.reply(&hello(), SILENCE, &mut ()).await.unwrap_err();
    assert_eq!(failure.message, "It broke. Try again in 30 minutes.");
    let other = model.clone().reply(&hello(), SILENCE, &mut ()).await.unwrap_err();
    assert!(other.message.ends_with("Try again in 30 minutes."), "{other}");
    assert_eq!(start.elapsed(), Duration::ZERO);
    tokio::time::sleep(2 * SECOND).await;
    model.reply(&hello(), SILENCE, &mut ()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_on_a_rate_limit_is_shown_and_is_no_retry() {
    let paused = SharedModel::new(failing_once(error(RateLimited).retry_after(30 * SECOND)));
    let limited = SharedModel::new(ScriptedModel::from_fn(|_| Ok(Reply::say("Fine."))));
    for model in [paused.retry(Retry::NEVER), limited.requests_per_minute(1)] {
        let mut viewer = Viewer::default();
        let _ = model.reply(&hello(), SILENCE, &mut viewer).await;
        assert!(viewer.waits.is_empty());
        model.reply(&hello(), SILENCE, &mut viewer).await.unwrap();
        assert_eq!((viewer.waits, viewer.retries), (vec![Some(Wait::RateLimit), None], vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn silence_is_counted_from_the_last_word() {
    let script = ScriptedModel::from_fn(|_| Ok(Reply::say("a b c d e f"))).paced(4 * SECOND);
    let model = SharedModel::new(script).retry(Retry::NEVER);
    model.reply(&hello(), 5 * SECOND, &mut ()).await.unwrap();
    model.reply(&hello(), Duration::MAX, &mut ()).await.unwrap();
    let failure = model.reply(&hello(), 3 * SECOND, &mut ()).await.unwrap_err();
    assert_eq!(failure, ModelError::new(Transient, "The model scripted was silent for 3 seconds."));
}

#[tokio::test(start_paused = true)]
async fn the_fallback_answers_once_the_model_has_given_up_and_charges_its_own_prices() {
    let mut usage = Usage::new(1_000, 10);
    usage.cached_tokens = 400;
    let spare = ScriptedModel::new([Reply::say("Spare.").with_usage(usage)]).named("spare");
    let spare = SharedModel::new(spare).prices(Prices::per_million(3.0, 15.0).cached_input(0.3));
    let model = SharedModel::new(failing(error(Transient))).retry(Retry::new(2, SECOND));
    let model = model.prices(Prices::per_million(99.0, 99.0)).fallback(spare);
    let mut viewer = Viewer::default();
    let reply = model.reply(&hello(), SILENCE, &mut viewer).await.unwrap();
    assert_eq!((&*reply.text, reply.usage.cost_micros), ("Spare.", 1_800 + 120 + 150));
    assert!(viewer.retries[1].0.ends_with("Falling back to spare."));

    let both = model.reply(&hello(), SILENCE, &mut ()).await.unwrap_err().message;
    assert!(both.starts_with("It broke.") && both.ends_with("no more replies."), "{both}");
}

#[tokio::test]
async fn an_overflow_is_left_to_compaction_and_not_to_the_fallback() {
    let model = SharedModel::new(failing(error(Overflow)));
    let model = model.fallback(ScriptedModel::new([Reply::say("Spare.")]));
    assert_eq!(model.reply(&hello(), SILENCE, &mut ()).await, Err(error(Overflow)));
}

#[test]
fn an_instant_model_answers_on_the_first_poll_with_no_runtime() {
    let (model, request) = (SharedModel::new(ScriptedModel::new([Reply::say("Hi.")])), hello());
    let mut progress = ();
    let reply = std::pin::pin!(model.reply(&request, SILENCE, &mut progress));
    assert!(reply.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_ready());
}

/// Has read 1,000 tokens, and sends `pings` keep-alives, one a minute, before it goes quiet.
struct Thinker {
    pings: u32,
}

#[async_trait::async_trait]
impl Model for Thinker {
    fn name(&self) -> &str {
        "thinker"
    }

    async fn reply(
        &self,
        _: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        progress.used(Usage::new(1_000, 0));
        for _ in 0..self.pings {
            tokio::time::sleep(60 * SECOND).await;
            progress.still_reasoning();
        }
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn hidden_reasoning_lasts_while_keep_alives_come_up_to_a_cap_and_is_paid_for() {
    for (pings, minutes, kind, words) in
        [(20, 25, Transient, "silent for 5 minutes"), (999, 60, Fatal, "reasoned for 60 minutes")]
    {
        let model = SharedModel::new(Thinker { pings }).prices(Prices::per_million(2.0, 0.0));
        let (model, start) = (model.retry(Retry::NEVER), Instant::now());
        let failure = model.reply(&hello(), SILENCE, &mut ()).await.unwrap_err();
        assert_eq!((failure.kind, start.elapsed()), (kind, minutes * 60 * SECOND));
        assert!(failure.message.contains(words) && failure.usage.cost_micros == 2_000, "{failure}");
    }
}
