//! Bringing a database's tables up to this version.

use tokio_postgres::Client;

use super::fault::failure;
use crate::StoreError;

/// Each takes the schema to the next version. One that has been released never changes.
const MIGRATIONS: [&str; 2] = [include_str!("schema_1.sql"), include_str!("schema_2.sql")];

const _: () = {
    let mut at = 0;
    while at < MIGRATIONS.len() {
        assert!(MIGRATIONS[at].is_ascii(), "only ASCII fits every database's encoding");
        at += 1;
    }
};

/// "oda" and a one, as the key of an advisory lock.
const MIGRATION_LOCK: i64 = 0x6f64_6101;

/// Nodes that start together take turns, and all but the first find nothing to do.
pub(super) async fn migrate(client: &mut Client) -> Result<(), StoreError> {
    let supported = MIGRATIONS.len() as u32;
    let found = upgrade(client).await.map_err(|error| failure(&error))?;
    if found > supported { Err(StoreError::NewerFormat { found, supported }) } else { Ok(()) }
}

/// Returns the version that was found.
async fn upgrade(client: &mut Client) -> Result<u32, tokio_postgres::Error> {
    let transaction = client.transaction().await?;
    transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&MIGRATION_LOCK]).await?;
    let exists = "SELECT EXISTS (
        SELECT FROM pg_tables WHERE tablename = 'oda_schema' AND schemaname = current_schema())";
    if !transaction.query_one(exists, &[]).await?.try_get::<_, bool>(0)? {
        transaction.batch_execute("CREATE TABLE oda_schema (version integer PRIMARY KEY)").await?;
    }
    let newest = "SELECT coalesce(max(version), 0) FROM oda_schema";
    let found: i32 = transaction.query_one(newest, &[]).await?.try_get(0)?;
    for (version, migration) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        transaction.batch_execute(migration).await?;
        transaction.execute("INSERT INTO oda_schema VALUES ($1)", &[&version]).await?;
    }
    transaction.commit().await?;
    Ok(found as u32)
}
