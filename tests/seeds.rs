//! Which seeds a seeded test runs.

use std::ops::Range;

/// Those that `ODA_SEEDS` names, if it is set.
pub(crate) fn chosen() -> Option<Range<u64>> {
    let seeds = std::env::var("ODA_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("ODA_SEEDS is N or FROM..TO");
    Some(match seeds.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&seeds)..number(&seeds) + 1,
    })
}
