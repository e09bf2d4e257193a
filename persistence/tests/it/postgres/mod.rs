//! What only a shared store does: leases, messages, restarts and connecting.

mod certificates;
mod hosts;
mod options;
mod poolers;

use std::process::Command;
use std::time::Duration;

use oda_persistence::testing::TestPostgres;
use oda_persistence::{
    Backend, Claim, Epoch, MAX_DATAGRAM_BYTES, MAX_MESSAGE_BYTES, NodeId, PeerEvent, Peers,
    PostgresStore, StoreError, TreeId,
};

use crate::support::{PATIENCE, claim, create, eventually, log, texts, to};

/// With a lease that no busy machine outlasts.
pub(crate) async fn connect(server: &TestPostgres) -> PostgresStore {
    PostgresStore::connect_with_lease(&server.url(), Duration::from_secs(30)).await.unwrap()
}

fn id(store: &PostgresStore) -> NodeId {
    store.peers().unwrap().id()
}

async fn next(peers: &dyn Peers) -> PeerEvent {
    tokio::time::timeout(PATIENCE, peers.receive()).await.unwrap().unwrap()
}

fn message(from: NodeId, bytes: impl Into<Vec<u8>>) -> PeerEvent {
    PeerEvent::Message { from, bytes: bytes.into().into() }
}

async fn refusal(url: &str) -> String {
    PostgresStore::connect(url).await.unwrap_err().to_string()
}

/// Whether `psql` connects, with none of this user's files or variables.
fn psql_takes(url: &str) -> bool {
    let mut psql = Command::new("psql");
    psql.env_clear().env("HOME", "/nonexistent").env("PATH", std::env::var_os("PATH").unwrap());
    psql.args(["-Xw", "-c", "SELECT 1", url]).output().unwrap().status.success()
}

async fn both_take(url: &str) {
    assert!(psql_takes(url), "psql refuses {url}");
    PostgresStore::connect(url)
        .await
        .unwrap_or_else(|error| panic!("{url}: {error}"))
        .close()
        .await;
}

