//! Stores that were killed with their commits still in the journal, which later versions must replay.

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use oda_persistence::{Backend, Blob, Epoch, RedbStore, TreeId};
use tempfile::tempdir;

use crate::support::{create, listed, log, request, texts, to};

const SHARED: [u8; 32] = [1; 32];
const OWN: [u8; 32] = [2; 32];

/// Makes every kind of journal operation.
async fn write(store: &RedbStore) {
    store.share_blob(SHARED, Bytes::from("for all")).await.unwrap();
    let own = Blob { digest: OWN, bytes: Some(Bytes::from("its own")) };
    let first = create(1, "ann").key("ticket").records(0, 0, ["one"]).open(0, 1, "ann").blob(&own);
    first.commit(store).await;
    let second = to(1, Epoch::FIRST).records(0, 1, ["two"]).snapshot("fold").records(7, 0, ["aid"]);
    second.head(Some(5), "waits").close(0, 1).open(7, 2, "ben").spend(9).commit(store).await;
    create(2, "ann").commit(store).await;
    store.delete(TreeId(2), Epoch::FIRST).await.unwrap();
}

async fn check(image: &Path) {
    let dir = tempdir().unwrap();
    copy(image, dir.path());
    let store = RedbStore::open(&dir).unwrap();
    assert_eq!(listed(&store, Some("ann"), None, 9).await, [1]);
    assert_eq!(store.find("ann", "ticket").await, Ok(Some(TreeId(1))));
    assert_eq!(texts(&store, log(1, 0), 0, 9).await, ["one", "two"]);
    assert_eq!(texts(&store, log(1, 7), 0, 9).await, ["aid"]);
    assert_eq!(store.snapshot(log(1, 0)).await.unwrap().unwrap().bytes, b"fold");
    let tree = store.tree(TreeId(1)).await.unwrap().unwrap();
    assert_eq!((tree.head.resume_at_ms, &tree.head.summary[..]), (Some(5), &b"waits"[..]));
    let open = Vec::from_iter(tree.requests.iter().map(|open| (open.key, &*open.decider)));
    assert_eq!((open, store.waiting().await), (vec![(request(1, 7, 2), "ben")], Ok(1)));
    assert_eq!(store.totals("ann").await.unwrap().input_tokens, 9);
    for (digest, content) in [(SHARED, "for all"), (OWN, "its own")] {
        assert_eq!(store.blob(TreeId(1), digest).await.unwrap().unwrap(), content);
    }
    assert!(store.verify().await.unwrap().is_sound());
    // Three records with their lengths, and a blob: before the format is raised, and after.
    assert_eq!(store.stored_bytes("ann").await, Ok(3 * 7 + 7));
    create(3, "ann").records(0, 0, ["new"]).commit(&store).await;
    assert_eq!(store.stored_bytes("ann").await, Ok(4 * 7 + 7));
}

fn copy(from: &Path, to: &Path) {
    for file in from.read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

#[tokio::test]
async fn every_committed_journal_replays() {
    let stores = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/killed");
    let stores = Vec::from_iter(stores.read_dir().unwrap().map(|store| store.unwrap().path()));
    assert!(!stores.is_empty());
    for store in stores {
        check(&store).await;
    }
}

#[tokio::test]
async fn a_killed_store_and_its_copies_keep_their_format_until_the_first_write() {
    let format = |dir: &Path| fs::read_to_string(dir.join("format")).unwrap();
    let (dir, copies) = (tempdir().unwrap(), tempdir().unwrap());
    let [read, opened, written] = ["read", "opened", "written"].map(|it| copies.path().join(it));
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/killed/format-1"), dir.path());

    RedbStore::open_read_only(&dir).unwrap().backup(&read).await.unwrap();
    RedbStore::compact(&dir).unwrap();
    let store = RedbStore::open(&dir).unwrap();
    store.backup(&opened).await.unwrap();
    for unchanged in [dir.path(), &read, &opened] {
        assert_eq!(format(unchanged), "oda store format 1\n");
    }
    check(&read).await;

    create(3, "ben").commit(&store).await;
    store.backup(&written).await.unwrap();
    for raised in [dir.path(), &written] {
        assert_eq!(format(raised), "oda store format 2\n");
    }
}

/// `ODA_KEEP_STORE` names a new folder to keep the store in.
#[tokio::test]
async fn a_journal_of_this_version_replays() {
    // The journal soon moves to the tables, so this tries until it has copied it before that.
    let image = loop {
        let (dir, image) = (tempdir().unwrap(), tempdir().unwrap());
        let store = RedbStore::open(&dir).unwrap();
        let tables = || fs::read(dir.path().join("trees.redb")).unwrap();
        let before = tables();
        write(&store).await;
        copy(dir.path(), image.path());
        if tables() == before {
            break image;
        }
    };
    check(image.path()).await;
    if let Some(kept) = std::env::var_os("ODA_KEEP_STORE").map(PathBuf::from) {
        fs::create_dir(&kept).expect("ODA_KEEP_STORE names a new folder");
        copy(image.path(), &kept);
    }
}
