//! Damage to the files: never a wrong answer, and never the end of the store.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;
use oda_persistence::{Backend, Epoch, RedbStore, StoreError, TreeId};
use tempfile::{TempDir, tempdir};

use crate::folder::files;
use crate::support::{PATIENCE, blob, claim, create, log, noise, request, to};

const TREES: u128 = 48;
const PAGE_BYTES: usize = 4096;
const HEADER_BYTES: usize = 320;

type Image = BTreeMap<String, Vec<u8>>;

/// Far apart, as real ids are.
fn id(nth: u128) -> u128 {
    nth << 96 | u128::from(Rng::with_seed(nth as u64).u64(..))
}

fn owner(nth: u128) -> &'static str {
    ["ann", "bob"][nth as usize % 2]
}

fn record(nth: u128, seq: u64) -> Vec<u8> {
    noise(nth as u64 * 10 + seq, 500)
}

/// The files of a store that was closed, and of the same one killed with commits in its journal.
async fn images() -> [Image; 2] {
    loop {
        let dir = tempdir().unwrap();
        let store = RedbStore::open(&dir).unwrap();
        let first = (1..=TREES).map(|nth| {
            let draft = create(id(nth), owner(nth))
                .key(&nth.to_string())
                .head(Some(1), &"title".repeat(30));
            let draft =
                draft.records(0, 0, [record(nth, 0)]).snapshot("fold").open(0, 1, owner(nth));
            draft.blob(&blob(record(nth, 9))).spend(1).0
        });
        store.append(first.collect()).await.into_iter().for_each(Result::unwrap);
        drop(store);
        let store = RedbStore::open(&dir).unwrap();
        let before = files(&dir);
        for nths in Vec::from_iter(1..=TREES).chunks(4) {
            let mut batch = Vec::new();
            for &nth in nths {
                batch.push(
                    to(id(nth), claim(&store, id(nth)).await).records(0, 1, [record(nth, 1)]).0,
                );
            }
            store.append(batch).await.into_iter().for_each(Result::unwrap);
        }
        let killed = files(&dir);
        let is_still = files(&dir) == killed;
        drop(store);
        if is_still && killed["journal.redb"] != before["journal.redb"] {
            return [files(&dir), killed];
        }
    }
}

