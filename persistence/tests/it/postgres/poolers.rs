//! PgBouncer in front of the database.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use oda_persistence::testing::TestPgBouncer;

use super::*;

/// What a client can see of another that had its server connection before it.
const STATE: &str = "SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'
    UNION ALL SELECT name, statement FROM pg_prepared_statements
    UNION ALL SELECT 'listens', pg_listening_channels() ORDER BY 1";

fn run(url: &str, sql: &str) -> String {
    let output = Command::new("psql").args(["-XAt", "-c", sql, url]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Has the pooler open this many server connections, and leaves them idle.
fn warm_up(url: &str, connections: usize) {
    let wait = format!(
        "DO $$ BEGIN FOR i IN 1..100 LOOP
            EXIT WHEN (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend') >= {connections};
            PERFORM pg_sleep(0.05), pg_stat_clear_snapshot();
        END LOOP; END $$"
    );
    std::thread::scope(|scope| {
        for _ in 0..connections {
            scope.spawn(|| run(url, &wait));
        }
    });
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_pooler_that_shares_sessions_is_refused_and_left_as_it_was() {
    let server = TestPostgres::start();
    for mode in ["transaction", "statement"] {
        for (size, round_robin) in [(1, 0), (3, 0), (2, 1), (3, 1)] {
            let settings = format!(
                "pool_mode = {mode}\ndefault_pool_size = {size}\nserver_round_robin = {round_robin}"
            );
            let pooler = TestPgBouncer::start(&server, &settings);
            let url = pooler.url();
            warm_up(&url, size);
            let before = run(&url, STATE);
            let (first, second) = tokio::join!(refusal(&url), refusal(&url));
            for refusal in [first, second, refusal(&url).await] {
                assert!(refusal.contains("pool_mode = session"), "{settings}: {refusal}");
            }
            for _ in 0..size {
                assert_eq!(run(&url, STATE), before, "{settings}");
            }
        }
    }
    assert_eq!(server.sql("SELECT to_regclass('oda_schema') IS NULL"), "t");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_pooler_in_session_mode_carries_writes_and_notifications() {
    let server = TestPostgres::start();
    let pooler = TestPgBouncer::start(&server, "pool_mode = session\nserver_round_robin = 1");
    let url = pooler.url();
    let before = run(&url, STATE);
    let connect = || PostgresStore::connect_with_lease(&url, Duration::from_secs(30));
    let (a, b) = tokio::try_join!(connect(), connect()).unwrap();
    for tree in 1..20 {
        create(tree, "ann").records(0, 0, ["kept"]).commit(&a).await;
        assert_eq!(texts(&b, log(tree, 0), 0, 9).await, ["kept"]);
    }
    a.peers().unwrap().send_datagram(Some(id(&b)), b"hello");
    assert_eq!(next(&*b.peers().unwrap()).await, message(id(&a), "hello"));
    tokio::join!(a.close(), b.close());
    assert_eq!(run(&url, STATE), before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn a_pooler_in_transaction_mode_is_refused_while_other_clients_keep_it_busy() {
    let server = TestPostgres::start();
    let pooler = TestPgBouncer::start(&server, "pool_mode = transaction\ndefault_pool_size = 4");
    let (url, is_done) = (pooler.url(), Arc::new(AtomicBool::new(false)));
    let others = [0.001, 0.003, 0.01].map(|seconds| {
        let (url, is_done) = (url.clone(), is_done.clone());
        std::thread::spawn(move || {
            let sleeps = vec![format!("-cSELECT pg_sleep({seconds})"); 100];
            while !is_done.load(Ordering::Relaxed) {
                let output = Command::new("psql").args(["-X", "-d", &url]).args(&sleeps).output();
                assert!(output.unwrap().status.success());
            }
        })
    });
    for _ in 0..10 {
        let refusal = refusal(&url).await;
        assert!(refusal.contains("pool_mode = session"), "{refusal}");
    }
    is_done.store(true, Ordering::Relaxed);
    for other in others {
        other.join().unwrap();
    }
}
