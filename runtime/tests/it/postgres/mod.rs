//! Several runtimes on one PostgreSQL server.

mod calls;
mod failures;
mod streams;

use std::sync::Arc;

use oda::{Agent, Builder, Chat, Runtime};
use oda_persistence::testing::TestPostgres;
use oda_persistence::{Backend, NodeId, PostgresStore};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

/// A runtime that reaches the database through a line which can be cut.
struct Node {
    oda: Runtime,
    store: Arc<PostgresStore>,
    line: JoinHandle<()>,
}

impl Node {
    async fn start(database: &TestPostgres, builder: Builder) -> Self {
        Self::start_at(&database.url(), builder).await
    }

    async fn start_at(url: &str, builder: Builder) -> Self {
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let line = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut near, _) = listener.accept().await.unwrap();
                let Ok(mut far) = TcpStream::connect(&server).await else { continue };
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                connections
                    .spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        });
        let store = Arc::new(PostgresStore::connect(&url).await.unwrap());
        Self { oda: builder.store(store.clone().into()).start().await.unwrap(), store, line }
    }

    fn id(&self) -> NodeId {
        self.store.peers().unwrap().id()
    }

    /// The same chat, through this node.
    fn reach(&self, chat: &Chat) -> Chat {
        self.oda.chat(chat.id())
    }

    /// Ends its lease now, which spares a test the wait.
    fn expire(&self, database: &TestPostgres) {
        database
            .sql(&format!("UPDATE oda_nodes SET expires_at = now() WHERE id = {}", self.id().0));
    }

    /// To the other nodes this is its death.
    async fn cut_off(&mut self, database: &TestPostgres) {
        self.line.abort();
        let _ = (&mut self.line).await;
        self.expire(database);
    }
}

async fn nodes<const N: usize>(database: &TestPostgres, agent: Agent) -> [Node; N] {
    let mut nodes = Vec::new();
    for _ in 0..N {
        nodes.push(Node::start(database, Runtime::builder().agent(agent.clone())).await);
    }
    nodes.try_into().ok().unwrap()
}

/// Counts the durable messages between nodes that have ever been sent.
fn messages_sent(database: &TestPostgres) -> u64 {
    let sql = "SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM oda_messages_id_seq";
    database.sql(sql).parse().unwrap()
}

/// Puts a function in the place of the one that sends every notification.
fn replace_notify(database: &TestPostgres, body: &str) {
    database.sql(&format!(
        "ALTER FUNCTION pg_notify RENAME TO real_notify;
         CREATE TABLE notified (payload text);
         CREATE FUNCTION pg_notify(text, text) RETURNS void LANGUAGE sql AS $$ {body} $$"
    ));
}
