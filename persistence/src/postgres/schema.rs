//! Bringing a database's tables up to this version.

use tokio_postgres::{Client, GenericClient};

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
    supported(upgrade(client).await).map(drop)
}

/// Changes nothing. A database that no node has used has version 0.
pub(super) async fn check(client: &Client) -> Result<u32, StoreError> {
    supported(version(client).await)
}

fn supported(found: Result<i32, tokio_postgres::Error>) -> Result<u32, StoreError> {
    let (found, supported) =
        (found.map_err(|error| failure(&error))? as u32, MIGRATIONS.len() as u32);
    if found > supported { Err(StoreError::NewerFormat { found, supported }) } else { Ok(found) }
}

async fn version(client: &impl GenericClient) -> Result<i32, tokio_postgres::Error> {
    let exists = "SELECT EXISTS (
        SELECT FROM pg_tables WHERE tablename = 'oda_schema' AND schemaname = current_schema())";
    if !client.query_one(exists, &[]).await?.try_get::<_, bool>(0)? {
        return Ok(0);
    }
    client.query_one("SELECT coalesce(max(version), 0) FROM oda_schema", &[]).await?.try_get(0)
}

/// Returns the version that was found.
async fn upgrade(client: &mut Client) -> Result<i32, tokio_postgres::Error> {
    let transaction = client.transaction().await?;
    // A migration may read every row.
    transaction.batch_execute("SET LOCAL statement_timeout = 0").await?;
    transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&MIGRATION_LOCK]).await?;
    let found = version(&transaction).await?;
    if found == 0 {
        let create = "CREATE TABLE IF NOT EXISTS oda_schema (version integer PRIMARY KEY)";
        transaction.batch_execute(create).await?;
    }
    for (version, migration) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        transaction.batch_execute(migration).await?;
        transaction.execute("INSERT INTO oda_schema VALUES ($1)", &[&version]).await?;
    }
    transaction.commit().await?;
    Ok(found)
}
