//! The embedded store's files: refusals, damage, readers, backups and space.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use oda_persistence::{Backend, Epoch, RedbStore, StoreError, TreeId};
use tempfile::{TempDir, tempdir};

use crate::model::agree;
use crate::support::{blob, claim, create, listed, log, noise, texts, to};

pub(crate) fn files(dir: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries
        .map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap()))
        .collect()
}

fn size(dir: impl AsRef<Path>) -> usize {
    files(dir).values().map(Vec::len).sum()
}

fn positions(bytes: &[u8], wanted: &[u8]) -> Vec<usize> {
    (0..bytes.len()).filter(|at| bytes[*at..].starts_with(wanted)).collect()
}

/// A closed store of three trees, each with one record of noise seeded by its id.
async fn small_store() -> TempDir {
    let dir = tempdir().unwrap();
    let store = RedbStore::open(&dir).unwrap();
    for tree in 1..=3 {
        let draft = create(tree, "ann").head(None, &format!("summary {tree}"));
        draft.records(0, 0, [noise(tree as u64, 200)]).commit(&store).await;
    }
    store.close().await;
    dir
}

/// Damages rows in pages that pass their checksums, as a release that did not check those could leave.
fn spoil(dir: &TempDir, text: &[u8]) {
    use redb::ReadableTable;
    let database = redb::Database::open(dir.path().join("trees.redb")).unwrap();
    let (transaction, mut spoilt) = (database.begin_write().unwrap(), 0);
    for name in ["trees", "segments"] {
        let mut table =
            transaction.open_table(redb::TableDefinition::<&[u8], &[u8]>::new(name)).unwrap();
        let rows = table.iter().unwrap().map(Result::unwrap);
        for (key, mut row) in
            Vec::from_iter(rows.map(|(k, v)| (k.value().to_vec(), v.value().to_vec())))
        {
            for at in positions(&row, text) {
                (row[at], spoilt) = (row[at] ^ 1, spoilt + 1);
            }
            table.insert(&key[..], &row[..]).unwrap();
        }
    }
    assert!(spoilt > 0);
    transaction.commit().unwrap();
}

fn refused_untouched(dir: &TempDir) -> StoreError {
    let before = files(dir);
    let error = RedbStore::open(dir).unwrap_err();
    assert!(files(dir) == before, "the files changed");
    error
}

#[cfg(unix)]
#[test]
fn the_folder_and_its_files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let parent = tempdir().unwrap();
    let dir = parent.path().join("a/b");
    let _store = RedbStore::open(&dir).unwrap();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&dir), 0o700);
    assert_eq!(Vec::from_iter(files(&dir).keys().map(|name| mode(&dir.join(name)))), [0o600; 6]);
}

#[test]
fn a_second_writer_is_refused_until_the_first_is_gone() {
    let dir = tempdir().unwrap();
    let first = RedbStore::open(&dir).unwrap();
    assert!(matches!(refused_untouched(&dir), StoreError::Locked(_)));
    assert!(matches!(RedbStore::compact(&dir), Err(StoreError::Locked(_))));
    drop(first);
    RedbStore::open(&dir).unwrap();
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let dir = small_store().await;
    fs::write(dir.path().join("format"), "oda store format 3\n").unwrap();
    let newer = StoreError::NewerFormat { found: 3, supported: 2 };
    assert_eq!(refused_untouched(&dir), newer);
    assert_eq!(RedbStore::open_read_only(&dir).unwrap_err(), newer);
}

#[tokio::test]
async fn damaged_files_are_refused_untouched() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |bytes| *bytes = b"not a database".to_vec(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes[4096..].fill(0),
        |bytes| bytes[4096..].fill(0xab),
    ];
    for damage in damages {
        let dir = small_store().await;
        let path = dir.path().join("trees.redb");
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(path, bytes).unwrap();
        let error = refused_untouched(&dir);
        assert!(matches!(error, StoreError::Damaged(_)), "{error}");
    }
    for name in ["format", "trees.redb"] {
        let dir = small_store().await;
        fs::remove_file(dir.path().join(name)).unwrap();
        let unread = RedbStore::open_read_only(&dir).unwrap_err().to_string();
        assert!(unread.contains("damaged") && unread.contains(name), "{unread}");
        assert!(matches!(refused_untouched(&dir), StoreError::Damaged(_)));
    }
}

