//! Values as the tables hold them.

use std::sync::Arc;

use tokio_postgres::Row;
use tokio_postgres::types::FromSql;
use uuid::Uuid;

use crate::{
    Digest, Head, LogId, RequestKey, StoreError, StoredRequest, StoredTree, TreeId, segment,
};

/// What an index holds in place of texts, which may be too long for it.
pub(super) fn hash(texts: &[&str]) -> Vec<u8> {
    let mut hasher = blake3::Hasher::new();
    for text in texts {
        hasher.update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes());
    }
    hasher.finalize().as_bytes().into()
}

pub(super) fn uuid(tree: TreeId) -> Uuid {
    Uuid::from_u128(tree.0)
}

pub(super) fn call_id(key: RequestKey) -> Uuid {
    Uuid::from_u64_pair(key.log.number, key.call)
}

/// A count or position, capped at the largest bigint.
pub(super) fn capped(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn malformed() -> StoreError {
    StoreError::Damaged("a row in PostgreSQL is malformed".into())
}

pub(super) fn one(rows: &[Row]) -> Result<&Row, StoreError> {
    rows.first().ok_or_else(malformed)
}

pub(super) fn field<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index).map_err(|_| malformed())
}

pub(super) fn unsigned(row: &Row, index: usize) -> Result<u64, StoreError> {
    field::<i64>(row, index).map(|bits| bits as u64)
}

pub(super) fn tree_id(row: &Row) -> Result<TreeId, StoreError> {
    field::<Uuid>(row, 0).map(|id| TreeId(id.as_u128()))
}

pub(super) fn digest(row: &Row) -> Result<Digest, StoreError> {
    field::<&[u8]>(row, 0)?.try_into().map_err(|_| malformed())
}

pub(super) fn text(bytes: &[u8]) -> Result<Arc<str>, StoreError> {
    str::from_utf8(bytes).map(Arc::from).map_err(|_| malformed())
}

/// From the columns `seq, length, block`.
pub(super) fn block(row: &Row) -> Result<(u64, Vec<u8>), StoreError> {
    Ok((unsigned(row, 0)?, segment::expand(field(row, 2)?, unsigned(row, 1)? as usize)?))
}

/// From the columns `tree, call, decider, body`.
pub(super) fn request(row: &Row) -> Result<StoredRequest, StoreError> {
    let (number, call) = field::<Uuid>(row, 1)?.as_u64_pair();
    Ok(StoredRequest {
        key: RequestKey { log: LogId { tree: tree_id(row)?, number }, call },
        decider: text(field(row, 2)?)?,
        body: field(row, 3)?,
    })
}

/// From a request's columns, null if there is none, and then `owner, key, resume_at_ms, summary`.
/// The rows of a tree are adjacent.
pub(super) fn trees(rows: &[Row]) -> Result<Vec<StoredTree>, StoreError> {
    let mut trees = Vec::<StoredTree>::new();
    for row in rows {
        let id = tree_id(row)?;
        let mut tree = match trees.pop_if(|last| last.id == id) {
            Some(tree) => tree,
            None => StoredTree {
                id,
                owner: text(field(row, 4)?)?,
                key: field::<Option<_>>(row, 5)?.map(text).transpose()?,
                head: Head {
                    resume_at_ms: field::<Option<i64>>(row, 6)?.map(|bits| bits as u64),
                    summary: field(row, 7)?,
                },
                requests: Vec::new(),
            },
        };
        if field::<Option<Uuid>>(row, 1)?.is_some() {
            tree.requests.push(request(row)?);
        }
        trees.push(tree);
    }
    Ok(trees)
}
