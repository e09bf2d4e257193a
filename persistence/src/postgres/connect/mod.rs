//! Getting from a `postgres://` URL to a session on the primary, as libpq would.

mod certificate;
mod hosts;
mod options;
mod passfile;
mod pooler;
mod tls;
mod verifier;

use std::error::Error as _;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use deadpool_postgres::ClientWrapper;
use rustls::CertificateError;
use scopeguard::ScopeGuard;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Config, Error};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::hosts::Host;
use self::options::Options;
use self::tls::Tls;
use super::fault::cause;
use crate::StoreError;

/// How long one address has to give a session, unless `connect_timeout` says otherwise.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The same when there is another address to try.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(5);

/// Every statement here has one good plan, by index. A plan is kept for as long as its connection,
/// so the planner must not choose another while the tables are still small.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

/// Is given the payload of each notification.
pub(super) type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// A connection to the primary. Dropping it closes it.
pub(super) struct Session {
    pub(super) client: ClientWrapper,
    closed: CancellationToken,
}

impl Session {
    /// Resolves once the server has closed it.
    pub(super) async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

/// Displays as its hosts and ports.
pub(super) struct Connector {
    hosts: Vec<Host>,
    tls: Tls,
    connect_timeout: Option<Duration>,
    /// The index of the host to try first: the last that worked, or the one after the last that failed.
    preferred: AtomicUsize,
}

impl Connector {
    pub(super) fn new(url: &str) -> Result<Self, StoreError> {
        let options = Options::parse(url)?;
        let tls = Tls::new(&options)?;
        let hosts = Host::list(&options, &tls)?;
        let seconds = options.integer("connect_timeout")?.filter(|seconds| *seconds > 0);
        // libpq waits for at least two seconds.
        let connect_timeout = seconds.map(|it| Duration::from_secs(it.max(2) as u64));
        let first = match options.get("load_balance_hosts") {
            Some("random") => Uuid::now_v7().as_u128() as u16 as usize % hosts.len(),
            _ => 0,
        };
        Ok(Self { hosts, tls, connect_timeout, preferred: first.into() })
    }

    /// Tries the hosts in turn until one accepts writes. The error says why each did not.
    pub(super) async fn connect(&self, listener: Option<Listener>) -> Result<Session, StoreError> {
        let first = self.preferred.load(Relaxed);
        let mut failures = vec![String::new(); self.hosts.len()];
        for index in (first..self.hosts.len()).chain(0..first) {
            let (host, next) = (&self.hosts[index], (index + 1) % self.hosts.len());
            // In a guard, so that an attempt which its caller gives up counts as a failure too.
            let move_on = scopeguard::guard((), |()| {
                let _ = self.preferred.compare_exchange(index, next, Relaxed, Relaxed);
            });
            match self.connect_to_host(host, &listener).await {
                Ok(session) => {
                    ScopeGuard::into_inner(move_on);
                    self.preferred.store(index, Relaxed);
                    return Ok(session);
                }
                Err(why) => failures[index] = format!("at {host}: {why}"),
            }
        }
        let failures = failures.join("; nor ");
        Err(StoreError::Unavailable(format!("cannot connect to PostgreSQL {failures}")))
    }

    async fn connect_to_host(
        &self,
        host: &Host,
        listener: &Option<Listener>,
    ) -> Result<Session, String> {
        let patience = |has_others| {
            let usual = if has_others { FAILOVER_TIMEOUT } else { CONNECT_TIMEOUT };
            self.connect_timeout.unwrap_or(usual)
        };
        let resolved = timeout(patience(self.hosts.len() > 1), host.resolve()).await;
        let configs =
            resolved.map_err(|_| "looking up its name timed out")?.map_err(|it| it.to_string())?;
        let mut failures = Vec::new();
        for (index, config) in configs.iter().enumerate() {
            let patience = patience(self.hosts.len() > 1 || index + 1 < configs.len());
            match timeout(patience, self.start_session(host, config, listener)).await {
                Ok(Ok(session)) => return Ok(session),
                Ok(Err(why)) => failures.push(why),
                Err(_) => failures
                    .push("it does not answer, or is a pooler with no connection to spare".into()),
            }
        }
        failures.dedup();
        Err(failures.join("; "))
    }

    /// Nothing is set in a session until the host is known not to share it.
    async fn start_session(
        &self,
        host: &Host,
        config: &Config,
        listener: &Option<Listener>,
    ) -> Result<Session, String> {
        // Other callers wait for the check before they connect, and so leave a pooler room for it.
        let mut checked = None;
        let check = async || {
            let first = self.sign_in(config, listener).await?;
            let second = self.sign_in(config, &None).await?;
            let is_kept = pooler::keeps_sessions(&first.client, &second.client).await;
            if !is_kept.map_err(|error| cause(&error))? {
                return Err(pooler::REFUSAL.to_owned());
            }
            checked = Some(first);
            Ok(())
        };
        host.keeps_sessions.get_or_try_init(check).await?;
        let session = match checked {
            Some(session) => session,
            None => self.sign_in(config, listener).await?,
        };
        session.client.batch_execute(SETTINGS).await.map_err(|error| cause(&error))?;
        Ok(session)
    }

    /// Where TLS is only preferred, tries again without it if `pg_hba.conf` refuses the connection
    /// or the handshake fails. A certificate that was to be checked is never bypassed that way.
    async fn sign_in(
        &self,
        config: &Config,
        listener: &Option<Listener>,
    ) -> Result<Session, String> {
        let error = match self.open(config, listener.clone()).await {
            Ok(session) => return Ok(session),
            Err(error) => error,
        };
        let why = explain(&error);
        let is_refused = error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
        let has_no_handshake = tls_error(&error).is_some() && !self.tls.checks_issuer;
        if config.get_ssl_mode() != SslMode::Prefer || !(is_refused || has_no_handshake) {
            return Err(why);
        }
        match self.open(config.clone().ssl_mode(SslMode::Disable), listener.clone()).await {
            Ok(session) => {
                tracing::warn!(error = why, "connected to PostgreSQL without TLS, which failed");
                Ok(session)
            }
            Err(error) if explain(&error) == why => Err(why),
            Err(error) => Err(format!("{why}; without TLS: {}", explain(&error))),
        }
    }

    async fn open(&self, config: &Config, listener: Option<Listener>) -> Result<Session, Error> {
        let (client, mut connection) = config.connect(self.tls.connector.clone()).await?;
        let closed = CancellationToken::new();
        let closing = closed.clone().drop_guard();
        let driver = tokio::spawn(async move {
            let _closing = closing;
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let (AsyncMessage::Notification(notification), Some(listener)) =
                    (message, &listener)
                {
                    listener(notification.payload());
                }
            }
        });
        Ok(Session { client: ClientWrapper::new(client, driver), closed })
    }
}

impl fmt::Display for Connector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(", "))
    }
}

fn tls_error(error: &Error) -> Option<&rustls::Error> {
    error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}

/// The cause, with plain words for the certificate errors that rustls only names.
fn explain(error: &Error) -> String {
    let Some(rustls::Error::InvalidCertificate(fault)) = tls_error(error) else {
        return cause(error);
    };
    let meaning = match fault {
        CertificateError::UnknownIssuer => {
            " (sslrootcert must hold the self-signed root of the server's chain)"
        }
        CertificateError::InvalidPurpose => {
            " (a certificate in the chain is not allowed to act as a server or as an authority)"
        }
        _ => "",
    };
    cause(error) + meaning
}
