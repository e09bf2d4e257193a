//! Moving everything from one store to another.

use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::{
    Append, Backend, Blob, Claim, Epoch, Head, Inventory, LogId, LogWrite, NewTree, RequestChange,
    StoreError, StoredTree, TreeId, Usage,
};

const PAGE_TREES: usize = 1024;
const TREES_AT_ONCE: usize = 32;
/// A tree larger than this is copied in several appends.
const APPEND_BYTES: usize = 4 << 20;
/// The summary of a tree whose copy is not whole yet.
const UNFINISHED: &[u8] = b"\0unfinished copy";
/// Totals change only through appends, so a short-lived tree with this id carries them.
const CARRIER: TreeId = TreeId(u128::MAX - 1);

/// A tree with this id is the first thing that a copy writes, and the last that it removes.
const MARKER: TreeId = TreeId(u128::MAX - 2);

/// Fails if `store` is the target of a copy that has not been finished.
pub async fn check_not_partial(store: &dyn Backend) -> Result<(), StoreError> {
    match store.tree(MARKER).await {
        Ok(Some(_)) => Err(StoreError::PartialCopy),
        Ok(None) | Err(StoreError::Damaged(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// What [`copy_store`] copied and checked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// Trees.
    pub trees: u64,
    /// Records, in all their logs.
    pub records: u64,
    /// Open requests.
    pub requests: u64,
}

/// Why a copy was not finished. The source is never changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CopyError {
    /// One of the stores failed.
    #[error(transparent)]
    Backend(#[from] StoreError),
    /// One tree could not be read or written.
    #[error("chat {:032x} cannot be copied: {cause}", tree.0)]
    Tree {
        /// Which tree.
        tree: TreeId,
        /// What the store said.
        cause: StoreError,
    },
    /// The target holds something that the source does not.
    #[error(
        "the target differs from the source in {0}; copy into an empty store that is not in use"
    )]
    Differs(String),
}

/// Copies every tree, blob and total, then reads both stores back and compares them.
///
/// Nothing else may write to either meanwhile. The target must be empty, or hold an earlier attempt
/// at the same copy, which is then finished. Until then [`check_not_partial`] refuses it.
pub async fn copy_store(from: &dyn Inventory, to: &dyn Inventory) -> Result<Copied, CopyError> {
    check_not_partial(from).await?;
    // A target that has trees and no marker is whole, and must not be spoilt by a mistaken copy.
    if to.tree_ids(None, 1).await?.is_empty() {
        flush(to, &mut unfinished(MARKER, NewTree { owner: "".into(), key: None })).await?;
    }
    each_tree(to, async |id| match to.tree(id).await? {
        Some(_) if id == MARKER => Ok(Copied::default()),
        Some(tree) if tree.head.summary == UNFINISHED => discard(to, id).await,
        _ => same(from.tree(id).await?.is_some(), true, id, "presence").map(|()| Copied::default()),
    })
    .await?;
    for digest in from.shared_blobs().await? {
        let bytes = from.blob(CARRIER, digest).await?.ok_or_else(vanished)?;
        to.share_blob(digest, bytes).await?;
    }
    each_tree(from, async |id| {
        if to.tree(id).await?.is_none() {
            copy_tree(from, to, from.tree(id).await?.ok_or_else(vanished)?).await?;
        }
        Ok(Copied::default())
    })
    .await?;
    for owner in from.spenders().await? {
        let spent = shortfall(to.totals(&owner).await?, from.totals(&owner).await?);
        let mut append = Append { spent, ..unfinished(CARRIER, NewTree { owner, key: None }) };
        flush(to, &mut append).await?;
        to.delete(CARRIER, Epoch::FIRST).await?;
    }
    let copied = compare_stores(from, to).await?;
    discard(to, MARKER).await?;
    Ok(copied)
}

/// Checks that `to` holds every tree, blob and total of `from`, byte for byte.
pub async fn compare_stores(from: &dyn Inventory, to: &dyn Inventory) -> Result<Copied, CopyError> {
    let copied = each_tree(from, async |id| compare_tree(from, to, id).await).await?;
    for digest in from.shared_blobs().await? {
        if from.blob(CARRIER, digest).await? != to.blob(CARRIER, digest).await? {
            return Err(CopyError::Differs("a shared blob".into()));
        }
    }
    for owner in from.spenders().await? {
        if from.totals(&owner).await? != to.totals(&owner).await? {
            return Err(CopyError::Differs(format!("the totals of {owner:?}")));
        }
    }
    Ok(copied)
}

async fn each_tree<F: Future<Output = Result<Copied, CopyError>>>(
    store: &dyn Inventory,
    visit: impl Fn(TreeId) -> F,
) -> Result<Copied, CopyError> {
    let (mut sum, mut before) = (Copied::default(), None);
    loop {
        let page = store.tree_ids(before, PAGE_TREES).await?;
        let Some(last) = page.last() else { return Ok(sum) };
        before = Some(*last);
        let named = |tree| {
            visit(tree).map_err(move |error| match error {
                CopyError::Backend(cause) => CopyError::Tree { tree, cause },
                error => error,
            })
        };
        let mut visits = stream::iter(page).map(named).buffer_unordered(TREES_AT_ONCE);
        while let Some(more) = visits.try_next().await? {
            sum.trees += more.trees;
            sum.records += more.records;
            sum.requests += more.requests;
        }
    }
}

async fn discard(store: &dyn Inventory, tree: TreeId) -> Result<Copied, CopyError> {
    match store.claim(tree).await? {
        Claim::Held(epoch) => store.delete(tree, epoch).await?,
        Claim::Elsewhere(_) => return Err(StoreError::Stale.into()),
        Claim::Missing => {}
    }
    Ok(Copied::default())
}

fn unfinished(tree: TreeId, new: NewTree) -> Append {
    let head = Some(Head { resume_at_ms: None, summary: UNFINISHED.into() });
    Append { tree, epoch: Epoch::FIRST, create: Some(new), head, ..Append::default() }
}

async fn flush(store: &dyn Inventory, append: &mut Append) -> Result<(), StoreError> {
    let next = Append { tree: append.tree, epoch: append.epoch, ..Append::default() };
    store.append(vec![std::mem::replace(append, next)]).await.into_iter().collect()
}

async fn copy_tree(
    from: &dyn Inventory,
    to: &dyn Inventory,
    tree: StoredTree,
) -> Result<(), StoreError> {
    let contents = from.contents(tree.id).await?;
    let mut append = unfinished(tree.id, NewTree { owner: tree.owner, key: tree.key });
    let mut bytes = 0;
    for number in contents.numbers {
        let log = LogId { tree: tree.id, number };
        let (mut snapshot, mut position) = (from.snapshot(log).await?, 0);
        loop {
            // A snapshot covers the write that brings it, so that write ends where it does.
            let limit = snapshot.as_ref().map_or(usize::MAX, |it| (it.seq - position) as usize);
            let records = from.read(log, position, limit).await?;
            let end = position + records.count();
            let snapshot = snapshot.take_if(|it| it.seq == end).map(|it| it.bytes);
            if end == position && snapshot.is_none() {
                break;
            }
            if bytes >= APPEND_BYTES || append.logs.last().is_some_and(|last| last.number == number)
            {
                flush(to, &mut append).await?;
                bytes = 0;
            }
            bytes += records.as_bytes().len() + snapshot.as_ref().map_or(0, Vec::len);
            append.logs.push(LogWrite { number, position, records, snapshot });
            position = end;
        }
    }
    for digest in contents.blobs {
        if bytes >= APPEND_BYTES {
            flush(to, &mut append).await?;
            bytes = 0;
        }
        let content = from.blob(tree.id, digest).await?.ok_or_else(vanished)?;
        bytes += content.len();
        append.blobs.push(Blob { digest, bytes: Some(content) });
    }
    append.head = Some(tree.head);
    for request in tree.requests {
        let (key, decider, body) = (request.key, request.decider, request.body);
        append.requests.push(RequestChange::Open { key, decider, body });
    }
    flush(to, &mut append).await?;
    to.release(tree.id, Epoch::FIRST);
    Ok(())
}

async fn compare_tree(
    from: &dyn Inventory,
    to: &dyn Inventory,
    id: TreeId,
) -> Result<Copied, CopyError> {
    let tree = from.tree(id).await?.ok_or_else(vanished)?;
    same(Some(&tree), to.tree(id).await?.as_ref(), id, "head")?;
    if let Some(key) = &tree.key {
        same(Some(id), to.find(&tree.owner, key).await?, id, "key")?;
    }
    let contents = from.contents(id).await?;
    same(&contents, &to.contents(id).await?, id, "contents")?;
    let mut copied = Copied { trees: 1, records: 0, requests: tree.requests.len() as u64 };
    for number in contents.numbers {
        let (log, mut position) = (LogId { tree: id, number }, 0);
        same(from.snapshot(log).await?, to.snapshot(log).await?, id, "snapshots")?;
        loop {
            let records = from.read(log, position, usize::MAX).await?;
            same(&records, &to.read(log, position, usize::MAX).await?, id, "records")?;
            if records.count() == 0 {
                break;
            }
            position += records.count();
        }
        copied.records += position;
    }
    for digest in contents.blobs {
        same(from.blob(id, digest).await?, to.blob(id, digest).await?, id, "blobs")?;
    }
    Ok(copied)
}

fn same<T: PartialEq>(source: T, target: T, tree: TreeId, what: &str) -> Result<(), CopyError> {
    let differs = || CopyError::Differs(format!("the {what} of chat {:032x}", tree.0));
    (source == target).then_some(()).ok_or_else(differs)
}

fn shortfall(have: Usage, want: Usage) -> Usage {
    let (have, want) = (have.to_array(), want.to_array());
    Usage::from_array(std::array::from_fn(|field| want[field].saturating_sub(have[field])))
}

fn vanished() -> StoreError {
    StoreError::Unavailable("the source changed during the copy".into())
}
