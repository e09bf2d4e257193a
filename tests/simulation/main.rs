//! A deterministic simulation of the real actors, rules and store, on a disk that fails.
//!
//! A seed decides everything. `world` runs it, and `check` judges it by what an outsider saw and by
//! what the store holds. `ODA_SEEDS=7` repeats one seed, and `ODA_SEEDS=0..5000` runs many.

mod agents;
mod check;
mod jobs;
mod outside;
mod people;
mod process;
mod seen;
mod slow_store;
mod world;

#[path = "../seeds.rs"]
mod seeds;

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::FutureExt;

const FIXED_SEEDS: Range<u64> = 0..12;

/// A store on a simulated disk has done each call when it is first polled.
fn now<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("the simulated store never waits")
}

fn run(seed: u64) -> BTreeMap<String, u64> {
    std::panic::catch_unwind(|| world::run(seed))
        .unwrap_or_else(|_| panic!("seed {seed} failed; repeat it with ODA_SEEDS={seed}"))
}

#[test]
fn no_crash_loses_what_was_acknowledged_runs_a_tool_twice_or_leaves_a_chat_stuck() {
    let mut tally = BTreeMap::<String, u64>::new();
    for (what, count) in seeds::chosen().unwrap_or(FIXED_SEEDS).flat_map(run) {
        *tally.entry(what).or_default() += count;
    }
    println!("{tally:#?}");
    if seeds::chosen().is_none() {
        let faults = ["crashes", "failed commits", "deletes", "shutdowns", "unknown outcomes"];
        let bugs = ["panics in chats", "panics in helpers", "abandoned helpers", "time-outs"];
        let events = ["forked", "compacted", "helper_ended", "message_returned", "request_closed"];
        for what in
            faults.into_iter().chain(bugs).chain(events).chain(["approved plans", "message_loaded"])
        {
            assert!(tally.get(what).is_some_and(|&count| count > 0), "no seed reached {what}");
        }
    }
}

#[test]
fn a_seed_repeats_its_run() {
    assert_eq!(run(FIXED_SEEDS.end), run(FIXED_SEEDS.end));
}
