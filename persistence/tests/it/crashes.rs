//! Power cuts and failing disks, simulated.

use fastrand::Rng;
use oda_persistence::testing::SimulatedDisk;
use oda_persistence::{Backend, Epoch, RedbStore, StoreError, TreeId};

use crate::model::{Change, Model};
use crate::support::{blob, create, eventually, log, noise, texts, to};

/// `ODA_STORE_SEEDS=N` tries more seeds.
#[tokio::test]
async fn nothing_acknowledged_is_lost_and_nothing_is_half_kept() {
    let seeds = std::env::var("ODA_STORE_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let mut crashes = 0;
    for seed in 0..seeds {
        let run = tokio::spawn(simulate(seed)).await;
        crashes += run.unwrap_or_else(|_| panic!("seed {seed} failed"));
    }
    println!("{crashes} crashes");
    assert!(crashes > seeds);
}

async fn simulate(seed: u64) -> u64 {
    let (disk, mut random) = (SimulatedDisk::new(seed), Rng::with_seed(seed));
    let mut store = disk.open().unwrap();
    let mut model = Model::default();
    // What the store would hold had it kept the write that last failed.
    let mut doubtful: Option<Model> = None;
    let mut crashes = 0;
    for _ in 0..120 {
        model.shuffle_claims(&store, &mut random).await;
        match random.u32(..25) {
            0 | 1 => disk.crash_after(random.u64(..40)),
            2 => disk.fail_after(random.u64(..40)),
            3 => disk.set_failure_rate(0.02),
            4..8 => disk.set_failure_rate(0.0),
            _ => {}
        }
        let change = model.propose(&mut random);
        let mut changed = model.clone();
        let expected = changed.apply(&change);
        let outcomes = change.clone().send(&store).await;
        let failed = |outcome: &Result<(), _>| matches!(outcome, Err(StoreError::Unavailable(_)));
        if outcomes.iter().all(failed) {
            doubtful = Some(changed);
        } else if outcomes.iter().any(failed) {
            // A read failed for part of the batch, and the rest was committed.
            let Change::Append(batch) = change else { unreachable!() };
            let taken = batch.into_iter().zip(outcomes).filter(|(_, outcome)| outcome.is_ok());
            let taken = Change::Append(taken.map(|(append, _)| append).collect());
            assert!(!model.apply(&taken).contains(&false));
        } else {
            assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), expected);
            model = changed;
        }

        if disk.crashes() == crashes && random.u32(..60) == 0 {
            store.close().await;
            disk.crash();
        }
        if disk.crashes() > crashes {
            drop(store);
            store = reopen(&disk, &mut random);
            crashes = disk.crashes();
            let mut candidates = std::iter::once(model).chain(doubtful.take());
            let mut differences = Vec::new();
            model = loop {
                let mut candidate = candidates.next().unwrap_or_else(|| panic!("{differences:?}"));
                candidate.claims.clear();
                match candidate.compare(&store, &mut random).await {
                    Ok(()) => break candidate,
                    Err(difference) => differences.push(difference),
                }
            };
            assert!(store.verify().await.unwrap().is_sound());
        } else if doubtful.take().is_some() || random.u32(..15) == 0 {
            disk.heal();
            assert_eq!(store.health(), Ok(()));
            model.compare(&store, &mut random).await.unwrap();
        }
    }
    disk.crashes()
}

/// Opens the store, after some attempts that lose power during recovery.
fn reopen(disk: &SimulatedDisk, random: &mut Rng) -> RedbStore {
    disk.heal();
    while random.u32(..3) == 0 {
        disk.crash_after(random.u64(..90));
        let outcome = disk.open();
        assert!(matches!(outcome, Ok(_) | Err(StoreError::Unavailable(_))), "{outcome:?}");
        disk.crash();
    }
    disk.open().unwrap()
}

#[tokio::test]
async fn a_full_disk_refuses_writes_until_there_is_room() {
    let disk = SimulatedDisk::new(1);
    let store = disk.open().unwrap();
    create(1, "ann").records(0, 0, ["kept"]).commit(&store).await;
    disk.set_full(true);
    for _ in 0..3 {
        let refusal = to(1, Epoch::FIRST).records(0, 1, ["refused"]).attempt(&store).await;
        assert!(refusal.unwrap_err().to_string().contains("no storage space"));
        assert!(store.health().is_err());
    }
    disk.set_full(false);
    assert_eq!(store.health(), Ok(()));
    to(1, Epoch::FIRST).records(0, 1, ["later"]).commit(&store).await;
    disk.crash();
    assert_eq!(texts(&disk.open().unwrap(), log(1, 0), 0, 9).await, ["kept", "later"]);
}

#[tokio::test]
async fn sharing_a_blob_again_needs_no_room() {
    let (disk, setup) = (SimulatedDisk::new(1), blob(noise(1, 100)));
    let store = disk.open().unwrap();
    let share = async || store.share_blob(setup.digest, setup.bytes.clone().unwrap()).await;
    share().await.unwrap();
    // The store has not found out yet.
    disk.set_full(true);
    assert_eq!(share().await, Ok(()));
}

#[tokio::test]
async fn a_store_recovers_by_itself_from_a_failed_write_or_read() {
    let disk = SimulatedDisk::new(1);
    let larger_than_the_cache = 10 << 20;
    let attachment = blob(noise(1, larger_than_the_cache));
    let store = disk.open_with_threads().unwrap();
    disk.set_full(true);
    for draft in [create(1, "ann").blob(&attachment), create(1, "ann")] {
        assert!(matches!(draft.attempt(&store).await, Err(StoreError::Unavailable(_))));
    }
    assert!(store.health().is_err());
    disk.heal();
    eventually(async || store.health().is_ok()).await;
    create(1, "ann").blob(&attachment).commit(&store).await;
    drop(store);

    let store = disk.open_with_threads().unwrap();
    let read = async || store.blob(TreeId(1), attachment.digest).await;
    disk.set_failure_rate(1.0);
    assert!(matches!(read().await, Err(StoreError::Unavailable(_))));
    disk.heal();
    eventually(async || read().await == Ok(attachment.bytes.clone())).await;
}

#[tokio::test]
async fn a_seed_gives_the_same_run_each_time() {
    assert_eq!(simulate(99).await, simulate(99).await);
}

#[tokio::test]
async fn an_attachment_costs_no_sync_of_its_own() {
    // A simulated store writes its checkpoints within its calls, and the least count has none.
    let mut syncs = Vec::new();
    for disk in (0..8).map(SimulatedDisk::new) {
        let store = disk.open().unwrap();
        for tree in 1..8 {
            let before = disk.syncs();
            create(tree, "ann").blob(&blob(noise(tree as u64, 20_000))).commit(&store).await;
            syncs.push(disk.syncs() - before);
        }
    }
    assert_eq!(syncs.iter().min(), Some(&1), "{syncs:?}");
}
