//! Finding a server's limits with none configured. These run on Tokio's paused clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use oda_agents::model::ModelErrorKind::{Fatal, RateLimited, Transient};
use oda_agents::model::{
    Model, ModelError, ModelRequest, Progress, ScriptedModel, SharedModel, Wait,
};
use oda_chat::Reply;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{SILENCE, Viewer, hello, of_user};

const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_secs(86_400);
const ROUND_TRIP: Duration = Duration::from_millis(4);

#[derive(Debug, Clone, Copy)]
enum Limit {
    /// 50 requests a second, of which so many can be saved up.
    Bucket(f64),
    /// 50 in each second of the clock.
    Window,
    /// 50 in any one second.
    Sliding,
    AtOnce(usize),
    /// This share is refused, whatever the load.
    Chance(f64),
    /// Nothing is taken for so long.
    Closed(Duration),
}

#[derive(Clone)]
struct Server {
    limit: Limit,
    /// What a reply takes, except for the user `one`, whose take a tenth of a second.
    latency: Duration,
    refusal: ModelError,
    start: Instant,
    state: Arc<Mutex<State>>,
}

struct State {
    /// When each request that was taken began, and when it ends.
    taken: VecDeque<(Duration, Duration)>,
    refused: usize,
    /// When the bucket would be empty, in seconds.
    empty_at: f64,
    random: fastrand::Rng,
}

impl Server {
    fn new(limit: Limit, latency: Duration, hint: Option<Duration>) -> Self {
        let mut refusal = ModelError::new(RateLimited, "Too many.");
        refusal.retry_after = hint;
        let random = fastrand::Rng::with_seed(1);
        let state = State { taken: VecDeque::new(), refused: 0, empty_at: f64::MIN, random };
        Self { limit, latency, refusal, start: Instant::now(), state: Arc::new(Mutex::new(state)) }
    }

    fn takes(&self, latency: Duration) -> bool {
        let (now, state) = (self.start.elapsed(), &mut *self.state.lock());
        let fiftieth_last = state.taken.iter().rev().nth(49).map(|(start, _)| *start);
        let is_taken = match self.limit {
            Limit::Bucket(size) => {
                let next = state.empty_at.max(now.as_secs_f64() - size / 50.0) + 1.0 / 50.0;
                (next <= now.as_secs_f64()).then(|| state.empty_at = next).is_some()
            }
            Limit::Window => fiftieth_last.is_none_or(|start| start.as_secs() < now.as_secs()),
            Limit::Sliding => fiftieth_last.is_none_or(|start| start + SECOND <= now),
            Limit::AtOnce(most) => {
                state.taken.iter().rev().filter(|(_, end)| *end > now).nth(most - 1).is_none()
            }
            Limit::Chance(share) => state.random.f64() >= share,
            Limit::Closed(time) => now >= time,
        };
        state.taken.extend(is_taken.then_some((now, now + latency)));
        state.refused += usize::from(!is_taken);
        is_taken
    }

    fn refused(&self) -> usize {
        self.state.lock().refused
    }
}

#[async_trait::async_trait]
impl Model for Server {
    fn name(&self) -> &str {
        "limited"
    }

    async fn reply(
        &self,
        request: &ModelRequest,
        _: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        let latency = if &*request.chat.owner == "one" { SECOND / 10 } else { self.latency };
        if !self.takes(latency) {
            sleep(ROUND_TRIP).await;
            return Err(self.refusal.clone());
        }
        sleep(latency + ROUND_TRIP).await;
        Ok(Reply::say("Fine."))
    }
}

/// Starts `chats` requests of one user, each of which must succeed.
fn crowd(model: &SharedModel, chats: usize) -> JoinSet<Viewer> {
    let one = |model: SharedModel| async move {
        let mut viewer = Viewer::default();
        model.reply(&hello(), SILENCE, &mut viewer).await.unwrap();
        viewer
    };
    std::iter::repeat_n(model.clone(), chats).map(one).collect()
}

