//! Copying one store into another.

use oda_persistence::testing::SimulatedDisk;
use oda_persistence::{
    Backend, CopyError, Epoch, Inventory, check_not_partial, compare_stores, copy_store,
};

use crate::model::agree;
use crate::support::{blob, claim, create, noise, to};

pub(crate) async fn copies_everything_into(target: &dyn Inventory) {
    let source = SimulatedDisk::new(1).open().unwrap();
    let mut model = agree(&source).await;
    let copied = copy_store(&source, target).await.unwrap();
    assert_eq!(copied.trees, source.tree_ids(None, 99).await.unwrap().len() as u64);
    assert_eq!(copied.requests, source.requests(None, None, 99).await.unwrap().len() as u64);
    model.claims.clear();
    model.compare(target, &mut fastrand::Rng::with_seed(1)).await.unwrap();
    assert_eq!(copy_store(&source, target).await, Ok(copied));
}

#[tokio::test]
async fn a_copy_holds_everything_and_repeating_it_changes_nothing() {
    copies_everything_into(&SimulatedDisk::new(2).open().unwrap()).await;
}

#[tokio::test]
async fn a_copy_that_was_cut_short_is_finished_by_the_next() {
    let source = SimulatedDisk::new(1).open().unwrap();
    let first = create(1, "ann").records(0, 0, ["a"]).snapshot("s").blob(&blob(noise(1, 99)));
    first.spend(5).commit(&source).await;
    to(1, Epoch::FIRST).records(0, 1, ["b"]).open(0, 1, "bob").commit(&source).await;
    for calls in (0..).step_by(2) {
        let disk = SimulatedDisk::new(calls);
        let target = disk.open().unwrap();
        disk.crash_after(calls);
        if copy_store(&source, &target).await.is_ok() {
            assert!(calls > 4);
            break;
        }
        let target = disk.open().unwrap();
        let is_empty = target.tree_ids(None, 1).await.unwrap().is_empty();
        let is_refused = check_not_partial(&target).await.is_err();
        assert!(is_empty || is_refused || compare_stores(&source, &target).await.is_ok());
        assert_eq!(copy_store(&source, &target).await.unwrap().records, 2);
        assert_eq!(check_not_partial(&target).await, Ok(()));
    }
}

#[tokio::test]
async fn a_target_that_holds_something_else_is_refused() {
    let [source, target] = [1, 2].map(|seed| SimulatedDisk::new(seed).open().unwrap());
    create(1, "ann").records(0, 0, ["a"]).commit(&source).await;
    copy_store(&source, &target).await.unwrap();
    to(1, claim(&target, 1).await).records(0, 1, ["b"]).commit(&target).await;
    let difference = compare_stores(&source, &target).await.unwrap_err();
    assert!(difference.to_string().contains("the records of chat"), "{difference}");

    create(2, "bob").commit(&target).await;
    create(3, "ann").commit(&source).await;
    assert!(matches!(copy_store(&source, &target).await, Err(CopyError::Differs(_))));
    assert_eq!(target.trees(None, None, 9).await.unwrap().len(), 2);
}