#[tokio::test]
async fn a_damaged_log_or_head_affects_its_own_tree_only() {
    let dir = small_store().await;
    spoil(&dir, &noise(1, 200)[50..90]);
    spoil(&dir, b"summary 2");
    let store = RedbStore::open(&dir).unwrap();
    assert!(matches!(store.read(log(1, 0), 0, 9).await, Err(StoreError::Damaged(_))));
    assert!(matches!(store.tree(TreeId(2)).await, Err(StoreError::Damaged(_))));
    let trees = store.trees(Some("ann"), None, 9).await.unwrap();
    let ids = trees.into_iter().map(|it| it.map(|tree| tree.id.0).map_err(|(id, _)| id.0));
    assert_eq!(Vec::from_iter(ids), [Ok(3), Err(2), Ok(1)]);
    to(3, claim(&store, 3).await).records(0, 1, ["more"]).commit(&store).await;
    let damaged = store.verify().await.unwrap().damaged;
    assert_eq!(Vec::from_iter(damaged.iter().map(|(tree, _)| tree.0)), [2, 1]);

    for tree in [1, 2] {
        store.delete(TreeId(tree), claim(&store, tree).await).await.unwrap();
    }
    drop(store);
    assert!(RedbStore::open(&dir).unwrap().verify().await.unwrap().is_sound());
}

#[tokio::test]
async fn records_that_follow_a_damaged_segment_are_kept_and_the_damage_still_shows() {
    let dir = small_store().await;
    let store = RedbStore::open(&dir).unwrap();
    to(2, claim(&store, 2).await).records(0, 1, [noise(9, 2_000)]).commit(&store).await;
    drop(store);
    spoil(&dir, &noise(2, 200)[50..90]);
    let store = RedbStore::open(&dir).unwrap();
    to(2, claim(&store, 2).await).records(0, 2, ["more"]).commit(&store).await;
    drop(store);
    let store = RedbStore::open(&dir).unwrap();
    assert!(matches!(store.read(log(2, 0), 0, 9).await, Err(StoreError::Damaged(_))));
    assert_eq!(texts(&store, log(2, 0), 2, 9).await, ["more"]);
}

#[tokio::test]
async fn a_log_that_grows_between_openings_is_compressed_as_one_and_reads_from_anywhere() {
    let (dir, phrase) = (tempdir().unwrap(), noise(1, 300));
    let record = |seq: u64| [&phrase[..], &noise(seq + 2, 250)].concat();
    create(1, "ann").commit(&RedbStore::open(&dir).unwrap()).await;
    for seq in 0..24 {
        let store = RedbStore::open(&dir).unwrap();
        to(1, claim(&store, 1).await).records(0, seq, [record(seq)]).commit(&store).await;
    }
    RedbStore::compact(&dir).unwrap();
    let copies = positions(&files(&dir)["trees.redb"], &phrase[100..120]).len();
    assert!((1..=3).contains(&copies), "the phrase is stored {copies} times");
    let store = RedbStore::open(&dir).unwrap();
    for after in 0..=24 {
        let read = store.read(log(1, 0), after, 99).await.unwrap();
        assert!(read.iter().map(<[u8]>::to_vec).eq((after..24).map(record)));
    }
}

#[tokio::test]
async fn a_killed_store_is_read_and_reopened_but_not_without_its_journal() {
    let dir = tempdir().unwrap();
    let store = RedbStore::open(&dir).unwrap();
    create(1, "ann").records(0, 0, ["kept"]).commit(&store).await;
    let image = loop {
        let image = files(&dir);
        if image == files(&dir) {
            break image;
        }
    };
    let killed = || {
        let copy = tempdir().unwrap();
        image.iter().for_each(|(name, bytes)| fs::write(copy.path().join(name), bytes).unwrap());
        copy
    };
    for open in [RedbStore::open, RedbStore::open_read_only] {
        let copy = killed();
        assert_eq!(texts(&open(copy.path().to_owned()).unwrap(), log(1, 0), 0, 9).await, ["kept"]);
    }
    let copy = killed();
    fs::remove_file(copy.path().join("journal.redb")).unwrap();
    assert!(matches!(refused_untouched(&copy), StoreError::Damaged(_)));
}

