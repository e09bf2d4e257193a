//! The plainest store that could be written, and random work to compare a real one with it.

use std::collections::BTreeMap;

use fastrand::Rng;
use oda_persistence::{
    Append, Backend, Blob, Claim, Digest, Epoch, Inventory, RequestChange, Snapshot, StoreError,
    StoredRequest, StoredTree, TreeId,
};

use crate::support::{blob, create, log, noise, to};

const TREES: u128 = 10;
const NODES: u64 = 3;
const PEOPLE: [&str; 2] = ["ann", "bob"];
const KEYS: [&str; 3] = ["x", "y", "z"];

fn some_blob(seed: u64) -> Blob {
    blob(noise(seed, if seed.is_multiple_of(2) { 50 } else { 17_000 }))
}

#[derive(Debug, Clone)]
pub(crate) enum Change {
    Append(Vec<Append>),
    Delete(TreeId, Epoch),
    Share(Blob),
}

impl Change {
    pub(crate) async fn send(self, store: &dyn Backend) -> Vec<Result<(), StoreError>> {
        match self {
            Self::Append(batch) => store.append(batch).await,
            Self::Delete(tree, epoch) => vec![store.delete(tree, epoch).await],
            Self::Share(blob) => vec![store.share_blob(blob.digest, blob.bytes.unwrap()).await],
        }
    }
}

#[derive(Clone)]
struct Tree {
    stored: StoredTree,
    logs: [Vec<Vec<u8>>; NODES as usize],
    snapshots: [Option<Snapshot>; NODES as usize],
    blobs: Vec<Digest>,
}

#[derive(Clone, Default)]
pub(crate) struct Model {
    trees: BTreeMap<TreeId, Tree>,
    pub(crate) claims: BTreeMap<TreeId, Epoch>,
    shared: Vec<Digest>,
    spent: BTreeMap<String, u64>,
}

impl Model {
    /// Claims or releases a tree.
    pub(crate) async fn shuffle_claims(&mut self, store: &dyn Backend, random: &mut Rng) {
        let tree = TreeId(random.u128(..TREES));
        if let Some(&epoch) = self.claims.get(&tree).filter(|_| random.bool()) {
            store.release(tree, epoch);
            self.claims.remove(&tree);
        } else if let Ok(claim) = store.claim(tree).await {
            assert_eq!(claim == Claim::Missing, !self.trees.contains_key(&tree));
            if let Claim::Held(epoch) = claim {
                assert_ne!(self.claims.insert(tree, epoch), Some(epoch));
            }
        }
    }

    pub(crate) fn propose(&self, random: &mut Rng) -> Change {
        let mut trees: Vec<_> = (0..TREES).map(TreeId).collect();
        random.shuffle(&mut trees);
        match random.u32(..40) {
            0 => Change::Share(some_blob(random.u64(..2))),
            1..6 => Change::Delete(trees[0], self.epoch(trees[0])),
            _ => {
                let trees = &trees[..random.usize(1..5)];
                Change::Append(trees.iter().map(|tree| self.append(*tree, random)).collect())
            }
        }
    }

    fn epoch(&self, tree: TreeId) -> Epoch {
        self.claims.get(&tree).copied().unwrap_or(Epoch::FIRST)
    }

