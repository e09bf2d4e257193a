//! What every store does. Each case runs against each kind of store.

use oda_persistence::testing::SimulatedDisk;
use oda_persistence::{
    Blob, Claim, Epoch, Inventory, RedbStore, Snapshot, StoreError, StoredRequest, TreeId,
};

use crate::support::{blob, claim, create, listed, log, noise, request, texts, to};

const FIRST: Epoch = Epoch::FIRST;
const STALE: Result<(), StoreError> = Err(StoreError::Stale);

macro_rules! contract {
    ($(async fn $name:ident($store:ident) $body:block)*) => {
        $(async fn $name($store: &dyn Inventory) $body)*

        mod in_a_folder {
            $(#[tokio::test]
            async fn $name() {
                let dir = tempfile::tempdir().unwrap();
                super::$name(&super::RedbStore::open(&dir).unwrap()).await;
            })*
        }

        #[cfg(feature = "postgres")]
        mod in_postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $name() {
                let server = oda_persistence::testing::TestPostgres::start();
                super::$name(&crate::postgres::connect(&server).await).await;
            })*
        }

        mod with_a_tiny_overlay {
            $(#[tokio::test]
            async fn $name() {
                super::$name(&super::SimulatedDisk::new(2).open_with_threads().unwrap()).await;
            })*
        }

        mod on_a_simulated_disk {
            $(#[tokio::test]
            async fn $name() {
                super::$name(&super::SimulatedDisk::new(1).open().unwrap()).await;
            })*
        }
    };
}

