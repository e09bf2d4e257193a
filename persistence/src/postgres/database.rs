//! The pool of connections, and running one statement on one of them.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, RecycleError, RecycleResult};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;

use super::connect::{Connector, Session};
use super::fault::failure;
use crate::StoreError;

const POOL_SIZE: usize = 10;
/// The longest wait for a pooled connection, or to make one.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the server's `statement_timeout`, so a statement that is given up has ended.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(35);
const DEADLOCK_RETRIES: usize = 5;
/// What `oda_check_lease` raises. The connection can still be used.
const LAPSED: SqlState = SqlState::RAISE_EXCEPTION;

pub(super) type Parameters<'a> = [&'a (dyn ToSql + Sync)];

pub(super) struct Database {
    pool: Pool<Connector>,
}

impl Manager for Connector {
    type Type = Session;
    type Error = StoreError;

    async fn create(&self) -> Result<Session, StoreError> {
        self.connect(None).await
    }

    async fn recycle(&self, session: &mut Session, _: &Metrics) -> RecycleResult<StoreError> {
        if session.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

impl Database {
    pub(super) fn new(url: &str) -> Result<Self, StoreError> {
        let pool = Pool::builder(Connector::new(url)?).max_size(POOL_SIZE).build();
        Ok(Self { pool: pool.expect("the pool has no timeouts of its own") })
    }

    /// Connects outside the pool, and hands each notification's payload to `notified`.
    pub(super) async fn session(
        &self,
        notified: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Session, StoreError> {
        self.pool.manager().connect(Some(Arc::new(notified))).await
    }

    /// Runs a statement as its own transaction, so that a node which freezes holds no lock.
    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let session = timeout(CONNECTION_TIMEOUT, self.pool.get()).await;
        let session = session.map_err(|_| self.no_answer())?.map_err(|error| match error {
            PoolError::Backend(error) => error,
            _ => StoreError::closed(),
        })?;
        let client = &session.client;
        let running = async {
            let statement = client.prepare_cached(sql).await?;
            for _ in 0..DEADLOCK_RETRIES {
                match client.query(&statement, parameters).await {
                    Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => {}
                    outcome => return outcome,
                }
            }
            client.query(&statement, parameters).await
        };
        let outcome = timeout(ANSWER_TIMEOUT, running).await.map_err(|_| self.no_answer());
        let is_refusal = matches!(&outcome, Ok(Err(error)) if error.code() == Some(&LAPSED));
        let outcome = outcome.and_then(|rows| rows.map_err(|error| failure(&error)));
        if outcome.is_err() && !is_refusal {
            // It may lead to a server that is no longer the primary.
            drop(Object::take(session));
        }
        outcome
    }

    pub(super) fn close(&self) {
        self.pool.close();
    }

    pub(super) fn no_answer(&self) -> StoreError {
        StoreError::Unavailable(format!("PostgreSQL at {} does not answer", self.pool.manager()))
    }
}
