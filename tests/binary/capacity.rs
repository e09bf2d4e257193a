//! More requests than a model, or the process, can take at once.

use std::io::BufRead;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::mock::{Answer, Mock, say};
use crate::serve::{SERVE, Server};
use crate::user::{PATIENCE, User, assert_in_order};

const SECOND: Duration = Duration::from_secs(1);

fn start_chat(server: &Server, text: &str) -> String {
    let chat = server.open();
    server.call(&format!("POST {chat}/messages"), &json!({ "text": text }).to_string());
    chat
}

/// The chat's stream, up to the first item of the type `last`.
fn follow(server: &Server, chat: &str, last: &str) -> Vec<Value> {
    let (mut items, start) = (Vec::<Value>::new(), Instant::now());
    for line in server.send(&format!("GET {chat}/stream"), "").lines() {
        items.extend(line.unwrap().strip_prefix("data: ").map(|it| it.parse::<Value>().unwrap()));
        if items.last().is_some_and(|item| item["type"] == last) {
            return items;
        }
        assert!(start.elapsed() < PATIENCE, "no {last} in {items:?}");
    }
    panic!("the stream ended with no {last}: {items:?}");
}

fn assert_completes(server: &Server, chat: &str) -> Vec<Value> {
    let items = follow(server, chat, "turn_ended");
    assert_eq!(items.last().unwrap()["outcome"], "completed", "{items:?}");
    items
}

#[test]
fn a_user_with_more_slow_requests_than_there_are_open_files_does_not_hold_up_another() {
    let mock =
        Mock::start(|asked| if asked.last() == "slow" { Answer::Stall("") } else { say("Hi.") });
    let user = User::new(&["--config", "../team.toml"]);
    let team = format!(
        "models.m = {{ api = 'openai', name = 'm', base_url = '{}' }}\nagents.main.model = 'm'\n\
         users.other.token_env = 'OTHER_TOKEN'",
        mock.url
    );
    user.write("team.toml", team);
    let (oda, mut limited) = (user.command(&SERVE), Command::new("sh"));
    limited
        .args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh"])
        .arg(oda.get_program())
        .args(oda.get_args());
    limited.current_dir(user.path("work")).env_clear().env("HOME", user.path(""));
    limited.env("ODA_TOKEN", "secret-token").env("OTHER_TOKEN", "other-token");
    let mut server = Server::start(limited.stdout(Stdio::piped()));

    let chats: Vec<_> = (0..150).map(|_| start_chat(&server, "slow")).collect();
    let last = &chats[149];
    assert_eq!(follow(&server, last, "model_wait").pop().unwrap()["reason"], "busy");
    assert_eq!(mock.asked().len(), 28, "seven eighths of a quarter of the files");
    server.call(&format!("POST {last}/cancel"), "");
    assert_eq!(follow(&server, last, "turn_ended").pop().unwrap()["outcome"], "cancelled");

    server.token = "other-token".into();
    assert_completes(&server, &start_chat(&server, "quick"));
}

#[test]
fn a_day_long_pause_is_shown_probed_and_logged_once() {
    let sent = AtomicUsize::new(0);
    let mock = Mock::start(move |_| match sent.fetch_add(1, SeqCst) % 3 {
        2 => say("At last."),
        _ => Answer::Limit(Some(86_400)),
    });
    let user = User::of(&mock);
    let ran = user.run(&["run", "Hello."]);
    assert_in_order(&ran.err, &["429", "waiting for the model's rate limit"]);
    assert_eq!(ran.ok(), "At last.\n");

    let server = Server::with_token(&user, &[]);
    let items = assert_completes(&server, &start_chat(&server, "Hello."));
    let of_type = |name: &'static str| items.iter().filter(move |item| item["type"] == name);
    let reasons: Vec<_> = of_type("model_wait").map(|item| &item["reason"]).collect();
    assert!(reasons[0] == "rate_limit" && reasons.last().unwrap().is_null(), "{reasons:?}");
    assert_eq!(of_type("retrying").count(), 1);
}