    fn append(&self, id: TreeId, random: &mut Rng) -> Append {
        let person = PEOPLE[random.usize(..2)];
        let tree = self.trees.get(&id);
        let mut draft = match tree {
            None if random.bool() => create(id.0, person).key(KEYS[random.usize(..3)]),
            None => create(id.0, person),
            Some(_) => to(id.0, self.epoch(id)),
        };
        for number in 0..NODES {
            if random.bool() {
                let length = tree.map_or(0, |tree| tree.logs[number as usize].len() as u64);
                let position = length + u64::from(random.u32(..30) == 0);
                let records = (0..random.usize(..4)).map(|_| {
                    let most = if random.u32(..200) == 0 { 70_000 } else { 300 };
                    noise(random.u64(..), random.usize(..most))
                });
                draft = draft.records(number, position, records);
                if random.u32(..5) == 0 {
                    draft = draft.snapshot(noise(random.u64(..), 40));
                }
            }
        }
        if random.bool() {
            let resume_at_ms = random.bool().then(|| random.u64(..10));
            draft = draft.head(resume_at_ms, &random.u32(..).to_string());
        }
        for _ in 0..random.u32(..3) {
            let (number, call) = (random.u64(..2), random.u64(..2));
            let opens = random.u32(..3) == 0;
            draft =
                if opens { draft.open(number, call, person) } else { draft.close(number, call) };
        }
        if random.u32(..6) == 0 {
            let mut blob = some_blob(random.u64(..6));
            // Whether a reference sees content from its own batch is left to each store.
            if random.bool() && self.holds(&blob.digest) {
                blob.bytes = None;
            }
            draft = draft.blob(&blob);
        }
        draft.spend(random.u64(..3)).0
    }

    fn holds(&self, digest: &Digest) -> bool {
        self.shared.contains(digest) || self.trees.values().any(|tree| tree.blobs.contains(digest))
    }

    /// Makes the change, and says which of its parts were taken.
    pub(crate) fn apply(&mut self, change: &Change) -> Vec<bool> {
        match change {
            Change::Append(batch) => batch.iter().map(|append| self.apply_append(append)).collect(),
            Change::Delete(tree, _) => {
                vec![self.claims.remove(tree).is_some() && self.trees.remove(tree).is_some()]
            }
            Change::Share(blob) => {
                self.shared.push(blob.digest);
                vec![true]
            }
        }
    }

    fn apply_append(&mut self, append: &Append) -> bool {
        let id = append.tree;
        let mut tree = match &append.create {
            Some(new) if new.key.as_ref().and_then(|key| self.find(&new.owner, key)).is_none() => {
                let (owner, key) = (new.owner.clone(), new.key.clone());
                let stored = StoredTree { id, owner, key, head: <_>::default(), requests: vec![] };
                Tree { stored, logs: <_>::default(), snapshots: <_>::default(), blobs: vec![] }
            }
            None if self.claims.contains_key(&id) => self.trees[&id].clone(),
            _ => return false,
        };
        for write in &append.logs {
            let log = &mut tree.logs[write.number as usize];
            if log.len() as u64 != write.position {
                return false;
            }
            log.extend(write.records.iter().map(<[u8]>::to_vec));
            if let Some(bytes) = write.snapshot.clone() {
                tree.snapshots[write.number as usize] =
                    Some(Snapshot { seq: log.len() as u64, bytes });
            }
        }
        tree.stored.head = append.head.clone().unwrap_or(tree.stored.head);
        for change in append.requests.iter().cloned() {
            let (RequestChange::Open { key, .. } | RequestChange::Close(key)) = change;
            tree.stored.requests.retain(|request| request.key != key);
            if let RequestChange::Open { key, decider, body } = change {
                tree.stored.requests.push(StoredRequest { key, decider, body });
            }
        }
        tree.stored.requests.sort_by_key(|request| request.key);
        tree.blobs.extend(append.blobs.iter().map(|blob| blob.digest));
        *self.spent.entry(tree.stored.owner.to_string()).or_default() += append.spent.input_tokens;
        self.claims.insert(id, append.epoch);
        self.trees.insert(id, tree);
        true
    }

    fn stored(&self) -> impl DoubleEndedIterator<Item = &StoredTree> {
        self.trees.values().map(|tree| &tree.stored)
    }

    fn find(&self, owner: &str, key: &str) -> Option<TreeId> {
        let found = self.stored().find(|it| &*it.owner == owner && it.key.as_deref() == Some(key));
        found.map(|tree| tree.id)
    }