async fn both_refuse(url: &str, why: &str) {
    assert!(!psql_takes(url), "psql takes {url}");
    let refusal = PostgresStore::connect(url).await.expect_err(url).to_string();
    assert!(refusal.contains(why) && !refusal.contains("test-password"), "{url}: {refusal}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_start_together_and_one_of_them_gets_each_tree() {
    let server = TestPostgres::start();
    let (a, b, c) = tokio::join!(connect(&server), connect(&server), connect(&server));
    for tree in (1..20).map(TreeId) {
        create(tree.0, "ann").commit(&a).await;
        assert_eq!(b.claim(tree).await, Ok(Claim::Elsewhere(id(&a))));
        assert_eq!(to(tree.0, Epoch::FIRST).attempt(&b).await, Err(StoreError::Stale));
        a.release(tree, Epoch::FIRST);
        a.due(0, 1).await.unwrap();
        match tokio::try_join!(b.claim(tree), c.claim(tree)).unwrap() {
            (Claim::Held(_), Claim::Elsewhere(holder)) => assert_eq!(holder, id(&b)),
            (Claim::Elsewhere(holder), Claim::Held(_)) => assert_eq!(holder, id(&c)),
            claims => panic!("{claims:?}"),
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn closing_hands_every_tree_over_at_once() {
    let server = TestPostgres::start();
    let (leaving, staying) = (connect(&server).await, connect(&server).await);
    create(1, "ann").head(Some(0), "running").commit(&leaving).await;
    assert_eq!(staying.due(1, 9).await.unwrap(), []);
    leaving.close().await;
    assert_eq!(staying.due(1, 9).await.unwrap(), [TreeId(1)]);
    assert_eq!(leaving.peers().unwrap().receive().await, None);
    assert_eq!(staying.peers().unwrap().send(id(&leaving), "hello".into()).await, Ok(false));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_whose_lease_ran_out_is_fenced_and_told_and_comes_back() {
    let server = TestPostgres::start();
    let (frozen, other) = (connect(&server).await, connect(&server).await);
    create(1, "ann").head(Some(0), "running").commit(&frozen).await;
    let old = id(&frozen);
    server.sql(&format!("UPDATE oda_nodes SET expires_at = now() WHERE id = {}", old.0));
    assert!(to(1, Epoch::FIRST).records(0, 0, ["late"]).attempt(&frozen).await.is_err());
    eventually(async || other.due(1, 9).await.unwrap() == [TreeId(1)]).await;
    to(1, claim(&other, 1).await).records(0, 0, ["taken over"]).commit(&other).await;

    assert_eq!(next(&*frozen.peers().unwrap()).await, PeerEvent::Lapsed);
    eventually(async || frozen.health().is_ok()).await;
    assert_ne!(id(&frozen), old);
    let late = to(1, Epoch::FIRST).records(0, 1, ["late"]);
    assert_eq!(late.attempt(&frozen).await, Err(StoreError::Stale));
    other.peers().unwrap().send_datagram(None, b"back");
    assert_eq!(next(&*frozen.peers().unwrap()).await, message(id(&other), "back"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_whose_lease_ran_out_comes_back_without_signing_in_again() {
    let server = TestPostgres::start();
    let store = connect(&server).await;
    let old = id(&store);
    server.sql("UPDATE oda_nodes SET expires_at = now(); ALTER ROLE oda PASSWORD 'another'");
    assert_eq!(next(&*store.peers().unwrap()).await, PeerEvent::Lapsed);
    eventually(async || store.health().is_ok()).await;
    assert_ne!(id(&store), old);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_is_unwell_once_the_database_stops_and_not_only_at_its_next_renewal() {
    let server = TestPostgres::start();
    let store = PostgresStore::connect_with_lease(&server.url(), Duration::from_secs(86_400)).await;
    let store = store.unwrap();
    server.stop();
    eventually(async || store.health().is_err()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_is_cut_off_knows_by_itself_that_its_lease_has_lapsed() {
    let server = TestPostgres::start();
    let store = PostgresStore::connect_with_lease(&server.url(), Duration::from_secs(2)).await;
    let store = store.unwrap();
    server.stop();
    assert_eq!(next(&*store.peers().unwrap()).await, PeerEvent::Lapsed);
    assert!(store.health().is_err());
    server.resume();
    eventually(async || store.health().is_ok()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn writes_are_refused_while_the_database_is_down_and_go_on_after() {
    let server = TestPostgres::start();
    let store = connect(&server).await;
    create(1, "ann").records(0, 0, ["kept"]).commit(&store).await;
    let peers = store.peers().unwrap();
    for number in 0..20 {
        peers.send(peers.id(), vec![number].into()).await.unwrap();
    }
    server.stop();
    let refused = to(1, Epoch::FIRST).records(0, 1, ["refused"]).attempt(&store).await;
    assert!(matches!(refused, Err(StoreError::Unavailable(_))), "{refused:?}");
    eventually(async || store.health().is_err()).await;
    server.resume();
    eventually(async || store.health().is_ok()).await;
    to(1, Epoch::FIRST).records(0, 1, ["later"]).commit(&store).await;
    assert_eq!(texts(&store, log(1, 0), 0, 9).await, ["kept", "later"]);
    for number in 0..20 {
        assert_eq!(next(&*peers).await, message(peers.id(), [number]));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn messages_arrive_in_order_even_unannounced() {
    let server = TestPostgres::start();
    let stores = [connect(&server).await, connect(&server).await, connect(&server).await];
    let [a, b, c] = stores.each_ref().map(|store| store.peers().unwrap());
    assert_eq!(a.others().await.unwrap().len(), 2);
    let largest = vec![7; MAX_MESSAGE_BYTES];
    assert_eq!(a.send(b.id(), largest.clone().into()).await, Ok(true));
    assert!(a.send(b.id(), vec![0; MAX_MESSAGE_BYTES + 1].into()).await.is_err());
    a.broadcast("to all".into()).await.unwrap();
    assert!(next(&*b).await == message(a.id(), largest));
    assert_eq!(next(&*b).await, message(a.id(), "to all"));
    assert_eq!(next(&*c).await, message(a.id(), "to all"));

    let row = format!("({}, {}, 'quiet')", a.id().0, c.id().0);
    server.sql(&format!("INSERT INTO oda_messages (recipient, sender, body) VALUES {row}"));
    assert_eq!(next(&*a).await, message(c.id(), "quiet"));
    eventually(async || server.sql("SELECT count(*) FROM oda_messages") == "0").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn datagrams_keep_their_order_and_their_repeats() {
    let server = TestPostgres::start();
    let stores = [connect(&server).await, connect(&server).await];
    let [a, b] = stores.each_ref().map(|store| store.peers().unwrap());
    let mut datagrams = vec![vec![0; MAX_DATAGRAM_BYTES]; 3];
    datagrams.extend((0..2000).map(|number| format!("token {number}").into()));
    a.send_datagram(Some(b.id()), &[1; MAX_DATAGRAM_BYTES + 1]);
    datagrams.iter().for_each(|bytes| a.send_datagram(Some(b.id()), bytes));
    for bytes in datagrams {
        assert_eq!(next(&*b).await, message(a.id(), bytes));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_redb_store_is_copied_in_whole() {
    let server = TestPostgres::start();
    crate::copy::copies_everything_into(&connect(&server).await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_wrong_password_database_or_schema_is_one_line_without_the_password() {
    let server = TestPostgres::start();
    let wrong = refusal(&server.url().replace("test-password", "hunter2")).await;
    assert!(wrong.contains("password authentication failed") && !wrong.contains("hunter2"));
    assert!(refusal(&(server.url() + "x")).await.ends_with("\"postgresx\" does not exist"));
    connect(&server).await.close().await;
    server.sql("INSERT INTO oda_schema VALUES (7)");
    let newer = PostgresStore::connect(&server.url()).await.unwrap_err();
    assert_eq!(newer, StoreError::NewerFormat { found: 7, supported: 2 });
    server.stop();
    let down = refusal(&server.url()).await;
    assert!(down.contains("cannot connect to PostgreSQL at 127.0.0.1:"), "{down}");
    assert!(!down.contains("test-password") && !down.contains('\n'));
}

#[tokio::test]
async fn a_malformed_url_is_refused_without_being_quoted() {
    for (url, why) in [
        ("mysql://oda:hunter2@127.0.0.1/oda", "must start with postgres://"),
        ("postgres://oda:a@hunter2@127.0.0.1/oda", "%40"),
        ("postgres://oda:hunter2", "bad port"),
        ("postgres://oda:hunter2@/oda", "no host"),
        ("postgres://127.0.0.1/oda?sslmode=hunter2", "unknown sslmode"),
        ("postgres://127.0.0.1/oda?sslmode=verify-ca&sslrootcert=/hunter2", "sslrootcert"),
    ] {
        let refusal = refusal(url).await;
        assert!(refusal.contains(why) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn each_sslmode_checks_what_it_promises() {
    let (server, dir) = (TestPostgres::start(), tempfile::tempdir().unwrap());
    let url = |query: &str| format!("{}?{query}", server.url());
    assert!(refusal(&url("sslmode=require")).await.contains("TLS"));

    let issue = |name: &str, more: &str| {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {more}"
        );
        let mut openssl = Command::new("openssl");
        let output = openssl.args(arguments.split_whitespace()).current_dir(&dir).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        dir.path().join(format!("{name}.pem")).display().to_string()
    };
    let (authority, stranger) = (issue("authority", ""), issue("stranger", ""));
    let leaf = "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE";
    issue("server", &format!("{leaf} -addext subjectAltName=DNS:localhost"));
    for (setting, name) in [("ssl_cert_file", "server.pem"), ("ssl_key_file", "server.key")] {
        let path = server.write(name, std::fs::read(dir.path().join(name)).unwrap());
        server.sql(&format!("ALTER SYSTEM SET {setting} = '{}'", path.display()));
    }
    server.sql("ALTER SYSTEM SET ssl = on");
    server.write("data/pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256");
    server.stop();
    server.resume();

    let by_name =
        |query: &str| url(query).replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1";
    let full = format!("sslmode=verify-full&sslrootcert={authority}");
    let issuer = format!("sslmode=verify-ca&sslrootcert={authority}");
    for url in [url(""), url("sslmode=require"), url(&issuer), by_name(&full)] {
        PostgresStore::connect(&url).await.unwrap().close().await;
    }
    assert!(refusal(&url("sslmode=disable")).await.contains("no encryption"));
    assert!(refusal(&url(&full)).await.contains("not valid for name"));
    for mode in ["require", "verify-ca", "verify-full"] {
        let refusal = refusal(&by_name(&format!("sslmode={mode}&sslrootcert={stranger}"))).await;
        assert!(refusal.contains("UnknownIssuer"), "{refusal}");
    }
}