contract! {
    async fn a_log_reads_from_any_position(store) {
        create(1, "ann").records(0, 0, ["a", "", "c"]).records(7, 0, ["x"]).commit(store).await;
        to(1, FIRST).records(0, 3, ["d", "e"]).commit(store).await;
        assert_eq!(texts(store, log(1, 0), 0, usize::MAX).await, ["a", "", "c", "d", "e"]);
        assert_eq!(texts(store, log(1, 0), 2, 2).await, ["c", "d"]);
        assert_eq!(texts(store, log(1, 7), 0, 9).await, ["x"]);
        for (log, after) in [(log(1, 0), 5), (log(1, 0), u64::MAX), (log(1, 8), 0), (log(2, 0), 0)] {
            assert!(texts(store, log, after, 9).await.is_empty());
        }
    }

    async fn a_read_stops_after_a_few_megabytes_and_the_next_goes_on(store) {
        let records: Vec<_> = (0..6).map(|seed| vec![seed; 1 << 20]).collect();
        create(1, "ann").records(0, 0, &records[..3]).commit(store).await;
        to(1, FIRST).records(0, 3, &records[3..]).commit(store).await;
        let first = store.read(log(1, 0), 0, usize::MAX).await.unwrap();
        let rest = store.read(log(1, 0), first.count(), usize::MAX).await.unwrap();
        assert_eq!(first.count(), 4);
        assert!(first.iter().chain(rest.iter()).eq(records.iter().map(Vec::as_slice)));
    }

    async fn an_append_at_the_wrong_position_writes_nothing(store) {
        create(1, "ann").records(0, 0, ["a"]).commit(store).await;
        for position in [0, 2] {
            let append = to(1, FIRST).records(1, 0, ["x"]).records(0, position, ["b"]);
            let append = append.head(Some(1), "changed").open(0, 1, "ann").spend(5);
            assert_eq!(append.attempt(store).await, STALE);
        }
        assert!(texts(store, log(1, 1), 0, 9).await.is_empty());
        assert_eq!(store.tree(TreeId(1)).await.unwrap().unwrap().head.summary, b"new");
        assert_eq!(store.waiting().await, Ok(0));
        assert_eq!(store.totals("ann").await.unwrap().input_tokens, 0);
        to(1, FIRST).records(1, 0, ["x"]).records(0, 1, ["b"]).commit(store).await;
    }

    async fn a_refused_append_leaves_the_rest_of_its_batch_alone(store) {
        let batch = [create(1, "ann").key("k"), to(2, FIRST), create(3, "ann").key("k"), create(4, "ann")];
        let outcomes = store.append(batch.map(|draft| draft.0).into()).await;
        assert_eq!(outcomes, [Ok(()), STALE, Err(StoreError::KeyTaken), Ok(())]);
        assert_eq!(listed(store, None, None, 9).await, [4, 1]);
        assert!(store.append(Vec::new()).await.is_empty());
    }

    async fn a_tree_is_created_once(store) {
        create(1, "ann").commit(store).await;
        store.release(TreeId(1), FIRST);
        assert_eq!(create(1, "bob").attempt(store).await, STALE);
        assert_eq!(create(2, "ann").records(0, 1, ["a"]).attempt(store).await, STALE);
        assert_eq!(store.claim(TreeId(2)).await, Ok(Claim::Missing));
    }

    async fn a_new_claim_fences_out_the_one_before(store) {
        create(1, "ann").commit(store).await;
        let second = claim(store, 1).await;
        assert_eq!(to(1, FIRST).records(0, 0, ["old"]).attempt(store).await, STALE);
        assert_eq!(store.delete(TreeId(1), FIRST).await, STALE);
        store.release(TreeId(1), FIRST);
        to(1, second).records(0, 0, ["new"]).commit(store).await;
        store.release(TreeId(1), second);
        assert_eq!(to(1, second).attempt(store).await, STALE);
        to(1, claim(store, 1).await).records(0, 1, ["newer"]).commit(store).await;
    }

    async fn a_tree_is_due_when_its_time_has_come_and_nobody_holds_it(store) {
        for (tree, at_ms) in [(1, Some(0)), (2, Some(500)), (3, None), (4, Some(0))] {
            create(tree, "ann").head(at_ms, "").commit(store).await;
        }
        assert_eq!(store.due(100, 9).await.unwrap(), []);
        (1..=3).for_each(|tree| store.release(TreeId(tree), FIRST));
        assert_eq!(store.due(100, 9).await.unwrap(), [TreeId(1)]);
        assert_eq!(store.due(500, 9).await.unwrap(), [TreeId(1), TreeId(2)]);
        assert_eq!(store.due(500, 1).await.unwrap().len(), 1);
        let epoch = claim(store, 1).await;
        assert_eq!(store.due(600, 9).await.unwrap(), [TreeId(2)]);
        to(1, epoch).head(None, "").commit(store).await;
        store.release(TreeId(1), epoch);
        assert_eq!(store.due(600, 9).await.unwrap(), [TreeId(2)]);
    }

    async fn the_newest_snapshot_is_kept(store) {
        create(1, "ann").records(0, 0, ["a"]).snapshot("one").commit(store).await;
        to(1, FIRST).records(0, 1, ["b", "c"]).commit(store).await;
        let snapshot = |seq, bytes: &str| Ok(Some(Snapshot { seq, bytes: bytes.into() }));
        assert_eq!(store.snapshot(log(1, 0)).await, snapshot(1, "one"));
        to(1, FIRST).records(0, 3, [""; 0]).snapshot("three").commit(store).await;
        assert_eq!(store.snapshot(log(1, 0)).await, snapshot(3, "three"));
        assert_eq!(store.snapshot(log(1, 1)).await, Ok(None));
    }

    async fn listings_are_newest_first_and_paged(store) {
        for (tree, owner) in [(1, "ann"), (2, "anna"), (3, "ann"), (u128::MAX, "ann")] {
            create(tree, owner).commit(store).await;
        }
        assert_eq!(listed(store, Some("ann"), None, 2).await, [u128::MAX, 3]);
        assert_eq!(listed(store, Some("ann"), Some(3), 2).await, [1]);
        assert_eq!(listed(store, None, Some(u128::MAX), usize::MAX).await, [3, 2, 1]);
        assert!(listed(store, Some("an"), None, 9).await.is_empty());
    }

    async fn a_request_shows_in_its_deciders_inbox_until_it_closes(store) {
        create(1, "ann").open(0, 2, "ann").open(u64::MAX, 1, "bob").commit(store).await;
        create(2, "ann").open(0, 1, "ann").open(0, 9, "ann").close(0, 9).commit(store).await;
        let inbox = async |decider, after, limit| {
            let requests = store.requests(decider, after, limit).await.unwrap();
            requests.iter().map(|request| request.key).collect::<Vec<_>>()
        };
        assert_eq!(inbox(Some("ann"), None, 9).await, [request(1, 0, 2), request(2, 0, 1)]);
        assert_eq!(inbox(None, Some(request(1, 0, 2)), 1).await, [request(1, u64::MAX, 1)]);
        assert_eq!(store.waiting().await, Ok(2));

        to(2, FIRST).close(0, 1).commit(store).await;
        to(1, FIRST).close(u64::MAX, 1).open(0, 2, "bob").commit(store).await;
        assert_eq!(inbox(Some("ann"), None, 9).await, []);
        assert_eq!(store.waiting().await, Ok(1));
        let left = StoredRequest { key: request(1, 0, 2), decider: "bob".into(), body: "for bob".into() };
        assert_eq!(store.tree(TreeId(1)).await.unwrap().unwrap().requests, [left]);
    }

    async fn any_text_is_an_owner_a_key_or_a_decider(store) {
        let long: String = noise(1, 9000).iter().map(|byte| char::from(*byte)).collect();
        let names = ["", "a\0b", "a\0c", "'; DROP TABLE trees; --", "\u{feff}日本語\r\n", &long];
        for (tree, name) in (1..).zip(names) {
            create(tree, name).key(name).open(0, 1, name).spend(1).commit(store).await;
        }
        for (tree, name) in (1..).zip(names) {
            assert_eq!(store.find(name, name).await, Ok(Some(TreeId(tree))));
            let found = store.trees(Some(name), None, 9).await.unwrap();
            let found: Vec<_> = found.into_iter().map(Result::unwrap).collect();
            assert_eq!((found.len(), &*found[0].owner, found[0].key.as_deref()), (1, name, Some(name)));
            assert_eq!(store.requests(Some(name), None, 9).await.unwrap(), found[0].requests);
            assert_eq!(store.totals(name).await.unwrap().input_tokens, 1);
        }
        assert_eq!(store.find("a", "\0ba\0b").await, Ok(None));
    }

    async fn a_blob_lives_as_long_as_a_tree_refers_to_it(store) {
        for (tree, length) in [(10, 0), (20, 100), (30, 300_000)] {
            let content = blob(noise(1, length));
            let reference = Blob { bytes: None, ..content.clone() };
            let read = async |tree| store.blob(TreeId(tree), content.digest).await.unwrap();
            assert_eq!(create(tree, "ann").blob(&reference).attempt(store).await, STALE);
            create(tree, "ann").blob(&content).commit(store).await;
            create(tree + 1, "bob").commit(store).await;
            assert_eq!(read(tree + 1).await, None);
            to(tree + 1, FIRST).blob(&reference).commit(store).await;
            store.delete(TreeId(tree), FIRST).await.unwrap();
            assert_eq!((read(tree).await, read(tree + 1).await), (None, content.bytes.clone()));
            store.delete(TreeId(tree + 1), FIRST).await.unwrap();
            assert_eq!(create(tree + 2, "ann").blob(&reference).attempt(store).await, STALE);
        }
    }

    async fn a_shared_blob_is_read_by_all_and_outlives_them(store) {
        for (tree, length) in [(1, 100), (2, 100_000)] {
            let content = blob(noise(1, length));
            create(tree, "ann").blob(&content).commit(store).await;
            for _ in 0..2 {
                store.share_blob(content.digest, content.bytes.clone().unwrap()).await.unwrap();
            }
            store.delete(TreeId(tree), FIRST).await.unwrap();
            assert_eq!(store.blob(TreeId(9), content.digest).await, Ok(content.bytes));
        }
        assert_eq!(store.shared_blobs().await.unwrap().len(), 2);
    }

    async fn deleting_removes_all_of_a_tree_but_what_it_spent(store) {
        let tree = create(1, "ann").key("k").head(Some(0), "").records(3, 0, ["a"]).snapshot("s");
        tree.open(3, 1, "bob").spend(7).commit(store).await;
        store.delete(TreeId(1), FIRST).await.unwrap();
        assert_eq!(to(1, FIRST).records(3, 1, ["b"]).attempt(store).await, STALE);
        assert_eq!(store.claim(TreeId(1)).await, Ok(Claim::Missing));
        assert_eq!(store.tree(TreeId(1)).await, Ok(None));
        assert_eq!(store.snapshot(log(1, 3)).await, Ok(None));
        assert!(texts(store, log(1, 3), 0, 9).await.is_empty());
        assert_eq!(store.requests(None, None, 9).await.unwrap(), []);
        assert_eq!(store.due(9, 9).await.unwrap(), []);
        assert_eq!(store.waiting().await, Ok(0));
        create(2, "ann").key("k").spend(1).commit(store).await;
        assert_eq!(store.find("ann", "k").await, Ok(Some(TreeId(2))));
        assert_eq!(store.totals("ann").await.unwrap().input_tokens, 8);
    }

    async fn totals_stop_at_their_largest_value(store) {
        create(1, "ann").spend(u64::MAX).commit(store).await;
        to(1, FIRST).spend(1).commit(store).await;
        assert_eq!(store.totals("ann").await.unwrap().input_tokens, u64::MAX);
    }

    async fn of_two_racing_writers_one_wins(store) {
        for tree in 1..20 {
            let key = tree.to_string();
            let [first, second] = [tree, tree + 100].map(|id| create(id, "ann").key(&key));
            let created = tokio::join!(first.attempt(store), second.attempt(store));
            let (winner, loss) = if created.0.is_ok() { (tree, created.1) } else { (tree + 100, created.0) };
            assert_eq!(loss, Err(StoreError::KeyTaken));
            let [first, second] = ["a", "b"].map(|text| to(winner, FIRST).records(0, 0, [text]));
            let written = tokio::join!(first.attempt(store), second.attempt(store));
            assert!(written == (Ok(()), STALE) || written == (STALE, Ok(())), "{written:?}");
        }
    }

    async fn it_agrees_with_a_model_of_itself(store) {
        crate::model::agree(store).await;
    }

    async fn a_closed_store_refuses_writes(store) {
        store.close().await;
        assert!(matches!(create(1, "ann").attempt(store).await, Err(StoreError::Unavailable(_))));
        assert!(store.health().is_err());
        store.close().await;
    }
}
