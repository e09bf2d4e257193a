//! Keeping a server running for as long as one of its tools exists.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::ServiceError;
use rmcp::model::{ClientRequest, PingRequest, Tool};
use rmcp::service::{Peer, RoleClient};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::McpServer;
use super::connection::{Connection, describe};

const FIRST_DELAY: Duration = Duration::from_millis(100);
/// A server that stays up for this long starts again from the first delay.
const LONGEST_DELAY: Duration = Duration::from_secs(30);

pub(super) struct Monitor {
    pub(super) server: McpServer,
    /// The tools that it had at first, which are those that agents have.
    listed: Vec<Tool>,
    /// The running server, or why it is down.
    pub(super) peer: Mutex<Result<Peer<RoleClient>, String>>,
    /// Asks for a check that the server is alive, because a call got no answer.
    pub(super) ping_wanted: Notify,
}

impl Monitor {
    /// Dropping the guard ends the server.
    pub(super) fn start(
        server: McpServer,
        connection: Connection,
        listed: Vec<Tool>,
    ) -> (Arc<Self>, DropGuard) {
        let peer = Mutex::new(Ok(connection.peer.clone()));
        let monitor = Arc::new(Self { server, listed, peer, ping_wanted: Notify::new() });
        let stop = CancellationToken::new();
        tokio::spawn(monitor.clone().run(connection, stop.clone()));
        (monitor, stop.drop_guard())
    }

    async fn run(self: Arc<Self>, mut connection: Connection, stop: CancellationToken) {
        let mut delay = FIRST_DELAY;
        loop {
            let since = Instant::now();
            let peer = connection.peer.clone();
            let why = tokio::select! {
                () = connection.lost() => "it closed the connection".to_owned(),
                why = self.unresponsive(&peer) => why,
                () = stop.cancelled() => break drop(connection.close(String::new()).await),
            };
            *self.peer.lock() = Err(self.server.scrub(&why));
            self.note_down(self.server.scrub(&connection.close(why).await));
            if since.elapsed() > LONGEST_DELAY {
                delay = FIRST_DELAY;
            }
            let Some(next) = stop.run_until_cancelled(self.reopen(&mut delay)).await else { break };
            *self.peer.lock() = Ok(next.peer.clone());
            tracing::info!(server = self.server.name, "MCP server is back");
            connection = next;
        }
    }

    /// Pings the server whenever that is requested. Returns how the first ping to fail did so.
    async fn unresponsive(&self, peer: &Peer<RoleClient>) -> String {
        loop {
            self.ping_wanted.notified().await;
            let ping = peer.send_request(ClientRequest::PingRequest(PingRequest::default()));
            match timeout(self.server.start_timeout, ping).await {
                // A refusal is an answer too.
                Ok(Ok(_) | Err(ServiceError::McpError(_))) => {}
                Ok(Err(error)) => return describe(&error),
                Err(_) => return "it stopped answering".to_owned(),
            }
        }
    }

    async fn reopen(&self, delay: &mut Duration) -> Connection {
        loop {
            sleep(*delay).await;
            *delay = LONGEST_DELAY.min(*delay * 2);
            match Connection::open(&self.server).await {
                Ok((connection, listed)) => {
                    if listed != self.listed {
                        let server = &self.server.name;
                        tracing::warn!(
                            server,
                            "MCP server's tools changed; restart Oda to use them"
                        );
                    }
                    return connection;
                }
                Err(why) => self.note_down(why),
            }
        }
    }

    fn note_down(&self, why: String) {
        tracing::warn!(server = self.server.name, why, "MCP server is down");
        *self.peer.lock() = Err(why);
    }
}
