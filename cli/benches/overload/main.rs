//! One user overloads `oda serve` while another takes turns: `cargo bench -p oda-cli --bench overload`.
//!
//! It fails if the other user's p99 doubles, `/healthz` does not answer, or the server passes the sum
//! of its budgets. An argument picks cases by name, `ODA_SCALE` multiplies their sizes (10 unless
//! set), and `ODA_BINARY` names another binary. It needs Linux.

mod floods;
mod model;
mod server;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use server::{Server, User};

/// The default budgets that one user can fill, and room for the process itself: `pending_bytes`,
/// `resting_bytes`, `user_running_bytes`, `user_body_bytes`, and the models' request bodies and files.
const MOST_MIB: u64 = 256 + 128 + 1_024 + 128 + 256 + 128 + 128;
/// How long the other user is watched alone, and at least how long beside the flood.
const WATCH: Duration = Duration::from_secs(4);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

/// The 99th percentile of the turns that eight chats take until `end`.
async fn p99_of_turns(user: &User, end: impl Future<Output = ()>) -> Duration {
    let (times, has_ended) = (std::cell::RefCell::new(Vec::new()), std::cell::Cell::new(false));
    let take_turns = async |_| {
        while !has_ended.get() {
            let (chat, start) = (user.open().await.expect("a chat opens"), Instant::now());
            assert!(user.say(&chat, "hello").await, "the other user's message is refused");
            assert!(user.until(&chat, "turn_ended").await.contains("\"completed\""));
            times.borrow_mut().push(start.elapsed());
        }
    };
    tokio::join!(join_all((0..8).map(take_turns)), async {
        end.await;
        has_ended.set(true);
    });
    let mut times = times.into_inner();
    times.sort();
    times[times.len() * 99 / 100]
}

/// Returns only if the server stops answering or holds too much.
async fn watch_health(server: &Server) -> &'static str {
    loop {
        if !timeout(HEALTH_TIMEOUT, server.is_healthy()).await.unwrap_or(false) {
            return "/healthz did not answer";
        } else if server.peak_mib() > MOST_MIB {
            return "it passed the sum of its budgets";
        }
        sleep(Duration::from_millis(100)).await;
    }
}

async fn run(case: &'static str, scale: usize) -> bool {
    let server = Server::start(&model::start().await);
    let (flooder, other) = (server.user("flooder"), server.user("other"));
    let alone = p99_of_turns(&other, sleep(WATCH)).await;
    let flood = tokio::spawn(floods::run(case, flooder.clone(), scale));
    let end = async { drop(tokio::join!(sleep(WATCH), flood).1.unwrap()) };
    let outcome = tokio::select! {
        beside = p99_of_turns(&other, end) => Ok(beside),
        fault = watch_health(&server) => Err(fault),
    };
    let (peak, answers) = (server.peak_mib(), flooder.answers());
    match outcome {
        Ok(beside) => {
            println!("{case:9} p99 {alone:.0?} alone, {beside:.0?} beside; {peak} MiB; {answers:?}")
        }
        Err(fault) => println!("{case:9} {fault}; {peak} MiB; {answers:?}"),
    }
    outcome.is_ok_and(|beside| beside < alone * 2)
}

#[tokio::main]
async fn main() -> ExitCode {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    #[allow(deprecated, reason = "the alternative, aws-lc, takes minutes to build")]
    rustls::crypto::ring::default_provider().install_default().unwrap();
    let scale = std::env::var("ODA_SCALE").map_or(10, |scale| scale.parse().expect("ODA_SCALE"));
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let mut holds = true;
    for case in floods::CASES {
        if chosen.is_empty() || chosen.iter().any(|name| name == case) {
            holds &= run(case, scale).await;
        }
    }
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