async fn time_of_another_user(model: &SharedModel) -> Duration {
    let start = Instant::now();
    model.reply(&of_user("one", hello()), SILENCE, &mut ()).await.unwrap();
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn two_thousand_requests_keep_a_limited_server_busy_and_none_fails() {
    let limits =
        [Limit::Bucket(50.0), Limit::Bucket(2.0), Limit::Window, Limit::Sliding, Limit::AtOnce(20)];
    for (limit, hint) in limits.into_iter().flat_map(|it| [(it, None), (it, Some(SECOND))]) {
        let server = Server::new(limit, SECOND * 2 / 5, hint);
        let viewers = crowd(&server.clone().into(), 2_000).join_all().await;
        let (time, refused) = (server.start.elapsed(), server.refused());
        assert!(time.mul_f64(0.85) < 40 * SECOND, "{limit:?} {hint:?} took {time:?}");
        // Nearly 2,000 are refused in the first burst, before anything is known.
        assert!(refused < 2_900, "{limit:?} {hint:?} refused {refused}");
        assert!(viewers.iter().all(|viewer| viewer.retries.len() <= 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_nothing_is_sent_everything_at_once() {
    let server = Server::new(Limit::Chance(0.0), SECOND, None);
    crowd(&server.clone().into(), 5_000).join_all().await;
    assert_eq!(server.start.elapsed(), SECOND + ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn refusals_that_slowing_down_does_not_cure_do_not_stall_the_model() {
    for share in [0.1, 0.3] {
        let server = Server::new(Limit::Chance(share), SECOND / 5, None);
        let mut chats = crowd(&server.clone().into(), 5_000);
        for _ in 0..4_900 {
            chats.join_next().await.unwrap().unwrap();
        }
        assert!(server.start.elapsed() < 30 * SECOND, "{share}: {:?}", server.start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn another_users_request_passes_a_long_queue() {
    let cases =
        [(Limit::Bucket(50.0), SECOND, 6_000, 50), (Limit::AtOnce(32), 20 * SECOND, 900, 400)];
    for (limit, latency, chats, visits) in cases {
        let model = Server::new(limit, latency, None).into();
        let _crowd = crowd(&model, chats);
        sleep(45 * SECOND).await;
        let mut slow = Vec::new();
        for _ in 0..visits {
            slow.extend(Some(time_of_another_user(&model).await).filter(|time| *time > SECOND / 5));
            sleep(SECOND).await;
        }
        // The server is sometimes full, as the limit has to be tested.
        assert!(slow.len() <= visits / 25, "{limit:?}: {slow:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_a_day_is_probed_and_ends_when_the_server_answers() {
    for (closed, most_probes) in [(SECOND, 0), (3_600 * SECOND, 70)] {
        let server = Server::new(Limit::Closed(closed), SECOND, Some(DAY));
        let viewers = crowd(&server.clone().into(), 100).join_all().await;
        let late = server.start.elapsed() - closed;
        assert!(late < (closed + 5 * SECOND).min(70 * SECOND), "{late:?}");
        assert!(server.refused() <= 100 + most_probes, "{}", server.refused());
        for Viewer { retries, waits, .. } in viewers {
            assert_eq!(
                (retries.len(), waits[0], waits.last()),
                (1, Some(Wait::RateLimit), Some(&None))
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_everything_with_no_hint_is_asked_less_and_less() {
    let server = Server::new(Limit::Closed(3_600 * SECOND), SECOND, None);
    crowd(&server.clone().into(), 100).join_all().await;
    assert!(server.refused() < 300, "{}", server.refused());
    assert!(server.start.elapsed() < 3_700 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_paused_model_gives_way_to_its_fallback_at_once_and_is_returned_to() {
    let server = Server::new(Limit::Closed(30 * SECOND), SECOND, Some(DAY));
    let spare = ScriptedModel::from_fn(|_| Ok(Reply::say("Spare.")));
    let model = SharedModel::new(server.clone()).fallback(spare);
    let says = async || model.reply(&hello(), SILENCE, &mut ()).await.unwrap().text;
    assert_eq!((&*says().await, &*says().await), ("Spare.", "Spare."));
    assert_eq!((server.start.elapsed(), server.refused()), (ROUND_TRIP, 1));
    sleep(30 * SECOND).await;
    assert_eq!((&*says().await, &*says().await), ("Fine.", "Fine."));
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_is_waited_out_when_the_fallback_is_limited_or_broken_too() {
    for hint in [None, Some(DAY)] {
        let limited = SharedModel::new(Server::new(Limit::Closed(DAY), SECOND, hint));
        for spare in [limited, ScriptedModel::new([]).into()] {
            let server = Server::new(Limit::Closed(600 * SECOND), SECOND, hint);
            let viewers =
                crowd(&SharedModel::new(server.clone()).fallback(spare), 5).join_all().await;
            assert!(server.start.elapsed() < 720 * SECOND, "{:?}", server.start.elapsed());
            assert!(viewers.iter().all(|viewer| viewer.retries.len() <= 3));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_overload_fails_a_request_only_if_the_server_takes_no_other() {
    let overloaded = |limit| Server {
        refusal: ModelError::new(Transient, "Overloaded.").retry_after(SECOND),
        ..Server::new(limit, SECOND, None)
    };
    crowd(&overloaded(Limit::AtOnce(8)).into(), 500).join_all().await;
    let down = SharedModel::new(overloaded(Limit::Closed(DAY)));
    let failure = down.reply(&hello(), SILENCE, &mut ()).await.unwrap_err();
    assert_eq!(failure.message, "Overloaded. Gave up after 6 attempts.");
}

#[tokio::test(start_paused = true)]
async fn an_empty_account_ends_a_wait_and_a_cancelled_request_is_never_sent() {
    let limited = ModelError::new(RateLimited, "Too many.").retry_after(10 * SECOND);
    let empty = ModelError::new(Fatal, "Pay up.");
    let script = ScriptedModel::from_results([Err(limited), Err(empty.clone())]).recording();
    let (model, start) = (SharedModel::new(script.clone()), Instant::now());
    for _ in 0..3 {
        timeout(SECOND, model.reply(&hello(), SILENCE, &mut ())).await.unwrap_err();
    }
    assert_eq!(model.reply(&hello(), SILENCE, &mut ()).await, Err(empty));
    assert_eq!((start.elapsed(), script.requests().len()), (10 * SECOND, 2));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_no_longer_met_is_forgotten() {
    let server = Server::new(Limit::Closed(SECOND), SECOND, Some(SECOND));
    let model = server.into();
    crowd(&model, 1).join_all().await;
    sleep(300 * SECOND).await;
    let start = Instant::now();
    crowd(&model, 1_000).join_all().await;
    assert_eq!(start.elapsed(), SECOND + ROUND_TRIP);
}