#[tokio::test]
async fn a_reader_changes_nothing_and_makes_no_store() {
    let dir = small_store().await;
    let before = files(&dir);
    let reader = RedbStore::open_read_only(&dir).unwrap();
    assert_eq!(listed(&reader, None, None, 9).await, [3, 2, 1]);
    let refusal = create(4, "ann").attempt(&reader).await.unwrap_err();
    assert!(refusal.to_string().contains("reading only"));
    assert!(files(&dir) == before);
    RedbStore::open(&dir).unwrap();

    let absent = dir.path().join("absent");
    assert!(RedbStore::open_read_only(&absent).unwrap_err().to_string().contains("holds no store"));
    assert!(!absent.exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_and_backups_beside_a_busy_writer_see_one_moment() {
    let (dir, copies) = (tempdir().unwrap(), tempdir().unwrap());
    let store = Arc::new(RedbStore::open(&dir).unwrap());
    create(1, "ann").commit(&*store).await;
    create(2, "ann").commit(&*store).await;
    let (progress, mut written) = tokio::sync::watch::channel(0);
    let writer = tokio::spawn({
        let store = store.clone();
        async move {
            for position in 0.. {
                let batch =
                    [1, 2].map(|id| to(id, Epoch::FIRST).records(0, position, [[7; 900]]).0);
                assert_eq!(store.append(batch.into()).await, [Ok(()), Ok(())]);
                if progress.send(position + 1).is_err() {
                    break;
                }
            }
        }
    });
    for round in 0..6 {
        let acknowledged = *written.wait_for(|count| *count > round * 40).await.unwrap();
        let copy = copies.path().join(round.to_string());
        match round % 3 {
            0 => store.backup(&copy).await.unwrap(),
            _ => RedbStore::open_read_only(&dir).unwrap().backup(&copy).await.unwrap(),
        }
        let copy = RedbStore::open(copy).unwrap();
        let found = copy.verify().await.unwrap();
        assert!(found.is_sound() && found.records >= 2 * acknowledged, "{found:?}");
        let last = found.records / 2 - 1;
        for tree in [1, 2] {
            assert_eq!(copy.read(log(tree, 0), last, 9).await.unwrap().count(), 1);
        }
    }
    drop(written);
    writer.await.unwrap();
}

#[tokio::test]
async fn a_backup_and_a_compacted_store_hold_everything() {
    let (dir, copy) = (tempdir().unwrap(), tempdir().unwrap());
    let store = RedbStore::open(&dir).unwrap();
    let mut model = agree(&store).await;
    store.backup(&copy).await.unwrap();
    assert!(store.backup(&copy).await.unwrap_err().to_string().contains("is not empty"));
    drop(store);
    RedbStore::compact(&dir).unwrap();
    model.claims.clear();
    for dir in [dir, copy] {
        let store = RedbStore::open(&dir).unwrap();
        model.compare(&store, &mut fastrand::Rng::with_seed(1)).await.unwrap();
    }
}

#[tokio::test]
async fn room_for_deleting_is_set_aside_from_the_start_and_a_large_store_keeps_it() {
    let dir = tempfile::tempdir().unwrap();
    let reserved = || fs::metadata(dir.path().join("reserve")).map_or(0, |file| file.len() >> 20);
    let store = RedbStore::open(&dir).unwrap();
    assert_eq!(reserved(), 8);
    drop(store);
    assert_eq!(reserved(), 0);
    let store = RedbStore::open(&dir).unwrap();
    create(1, "ann").blob(&blob(noise(1, 9 << 20))).commit(&store).await;
    drop(store);
    assert_eq!(reserved(), 8);
}

#[tokio::test]
async fn deleted_space_is_reused_and_compacting_leaves_no_trace() {
    let dir = small_store().await;
    let secret = noise(9, 100_000);
    let mut sizes = Vec::new();
    for tree in 10..22 {
        let store = RedbStore::open(&dir).unwrap();
        let attachment = blob(noise(tree as u64, 100_000));
        create(tree, "ann").records(0, 0, [&secret]).blob(&attachment).commit(&store).await;
        if tree > 10 {
            store.delete(TreeId(tree - 1), claim(&store, tree - 1).await).await.unwrap();
        }
        drop(store);
        sizes.push(size(&dir));
    }
    assert!(sizes[11] <= *sizes[..5].iter().max().unwrap(), "{sizes:?}");

    let store = RedbStore::open(&dir).unwrap();
    store.delete(TreeId(21), claim(&store, 21).await).await.unwrap();
    drop(store);
    RedbStore::compact(&dir).unwrap();
    assert!(size(&dir) < sizes[11] / 2, "{} of {sizes:?}", size(&dir));
    for trace in [&secret[500..540], &noise(21, 100_000)[500..540]] {
        assert!(files(&dir).values().all(|bytes| positions(bytes, trace).is_empty()));
    }
}

#[tokio::test]
async fn a_backup_that_lost_its_tables_is_refused_but_an_unfinished_creation_is_finished() {
    let (dir, copy) = (small_store().await, tempdir().unwrap());
    RedbStore::open_read_only(&dir).unwrap().backup(&copy).await.unwrap();
    fs::remove_file(copy.path().join("trees.redb")).unwrap();
    for error in [
        refused_untouched(&copy),
        RedbStore::open_read_only(&copy).unwrap_err(),
        RedbStore::compact(&copy).unwrap_err(),
    ] {
        assert!(error.to_string().contains("trees.redb is missing"), "{error}");
    }
    fs::write(copy.path().join("trees.new"), "a draft").unwrap();
    assert!(listed(&RedbStore::open(&copy).unwrap(), None, None, 9).await.is_empty());
}

#[tokio::test]
async fn the_draft_of_a_compaction_that_was_killed_is_removed() {
    let dir = small_store().await;
    fs::write(dir.path().join("trees.new"), "half a copy").unwrap();
    assert_eq!(listed(&RedbStore::open(&dir).unwrap(), None, None, 9).await, [3, 2, 1]);
    assert!(!dir.path().join("trees.new").exists());
}
