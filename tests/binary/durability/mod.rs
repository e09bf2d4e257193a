//! The promises of `docs/durability.md`, held against `oda serve` under load.

mod backup;
#[cfg(target_os = "linux")]
mod full_disk;
mod job;
mod kills;
mod service;
#[cfg(target_os = "linux")]
mod soak;

use std::thread;
use std::time::{Duration, Instant};

use crate::user::PATIENCE;

/// The number in an environment variable.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Tries until `attempt` gives something.
#[track_caller]
fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}
