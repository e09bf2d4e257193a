//! What is deleted leaves the files. The text is noise, which LZ4 stores as it is.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use oda_persistence::{Backend, Epoch, RedbStore, RequestChange, TreeId};
use tempfile::{TempDir, tempdir};

use crate::folder::files;
use crate::support::{blob, claim, create, eventually, log, noise, request, to};

const TREES: u128 = 6;
const ROUNDS: u64 = 4;
const PIECE_BYTES: usize = 12;

/// The record, title, request, snapshot and attachment that a tree gets in a round.
fn texts(tree: u128, round: u64) -> [Vec<u8>; 5] {
    let mut seeds = (tree as u64 * 10 + round) * 10..;
    [1_500, 60, 300, 200, 6_000].map(|bytes| noise(seeds.next().unwrap(), bytes))
}

async fn write_round(store: &RedbStore, round: u64) {
    for tree in 1..=TREES {
        let [record, title, body, snapshot, attachment] = texts(tree, round);
        let draft =
            if round == 0 { create(tree, "ann") } else { to(tree, claim(store, tree).await) };
        let mut draft = draft.records(0, round, [record]).snapshot(snapshot).head(None, "");
        draft.0.head.as_mut().unwrap().summary = title;
        let key = request(tree, 0, round + 1);
        draft.0.requests.push(RequestChange::Open { key, decider: "ann".into(), body });
        draft.close(0, round).blob(&blob(attachment)).commit(store).await;
    }
}

/// Its trees share pages, of which there are many old copies. The last round is in the journal.
async fn busy_store() -> (TempDir, RedbStore) {
    let dir = tempdir().unwrap();
    for round in 0..ROUNDS - 1 {
        write_round(&RedbStore::open(&dir).unwrap(), round).await;
    }
    let store = RedbStore::open(&dir).unwrap();
    write_round(&store, ROUNDS - 1).await;
    (dir, store)
}

/// Whether any file has a piece of anything that the tree was ever given.
fn has_trace(dir: impl AsRef<Path>, tree: u128) -> bool {
    let texts = Vec::from_iter((0..ROUNDS).flat_map(|round| texts(tree, round)));
    let pieces =
        HashSet::<&[u8]>::from_iter(texts.iter().flat_map(|text| text.windows(PIECE_BYTES)));
    let mut files = files(dir).into_values();
    files.any(|bytes| {
        bytes.chunks(PIECE_BYTES).any(|it| it != [0; PIECE_BYTES] && pieces.contains(it))
    })
}

async fn delete(store: &RedbStore, tree: u128) {
    store.delete(TreeId(tree), claim(store, tree).await).await.unwrap();
}

async fn assert_the_rest_is_whole(dir: &TempDir, trees: u64) {
    let found = RedbStore::open(dir).unwrap().verify().await.unwrap();
    assert!(
        found.is_sound() && (found.trees, found.records) == (trees, trees * ROUNDS),
        "{found:?}"
    );
    assert!(has_trace(dir, 1));
    assert!(
        redb::Database::open(dir.path().join("trees.redb")).unwrap().check_integrity().unwrap()
    );
}

#[tokio::test]
async fn a_deleted_tree_leaves_the_files_of_a_running_store_and_of_one_that_stops() {
    let (dir, store) = busy_store().await;
    for tree in [3, 6] {
        assert!(has_trace(&dir, tree));
        delete(&store, tree).await;
        eventually(async || !has_trace(&dir, tree)).await;
    }
    delete(&store, 4).await;
    store.close().await;
    assert!(!has_trace(&dir, 4));
    assert_the_rest_is_whole(&dir, 3).await;
}

#[tokio::test]
async fn a_deletion_is_erased_after_a_kill_and_is_in_no_backup() {
    let ((dir, store), backup) = (busy_store().await, tempdir().unwrap());
    delete(&store, 3).await;
    store.backup(&backup).await.unwrap();
    assert!(has_trace(&backup, 1) && !has_trace(&backup, 3));
    let image = std::iter::repeat_with(|| files(&dir)).find(|image| *image == files(&dir)).unwrap();
    let killed = tempdir().unwrap();
    image.iter().for_each(|(name, bytes)| fs::write(killed.path().join(name), bytes).unwrap());
    let store = RedbStore::open(&killed).unwrap();
    eventually(async || !has_trace(&killed, 3)).await;
    drop(store);
    assert_the_rest_is_whole(&killed, 5).await;
}

#[tokio::test]
async fn a_reader_keeps_what_it_can_see_until_it_closes() {
    let (dir, store) = busy_store().await;
    let reader = RedbStore::open_read_only(&dir).unwrap();
    delete(&store, 3).await;
    drop(store);
    assert_eq!(reader.read(log(3, 0), 0, 9).await.unwrap().count(), ROUNDS);
    assert!(reader.verify().await.unwrap().is_sound());
    drop(reader);
    drop(RedbStore::open(&dir).unwrap());
    assert!(!has_trace(&dir, 3));
}

#[tokio::test]
async fn an_attachment_too_large_for_the_journal_is_erased_too() {
    let (dir, content) = (tempdir().unwrap(), noise(1, 5 << 20));
    let store = RedbStore::open(&dir).unwrap();
    create(1, "ann").blob(&blob(content.clone())).commit(&store).await;
    let pieces = HashSet::<&[u8]>::from_iter(content.chunks(1_000).map(|it| &it[..PIECE_BYTES]));
    let has_piece =
        |page: &[u8]| page != [0; 4096] && page.windows(PIECE_BYTES).any(|it| pieces.contains(it));
    let has_trace = || files(&dir).values().any(|bytes| bytes.chunks(4096).any(has_piece));
    assert!(has_trace());
    store.delete(TreeId(1), Epoch::FIRST).await.unwrap();
    drop(store);
    assert!(!has_trace());
}

#[tokio::test]
#[ignore = "takes half a minute"]
async fn a_store_that_is_never_quiet_erases_too() {
    let (dir, store) = busy_store().await;
    create(99, "bob").commit(&store).await;
    delete(&store, 3).await;
    let write = async {
        for position in 0.. {
            to(99, Epoch::FIRST).records(0, position, ["more"]).commit(&store).await;
        }
    };
    tokio::select! {
        () = write => {}
        () = eventually(async || !has_trace(&dir, 3)) => {}
    }
    assert!(store.verify().await.unwrap().is_sound());
}
