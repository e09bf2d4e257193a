//! The binary on PostgreSQL.

mod commands;
mod nodes;

use std::time::{Duration, Instant};

use oda_persistence::testing::TestPostgres;

use crate::user::{PATIENCE, Running, User};

impl User {
    /// Names the database in every command.
    fn with_store(mut self, database: &TestPostgres) -> Self {
        self.flags.extend(["--store".into(), database.url()]);
        self
    }
}

/// Starts `oda serve`, and gives it with its URL.
fn node(user: &User, flags: &[&str]) -> (Running, String) {
    let mut node = user.start(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat());
    let url = node.until("\n").replace("listening on", "").trim().to_owned();
    (node, url)
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came");
        std::thread::sleep(Duration::from_millis(10));
    }
}
