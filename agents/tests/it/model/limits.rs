//! These run on Tokio's paused clock, so their times are exact.

use std::sync::Arc;
use std::time::Duration;

use oda_agents::model::{ModelError, ModelErrorKind, ScriptedModel, SharedModel};
use oda_chat::{Reply, Usage};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{SILENCE, request, user};

const SECOND: Duration = Duration::from_secs(1);

/// Takes a second for each reply, and reports `tokens`.
fn model(tokens: u64) -> SharedModel {
    let usage = Usage::new(tokens, 0);
    ScriptedModel::from_fn(move |_| Ok(Reply::say("Hi.").with_usage(usage))).paced(SECOND).into()
}

/// Starts `chats` requests, each of which gives the seconds that it took.
fn start(model: &SharedModel, owner: &str, text: &str, chats: usize) -> JoinSet<u64> {
    let mut request = request(&[user(text)]);
    request.chat = Arc::new(super::chat(|chat| chat.owner = owner.into()));
    let one = |_| {
        let (model, request, start) = (model.clone(), request.clone(), Instant::now());
        async move {
            // Waiting for a turn is not silence.
            model.reply(&request, 2 * SECOND, &mut ()).await.unwrap();
            start.elapsed().as_secs_f64().round() as u64
        }
    };
    (0..chats).map(one).collect()
}

#[tokio::test(start_paused = true)]
async fn no_more_requests_run_at_once_than_the_limit() {
    let model = model(0).concurrent_requests(2);
    assert_eq!(start(&model, "a", "Hi.", 7).join_all().await, [1, 1, 2, 2, 3, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn past_the_allowance_requests_are_spread_over_the_minute() {
    let model = model(0).requests_per_minute(3);
    assert_eq!(start(&model, "a", "Hi.", 5).join_all().await, [1, 1, 1, 21, 41]);
}

#[tokio::test(start_paused = true)]
async fn tokens_are_charged_as_the_server_counts_them() {
    let model = model(9_000).tokens_per_minute(6_000);
    assert_eq!(start(&model, "a", "Hi.", 1).join_all().await, [1]);
    assert_eq!(start(&model, "a", "Hi.", 1).join_all().await, [31]);
}

#[tokio::test(start_paused = true)]
async fn a_request_larger_than_the_allowance_runs_and_a_guess_too_high_is_refunded() {
    let model = model(10).tokens_per_minute(1_000);
    assert_eq!(start(&model, "a", &"word ".repeat(2_000), 2).join_all().await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_user_with_a_thousand_chats_does_not_starve_one_with_a_single_chat() {
    for model in [model(0).concurrent_requests(1), model(0).requests_per_minute(60)] {
        let crowd = start(&model, "many", "Hi.", 1_000);
        sleep(SECOND / 10).await;
        for _ in 0..5 {
            let seconds = start(&model, "one", "Hi.", 1).join_all().await[0];
            assert!(seconds <= 3, "waited {seconds} s");
        }
        assert_eq!(crowd.join_all().await.len(), 1_000);
    }
}

#[tokio::test(start_paused = true)]
async fn cancelled_requests_give_up_their_slots_and_places() {
    let model = model(0).concurrent_requests(1);
    let mut crowd = start(&model, "a", "Hi.", 50);
    sleep(SECOND / 2).await;
    crowd.shutdown().await;
    assert_eq!(start(&model, "a", "Hi.", 1).join_all().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_with_no_count_and_a_failed_attempt_use_up_the_allowance_too() {
    let mut broken = ModelError::new(ModelErrorKind::Fatal, "It broke.");
    broken.usage = Usage::new(2_000, 0);
    for first in [Ok(Reply::say("word".repeat(2_000))), Err(broken)] {
        let script = ScriptedModel::from_results([first, Ok(Reply::say("Fine."))]);
        let (model, start) = (SharedModel::new(script).tokens_per_minute(1_000), Instant::now());
        let _ = model.reply(&request(&[user("Hi.")]), SILENCE, &mut ()).await;
        model.reply(&request(&[user("Hi.")]), SILENCE, &mut ()).await.unwrap();
        assert!(start.elapsed() >= Duration::from_secs(60));
    }
}

#[tokio::test(start_paused = true)]
async fn a_user_whose_slow_requests_fill_the_limit_leaves_room_for_another() {
    let words = ScriptedModel::from_fn(|request| Ok(Reply::say(request.history[0].text())));
    let model = SharedModel::new(words.paced(SECOND));
    for (limit, is_known) in [(2, true), (8, false), (100, false)] {
        let model = model.clone().concurrent_requests(limit);
        let _crowd = start(&model, "many", &"word ".repeat(60), 2_000);
        sleep(SECOND / 2).await;
        // A small limit keeps a request in reserve only once it has had another user.
        if is_known {
            assert_eq!(start(&model, "one", "Hi.", 1).join_all().await, [61]);
        }
        for _ in 0..100 {
            assert_eq!(start(&model, "one", "Hi.", 1).join_all().await, [1], "of {limit}");
            sleep(SECOND).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_busy_users_end_up_with_equal_shares_whoever_came_first() {
    let model = model(0).concurrent_requests(4);
    let _first = start(&model, "first", "Hi.", 1_000);
    sleep(SECOND / 4).await;
    assert_eq!(start(&model, "second", "Hi.", 6).join_all().await, [2, 2, 3, 3, 4, 4]);
}
