//! Connections, and running one statement on one of them.

use std::error::Error;
use std::future::poll_fn;
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool, PoolError};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Row};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use crate::StoreError;

const POOL_SIZE: usize = 10;
/// The longest wait for a pooled connection, or to make one.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the server's `statement_timeout`, so a statement that is given up has ended.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(35);
const DEADLOCK_RETRIES: usize = 5;
/// What `oda_check_lease` raises. The connection is none the worse for it.
const LAPSED: SqlState = SqlState::RAISE_EXCEPTION;

/// Every statement here has one good plan, by index. A plan is kept for as long as its connection,
/// so the planner must not choose another while the tables are still small.
const SESSION: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type Parameters<'a> = [&'a (dyn ToSql + Sync)];

pub(super) struct Database {
    address: Address,
    pool: Pool,
}

/// A connection outside the pool. Dropping it closes it.
pub(super) struct Session {
    pub(super) client: Client,
    closed: CancellationToken,
    _driver: AbortOnDropHandle<()>,
}

impl Session {
    /// Resolves once the server has closed it.
    pub(super) async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

impl Database {
    pub(super) fn new(address: Address) -> Self {
        let prepare = Hook::async_fn(|client, _| {
            Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
        });
        let manager = Manager::new(address.config.clone(), address.tls.clone());
        let pool = Pool::builder(manager).max_size(POOL_SIZE).post_create(prepare).build();
        Self { address, pool: pool.expect("the pool has no timeouts of its own") }
    }

    /// Connects, and hands each notification's payload to `notified`.
    pub(super) async fn session(
        &self,
        notified: impl Fn(&str) + Send + 'static,
    ) -> Result<Session, StoreError> {
        let connecting = async {
            let (client, mut connection) =
                self.address.config.connect(self.address.tls.clone()).await?;
            let closed = CancellationToken::new();
            let closing = closed.clone().drop_guard();
            let driver = AbortOnDropHandle::new(tokio::spawn(async move {
                let _closing = closing;
                while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                    if let AsyncMessage::Notification(notification) = message {
                        notified(notification.payload());
                    }
                }
            }));
            client.batch_execute(SESSION).await?;
            Ok(Session { client, closed, _driver: driver })
        };
        let connected = timeout(CONNECTION_TIMEOUT, connecting).await.map_err(|_| self.silent())?;
        connected.map_err(|error| self.unreachable(&error))
    }

    /// Runs a statement as its own transaction, so that a node which freezes holds no lock.
    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let client = timeout(CONNECTION_TIMEOUT, self.pool.get()).await;
        let client = client.map_err(|_| self.silent())?.map_err(|error| match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => {
                self.unreachable(&error)
            }
            _ => StoreError::closed(),
        })?;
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
        let outcome = timeout(ANSWER_TIMEOUT, running).await.map_err(|_| self.silent());
        let is_refusal = matches!(&outcome, Ok(Err(error)) if error.code() == Some(&LAPSED));
        let outcome = outcome.and_then(|rows| rows.map_err(|error| failure(&error)));
        if outcome.is_err() && !is_refusal {
            // It may lead to a server that is no longer the primary.
            drop(Object::take(client));
        }
        outcome
    }

    pub(super) fn close(&self) {
        self.pool.close();
    }

    pub(super) fn silent(&self) -> StoreError {
        StoreError::Unavailable(format!("PostgreSQL at {} does not answer", self.address.server()))
    }

    fn unreachable(&self, error: &tokio_postgres::Error) -> StoreError {
        let server = self.address.server();
        StoreError::Unavailable(format!(
            "cannot connect to PostgreSQL at {server}: {}",
            cause(error)
        ))
    }
}

pub(super) fn failure(error: &tokio_postgres::Error) -> StoreError {
    let message = format!("PostgreSQL: {}", cause(error));
    match error.code() {
        Some(&SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED) => {
            StoreError::Damaged(message)
        }
        _ => StoreError::Unavailable(message),
    }
}

/// One line, without the server's details, which quote stored values.
fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().replace('\n', " "),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
