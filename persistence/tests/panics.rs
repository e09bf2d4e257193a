//! redb's panics on damaged pages. The panic hook is the process's, so this test has its own.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use oda_persistence::{
    Append, Backend, Claim, Epoch, Head, LogWrite, NewTree, Records, RedbStore, StoreError, TreeId,
};

const PAGE_BYTES: usize = 4096;
const TREES: u128 = 24;

static PANICS: AtomicUsize = AtomicUsize::new(0);

fn append(tree: u128, epoch: Epoch, position: u64) -> Append {
    let (mut random, mut records) = (fastrand::Rng::with_seed(tree as u64), Records::default());
    records.push_with(|bytes| bytes.extend((0..400).map(|_| random.u8(..))));
    Append {
        tree: TreeId(tree),
        epoch,
        create: (position == 0).then(|| NewTree { owner: "ann".into(), key: None }),
        logs: vec![LogWrite { number: 0, position, records, snapshot: None }],
        head: Some(Head { resume_at_ms: Some(position), summary: vec![7; 200] }),
        ..Append::default()
    }
}

/// Reads and writes everything. Closing then writes a checkpoint.
async fn exercise(store: RedbStore) -> Result<(), StoreError> {
    let found = store.verify().await?;
    let mut batch = Vec::new();
    for tree in 1..=TREES {
        if let Claim::Held(epoch) = store.claim(TreeId(tree)).await? {
            batch.push(append(tree, epoch, 1));
        }
    }
    store.append(batch).await.into_iter().collect::<Result<(), _>>()?;
    store.close().await;
    assert_eq!(store.health(), Err(StoreError::Unavailable("it has been closed".into())));
    if found.is_sound() { Ok(()) } else { Err(StoreError::Damaged(format!("{found:?}"))) }
}

#[tokio::test]
async fn a_damaged_page_is_reported_as_damage_and_the_programs_panic_hook_still_sees_the_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.location().is_some_and(|at| at.file().contains("redb-")) {
            PANICS.fetch_add(1, Ordering::Relaxed);
        } else {
            print(panic);
        }
    }));
    let dir = tempfile::tempdir().unwrap();
    let store = RedbStore::open(&dir).unwrap();
    let batch = (1..=TREES).map(|tree| append(tree, Epoch::FIRST, 0)).collect();
    store.append(batch).await.into_iter().for_each(Result::unwrap);
    drop(store);
    RedbStore::compact(&dir).unwrap();
    let sound = fs::read(dir.path().join("trees.redb")).unwrap();

    // A page starts with its kind, and four bytes later come the offsets of its rows.
    let pages = (PAGE_BYTES..sound.len()).step_by(PAGE_BYTES).filter(|at| sound[*at] != 0);
    for span in pages.flat_map(|at| [at..at + 1, at + 4..at + 12]) {
        let copy = tempfile::tempdir().unwrap();
        let mut bytes = sound.clone();
        bytes[span.clone()].fill(0x7b);
        fs::write(copy.path().join("trees.redb"), bytes).unwrap();
        fs::copy(dir.path().join("format"), copy.path().join("format")).unwrap();
        let outcome = async { exercise(RedbStore::open(&copy)?).await }.await;
        assert!(matches!(outcome, Ok(()) | Err(StoreError::Damaged(_))), "{span:?}: {outcome:?}");
    }
    assert!(PANICS.load(Ordering::Relaxed) > 0, "the hook saw none of redb's panics");
}