/// Three ways for a model to take 50 requests a second.
#[derive(Debug, Clone, Copy)]
enum Limit {
    /// A token bucket that holds a second's worth.
    Bucket,
    /// 50 in any one second.
    Window,
    /// 20 at once, as each takes 0.4 s.
    Concurrency,
}

#[derive(Default)]
struct Meter {
    taken: Vec<Instant>,
    refused: usize,
    /// When the bucket would be empty.
    empty_at: Option<Instant>,
}

impl Meter {
    const LATENCY: Duration = Duration::from_millis(400);

    fn takes(&mut self, limit: Limit) -> bool {
        let now = Instant::now();
        let has_room = |most: usize, time| {
            self.taken.iter().rev().nth(most - 1).is_none_or(|at| now - *at >= time)
        };
        let is_taken = match limit {
            Limit::Window => has_room(50, SECOND),
            Limit::Concurrency => has_room(20, Self::LATENCY),
            Limit::Bucket => {
                let next = self.empty_at.max(Some(now - SECOND)).unwrap() + SECOND / 50;
                (next <= now).then(|| self.empty_at = Some(next)).is_some()
            }
        };
        self.taken.extend(is_taken.then_some(now));
        self.refused += usize::from(!is_taken);
        is_taken
    }
}

fn restart(limit: Limit, hint: Option<u64>) {
    const CHATS: usize = 2_000;
    const CLIENTS: usize = 20;
    let shared = Arc::new((AtomicBool::new(false), Mutex::new(Meter::default())));
    let (has_restarted, meter) = &*shared;
    let for_mock = shared.clone();
    let mock = Mock::start(move |_| {
        let (has_restarted, meter) = &*for_mock;
        if !has_restarted.load(SeqCst) {
            return Answer::Stall("");
        } else if !meter.lock().unwrap().takes(limit) {
            return Answer::Limit(hint);
        }
        sleep(Meter::LATENCY);
        say("Done.")
    });
    let user = User::of(&mock).with_data();
    let start = || {
        Server::start(user.command(&SERVE).env("ODA_TOKEN", "secret-token").stderr(Stdio::null()))
    };
    let server = start();
    let chats = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(|| {
                let own: Vec<_> =
                    (0..CHATS / CLIENTS).map(|_| start_chat(&server, "Work.")).collect();
                chats.lock().unwrap().extend(own);
            });
        }
    });
    drop(server);
    sleep(SECOND);
    has_restarted.store(true, SeqCst);

    let (server, restarted) = (start(), Instant::now());
    while meter.lock().unwrap().taken.len() < CHATS && restarted.elapsed() < PATIENCE {
        sleep(SECOND);
    }
    for chat in chats.into_inner().unwrap() {
        assert_completes(&server, &chat);
    }
    let Meter { taken, refused, .. } = &*meter.lock().unwrap();
    // The first requests are taken with no wait, so they do not count.
    let at_once = if matches!(limit, Limit::Concurrency) { 20 } else { 50 };
    let seconds = (taken[CHATS - 1] - taken[0]).as_secs_f64();
    let busy = (CHATS - at_once) as f64 / 50.0 / seconds;
    println!("{limit:?}, Retry-After {hint:?}: {:.0}% busy, {refused} refusals", busy * 100.0);
    assert!(busy >= 0.85);
}

macro_rules! restarts {
    ($($name:ident: $limit:ident, $hint:expr;)*) => {$(
        #[test]
        #[ignore = "takes a minute"]
        fn $name() {
            restart(Limit::$limit, $hint);
        }
    )*};
}

restarts! {
    a_restart_keeps_a_token_bucket_busy: Bucket, None;
    a_restart_keeps_a_token_bucket_with_retry_after_busy: Bucket, Some(1);
    a_restart_keeps_a_sliding_window_busy: Window, None;
    a_restart_keeps_a_sliding_window_with_retry_after_busy: Window, Some(1);
    a_restart_keeps_a_limit_on_concurrency_busy: Concurrency, None;
    a_restart_keeps_a_limit_on_concurrency_with_retry_after_busy: Concurrency, Some(1);
}