fn restore(image: &Image, file: &str, damage: impl Fn(&mut Vec<u8>)) -> TempDir {
    let dir = tempdir().unwrap();
    for (name, mut bytes) in image.clone() {
        if name == file {
            damage(&mut bytes);
        }
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    dir
}

/// Where the pages are that have ever been written.
fn written_pages(bytes: &[u8]) -> Vec<usize> {
    let pages = (PAGE_BYTES..bytes.len()).step_by(PAGE_BYTES);
    pages.filter(|at| bytes[*at..][..PAGE_BYTES] != [0; PAGE_BYTES]).collect()
}

/// Asks for everything. Each answer must be right or say `Damaged`. Gives the trees that it said
/// that of, with 0 for an answer that is about no one tree.
async fn damaged(store: &RedbStore) -> BTreeSet<u128> {
    let mut damaged = BTreeSet::new();
    let mut check = |nth, what: &str, is_right: Result<bool, StoreError>| match is_right {
        Ok(is_right) => assert!(is_right, "a wrong answer about {what} of tree {nth}"),
        Err(StoreError::Damaged(_)) => drop(damaged.insert(nth)),
        Err(error) => panic!("{what} of tree {nth}: {error}"),
    };
    for nth in 1..=TREES {
        let (tree, content) = (TreeId(id(nth)), blob(record(nth, 9)));
        for after in 0..2 {
            let expected = (after..2).map(|seq| record(nth, seq));
            let read = store.read(log(tree.0, 0), after, 9).await;
            check(nth, "the log", read.map(|it| it.iter().map(Vec::from).eq(expected)));
        }
        let head = store.tree(tree).await.map(|it| {
            it.is_some_and(|it| {
                it.head.summary == "title".repeat(30).as_bytes() && it.requests.len() == 1
            })
        });
        check(nth, "the head", head);
        check(
            nth,
            "the key",
            store.find(owner(nth), &nth.to_string()).await.map(|it| it == Some(tree)),
        );
        check(
            nth,
            "the blob",
            store.blob(tree, content.digest).await.map(|it| it == content.bytes),
        );
        let snapshot = store.snapshot(log(tree.0, 0)).await;
        check(nth, "the snapshot", snapshot.map(|it| it.is_none_or(|it| it.bytes == b"fold")));
    }
    for person in [Some("ann"), Some("bob"), None] {
        let theirs = || (1..=TREES).filter(|nth| person.is_none_or(|it| it == owner(*nth)));
        let listed = store.trees(person, None, 99).await.map(|trees| {
            let ids = trees.into_iter().map(|it| it.map_or_else(|(id, _)| id.0, |tree| tree.id.0));
            ids.eq(theirs().rev().map(id))
        });
        check(0, "a listing", listed);
        let inbox = store.requests(person, None, 99).await;
        let keys = theirs().map(|nth| request(id(nth), 0, 1));
        check(0, "an inbox", inbox.clone().map(|open| open.iter().map(|it| it.key).eq(keys)));
        for (open, nth) in inbox.into_iter().flatten().zip(theirs()) {
            let is_right = open.body == format!("for {}", owner(nth)).as_bytes();
            let lost = StoreError::Damaged(String::new());
            check(nth, "a request", if open.body.is_empty() { Err(lost) } else { Ok(is_right) });
        }
    }
    check(0, "the count", store.waiting().await.map(|it| u128::from(it) == TREES));
    check(
        0,
        "the totals",
        store.totals("ann").await.map(|it| u128::from(it.input_tokens) == TREES / 2),
    );
    damaged
}

/// `ODA_STORE_FLIPS=N` tries more.
#[tokio::test]
async fn a_flipped_bit_gives_no_wrong_answer_and_outside_a_header_loses_nothing() {
    let flips = std::env::var("ODA_STORE_FLIPS").map_or(40, |flips| flips.parse().unwrap());
    let (images, mut refused) = (images().await, 0);
    for seed in 0..flips {
        let mut random = Rng::with_seed(seed);
        let image = &images[usize::from(random.u32(..3) > 0)];
        let has_journal = !image["journal.redb"].is_empty();
        let file = match random.u32(..50) {
            0 => "format",
            1..25 if has_journal => "journal.redb",
            _ => "trees.redb",
        };
        // A page's first bytes are its structure, and most of the file has never been written.
        let at = match random.u32(..10) {
            _ if file == "format" => random.usize(..image[file].len()),
            0 => [9, random.usize(..64), random.usize(..HEADER_BYTES)][random.usize(..3)],
            share => {
                let page = random.choice(written_pages(&image[file])).unwrap();
                page + random.usize(..if share < 4 { 128 } else { PAGE_BYTES })
            }
        };
        let bit = 1 << random.u32(..8);
        let dir = restore(image, file, |bytes| bytes[at] ^= bit);
        let open = if random.bool() { RedbStore::open } else { RedbStore::open_read_only };
        let run = tokio::spawn(async move {
            let path = dir.path().to_owned();
            let store = tokio::task::spawn_blocking(move || open(path)).await.unwrap();
            match store {
                Ok(store) => Ok(damaged(&store).await),
                Err(error) => Err(error),
            }
        });
        let place = format!("seed {seed}: bit {bit} of byte {at} of {file}");
        match tokio::time::timeout(PATIENCE, run).await.expect(&place).expect(&place) {
            Ok(damaged) => assert!(damaged.is_empty() || at < HEADER_BYTES, "{place}: {damaged:?}"),
            Err(error) => {
                assert!(at < HEADER_BYTES, "{place}: {error}");
                refused += 1;
            }
        }
    }
    println!("{flips} flips, of which {refused} in a header made the store refuse to open");
}

/// `ODA_STORE_FLIPS=N` tries every page, and not every third.
#[tokio::test]
async fn a_ruined_page_costs_only_the_trees_on_it_and_the_store_goes_on() {
    let [closed, _] = images().await;
    let compacted = restore(&closed, "", |_| {});
    RedbStore::compact(&compacted).unwrap();
    let (image, mut losses) = (files(&compacted), 0);
    let step = if std::env::var_os("ODA_STORE_FLIPS").is_some() { 1 } else { 3 };
    for at in written_pages(&image["trees.redb"]).into_iter().step_by(step) {
        let page = &image["trees.redb"][at..][..PAGE_BYTES];
        let is_leaf = page[0] == 1;
        for span in [0..PAGE_BYTES, 60..64] {
            let dir = restore(&image, "trees.redb", |bytes| bytes[at..][span.clone()].fill(0x5a));
            let (before, backup) = (files(&dir), tempdir().unwrap());
            let reader = RedbStore::open_read_only(&dir).unwrap();
            reader.backup(&backup).await.unwrap();
            let lost = damaged(&reader).await;
            assert!(files(&dir) == before, "a reader changed the store");
            // The tree before a ruined leaf may have had its last rows there, for all that can be told.
            let is_on_page = |nth: u128| {
                let names =
                    [&id(nth).to_be_bytes()[..], &blob(record(nth, 9)).digest].map(Vec::from);
                names.iter().any(|name| page.windows(name.len()).any(|it| it == name))
            };
            let others = lost.range(1..).filter(|nth| !is_on_page(**nth)).count();
            assert!(!is_leaf || others <= 1, "{at}: {lost:?}");
            drop(reader);
            let copy = RedbStore::open(&backup).unwrap();
            assert_eq!(damaged(&copy).await, lost);
            let named =
                copy.verify().await.unwrap().damaged.into_iter().map(|(tree, _)| tree.0 >> 96);
            assert!(BTreeSet::from_iter(named).iter().eq(lost.range(1..)), "{at}: {lost:?}");

            let store = RedbStore::open(&dir).unwrap();
            assert_eq!(damaged(&store).await, lost);
            assert!(lost.is_empty() || dir.path().join("trees.damaged-1").exists());
            for &nth in lost.range(1..) {
                store.delete(TreeId(id(nth)), claim(&store, id(nth)).await).await.unwrap();
            }
            create(u128::MAX, "cy").records(0, 0, ["new"]).commit(&store).await;
            drop(store);
            let found = RedbStore::open(&dir).unwrap().verify().await.unwrap();
            assert_eq!(found.trees as usize, TREES as usize + 1 - lost.range(1..).count());
            assert!(found.is_sound() || lost.contains(&0), "{at}: {found:?}");
            losses += usize::from(!lost.is_empty());
        }
    }
    assert!(losses > 0);
}

/// Ruins every page that names `tree` in the given tables, which are told by the length of their keys.
fn ruin(bytes: &mut [u8], tree: u128, key_lengths: &[u32]) {
    for page in bytes.chunks_mut(PAGE_BYTES).filter(|page| page[0] == 1) {
        let end = |nth: usize| u32::from_le_bytes(page[4 * nth..][..4].try_into().unwrap());
        let first_key = end(1).wrapping_sub(4 + 8 * u32::from(page[2]));
        if key_lengths.contains(&first_key) && page.windows(16).any(|it| it == tree.to_be_bytes()) {
            page.fill(0);
        }
    }
}

#[tokio::test]
async fn nothing_is_lost_with_the_page_that_lists_the_tables() {
    for image in images().await {
        let dir = restore(&image, "trees.redb", |bytes| {
            let pages = bytes.chunks_mut(PAGE_BYTES).skip(1);
            pages
                .filter(|page| page.windows(10).any(|it| it == b"blob_trees"))
                .for_each(|page| page.fill(0));
        });
        for open in [RedbStore::open_read_only, RedbStore::open] {
            assert_eq!(damaged(&open(&dir).unwrap()).await, BTreeSet::new());
        }
    }
}

#[tokio::test]
async fn what_is_lost_together_with_its_index_entry_is_named_in_every_list() {
    let [closed, _] = images().await;
    let (tree, [heads, owners, logs, requests, inboxes_and_logs, snapshots, blobs]) =
        (TreeId(id(8)), [16, 20, 36, 32, 36, 24, 48]);
    for tables in [
        &[heads, owners][..],
        &[heads, owners, logs, requests, snapshots, blobs],
        &[requests, inboxes_and_logs],
    ] {
        let dir = restore(&closed, "trees.redb", |bytes| ruin(bytes, tree.0, tables));
        let store = RedbStore::open(&dir).unwrap();
        let unreadable = async || {
            let listed = store.trees(Some(owner(8)), None, 99).await.unwrap().into_iter();
            let open = store.requests(Some(owner(8)), None, 99).await.unwrap().into_iter();
            let open = open.filter(|it| it.body.is_empty()).map(|it| it.key.log.tree);
            BTreeSet::from_iter(listed.filter_map(|it| Some(it.err()?.0)).chain(open))
        };
        let named = unreadable().await;
        let is_traceless = tables.contains(&blobs);
        assert!(named.contains(&tree) || (is_traceless && !named.is_empty()), "{tables:?}");
        assert!(store.tree(tree).await.is_err() || !tables.contains(&heads));
        assert_eq!(store.claim(tree).await.is_err(), is_traceless);
        assert!(dir.path().join("trees.damaged-1").exists());

        for tree in named {
            assert!(
                !is_traceless || store.read(log(tree.0, 0), 0, 1).await != Ok(Default::default())
            );
            store.delete(tree, claim(&store, tree.0).await).await.unwrap();
        }
        assert_eq!(unreadable().await, BTreeSet::new());
        store.close().await;
        assert!(!dir.path().join("trees.damaged-1").exists(), "it holds what was deleted");
    }
}

#[tokio::test]
async fn damage_under_a_running_store_is_mended_by_the_read_or_the_checkpoint_that_meets_it() {
    for reads_first in [true, false] {
        let [closed, _] = images().await;
        let dir = restore(&closed, "", |_| {});
        let store = RedbStore::open(&dir).unwrap();
        let (epoch, larger_than_the_cache) = (claim(&store, id(7)).await, blob(noise(1, 30 << 20)));
        create(u128::MAX, "cy").blob(&larger_than_the_cache).commit(&store).await;
        // Reading evicts from one of redb's 131 stripes at a time, so it takes this much to reach them all.
        store.blob(TreeId(u128::MAX), larger_than_the_cache.digest).await.unwrap();
        let path = dir.path().join("trees.redb");
        let (bytes, file) =
            (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
        let text = &record(7, 9)[100..108];
        for at in (0..closed["trees.redb"].len()).filter(|at| bytes[*at..].starts_with(text)) {
            std::io::Seek::seek(&mut &file, std::io::SeekFrom::Start(at as u64)).unwrap();
            std::io::Write::write_all(&mut &file, b"ruined").unwrap();
        }
        if reads_first {
            let read = store.blob(TreeId(id(7)), blob(record(7, 9)).digest).await;
            assert!(matches!(read, Err(StoreError::Damaged(_))), "{read:?}");
        }
        to(id(7), epoch).blob(&blob(record(7, 9))).commit(&store).await;
        to(u128::MAX, Epoch::FIRST).records(0, 0, ["more"]).commit(&store).await;
        store.close().await;
        assert!(
            files(&dir)["journal.redb"].is_empty() && dir.path().join("trees.damaged-1").exists()
        );
        let found = RedbStore::open(&dir).unwrap().verify().await.unwrap();
        assert!(found.is_sound() && found.trees == TREES as u64 + 1, "{found:?}");
    }
}
