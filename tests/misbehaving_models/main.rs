//! A seeded property test: a model misbehaves while a person edits the files that it works on.
//!
//! The runtime, its store, the workspace tools and the providers are the real ones. `world` runs a
//! seed, `model` and `person` draw what happens, and `check` judges it by the wire, the events and
//! the files. `ODA_SEEDS=7` repeats one seed, and `ODA_SEEDS=0..5000` runs many.

#![cfg(unix)]

mod check;
mod model;
mod person;
mod wire;
mod world;

#[path = "../seeds.rs"]
mod seeds;

use std::collections::BTreeMap;
use std::ops::Range;

use oda::provider::Format;

use crate::model::Misbehaviour;

const FIXED_SEEDS: Range<u64> = 0..12;
/// The seeds take these in turn.
const FORMATS: [Format; 3] = [Format::OpenAi, Format::OpenAiResponses, Format::Anthropic];
/// A seed often waits for the disk, so several run at once.
const THREADS: usize = 4;

/// How often each thing happened.
#[derive(Debug, Default, PartialEq)]
struct Tally(BTreeMap<String, u64>);

impl Tally {
    fn count(&mut self, what: impl Into<String>) {
        *self.0.entry(what.into()).or_default() += 1;
    }

    fn merge(mut self, other: Self) -> Self {
        for (what, count) in other.0 {
            *self.0.entry(what).or_default() += count;
        }
        self
    }
}

fn run(seed: u64) -> Tally {
    let format = FORMATS[seed as usize % FORMATS.len()];
    std::panic::catch_unwind(|| world::run(seed, format))
        .unwrap_or_else(|_| panic!("seed {seed} failed; repeat it with ODA_SEEDS={seed}"))
}

fn run_all(seeds: Range<u64>) -> Tally {
    let threads = Vec::from_iter((0..THREADS).map(|thread| {
        let seeds = seeds.clone().skip(thread).step_by(THREADS);
        std::thread::spawn(|| seeds.map(run).fold(Tally::default(), Tally::merge))
    }));
    let tallies = Vec::from_iter(threads.into_iter().map(|thread| thread.join()));
    let tallies = tallies.into_iter().map(|tally| tally.expect("a seed failed, as named above"));
    tallies.fold(Tally::default(), Tally::merge)
}

#[test]
fn no_misbehaviour_loses_unseen_bytes_runs_what_was_not_asked_for_or_leaves_a_chat_stuck() {
    let tally = run_all(seeds::chosen().unwrap_or(FIXED_SEEDS));
    println!("{tally:#?}");
    if seeds::chosen().is_some() {
        return;
    }
    let misbehaviours = FORMATS
        .into_iter()
        .flat_map(|format| Misbehaviour::possible_in(format).map(move |kind| kind.label(format)));
    let others = [person::EDITS, world::ACTIONS, check::OUTCOMES].concat();
    for what in misbehaviours.chain(others.into_iter().map(String::from)) {
        assert!(tally.0.contains_key(&what), "no seed reached {what}");
    }
}

#[test]
fn a_seed_repeats_its_run() {
    assert_eq!(run(FIXED_SEEDS.end), run(FIXED_SEEDS.end));
}
