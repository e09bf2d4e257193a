//! Telling whether a pooler shares server connections between its clients.
//!
//! Oda needs `LISTEN`, prepared statements and session settings, which such a pooler would lose or
//! hand to other clients. The test only reads, so it leaves nothing behind.

use tokio_postgres::{Client, Error, SimpleQueryMessage};

/// Only a busy pooler needs more than one round to give itself away.
const ROUNDS: usize = 4;

pub(super) const REFUSAL: &str = "it is a pooler in transaction or statement mode, and Oda needs \
    sessions of its own; set pool_mode = session for Oda's user or database, or connect to \
    PostgreSQL directly";

/// Whether each of two clients stays with a server process of its own.
///
/// A pooler that reuses its latest or only connection gives both clients the same process. One
/// that rotates its connections gives a client two different ones in a row.
pub(super) async fn keeps_sessions(first: &Client, second: &Client) -> Result<bool, Error> {
    let own = [process_id(first).await?, process_id(second).await?];
    if own[0] == own[1] {
        return Ok(false);
    }
    for _ in 0..ROUNDS {
        for (client, own) in [first, second].into_iter().zip(&own) {
            if process_id(client).await? != *own || process_id(client).await? != *own {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Uses the simple protocol, which prepares no statement.
async fn process_id(client: &Client) -> Result<Option<String>, Error> {
    let messages = client.simple_query("SELECT pg_backend_pid()").await?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(String::from),
        _ => None,
    }))
}