    /// Names the first way in which a store differs.
    pub(crate) async fn compare(
        &self,
        store: &dyn Backend,
        random: &mut Rng,
    ) -> Result<(), String> {
        macro_rules! same {
            ($call:expr, $expected:expr) => {
                let (found, expected) = ($call, $expected);
                if found.as_ref() != Ok(&expected) {
                    return Err(format!("{}: {found:?}, not {expected:?}", stringify!($call)));
                }
            };
        }
        let blobs: Vec<_> = (0..6).map(some_blob).collect();
        for id in (0..TREES).map(TreeId) {
            let tree = self.trees.get(&id);
            same!(store.tree(id).await, tree.map(|tree| tree.stored.clone()));
            for number in 0..NODES as usize {
                let log = log(id.0, number as u64);
                let all = tree.map_or(&[][..], |tree| &tree.logs[number]);
                for (after, limit) in [(0, usize::MAX), (random.usize(..=all.len()), 2)] {
                    let read = store.read(log, after as u64, limit).await;
                    let expected = all[after..].iter().take(limit);
                    same!(read.map(|records| records.iter().eq(expected)), true);
                }
                same!(store.snapshot(log).await, tree.and_then(|it| it.snapshots[number].clone()));
            }
            for Blob { digest, bytes } in &blobs {
                let readable = self.shared.contains(digest)
                    || tree.is_some_and(|tree| tree.blobs.contains(digest));
                same!(store.blob(id, *digest).await, bytes.clone().filter(|_| readable));
            }
        }
        let requests: Vec<_> = self.stored().flat_map(|tree| tree.requests.clone()).collect();
        for person in PEOPLE.map(Some).into_iter().chain([None]) {
            let is_theirs = |name: &str| person.is_none_or(|person| person == name);
            let before = random.bool().then(|| TreeId(random.u128(..TREES)));
            let limit = random.usize(1..12);
            let older = self.stored().rev().filter(|it| before.is_none_or(|before| it.id < before));
            let page = older.filter(|tree| is_theirs(&tree.owner)).take(limit).cloned().map(Ok);
            same!(store.trees(person, before, limit).await, Vec::from_iter(page));
            let after = random.choice(&requests).map(|it| it.key).filter(|_| random.bool());
            let page = requests.iter().filter(|it| is_theirs(&it.decider) && Some(it.key) > after);
            same!(
                store.requests(person, after, limit).await,
                Vec::from_iter(page.take(limit).cloned())
            );
        }
        for person in PEOPLE {
            for key in KEYS {
                same!(store.find(person, key).await, self.find(person, key));
            }
            let spent = self.spent.get(person).copied().unwrap_or(0);
            same!(store.totals(person).await.map(|totals| totals.input_tokens), spent);
            let size = |tree: &Tree| {
                let held = blobs.iter().filter(|blob| tree.blobs.contains(&blob.digest));
                let records = tree.logs.iter().flatten().map(|record| 4 + record.len());
                records.chain(held.map(|blob| blob.bytes.as_ref().unwrap().len())).sum::<usize>()
            };
            let theirs = self.trees.values().filter(|tree| &*tree.stored.owner == person);
            same!(store.stored_bytes(person).await, theirs.map(size).sum::<usize>() as u64);
        }
        let waiting = self.stored().filter(|tree| !tree.requests.is_empty()).count();
        same!(store.waiting().await, waiting as u64);
        let now_ms = random.u64(..10);
        let come = self.stored().filter(|it| it.head.resume_at_ms.is_some_and(|at| at <= now_ms));
        let expected = come.map(|tree| tree.id).filter(|id| !self.claims.contains_key(id));
        let mut due = store.due(now_ms, usize::MAX).await;
        due.iter_mut().for_each(|due| due.sort());
        same!(due, Vec::from_iter(expected));
        Ok(())
    }
}

/// Does random work on an empty store with no faults, comparing as it goes.
pub(crate) async fn agree(store: &dyn Inventory) -> Model {
    let (mut model, mut random) = (Model::default(), Rng::with_seed(1));
    for step in 1..=200 {
        model.shuffle_claims(store, &mut random).await;
        let change = model.propose(&mut random);
        let expected = model.apply(&change);
        let outcomes = change.send(store).await;
        assert_eq!(Vec::from_iter(outcomes.iter().map(Result::is_ok)), expected, "{outcomes:?}");
        if step % 20 == 0 {
            model.compare(store, &mut random).await.unwrap();
        }
    }
    model
}
