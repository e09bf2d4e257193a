//! A URL with several hosts, of which one is the primary.

use std::net::TcpListener;

use super::*;

fn url_of(ports: &[u16]) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("postgres://oda:test-password@{}/postgres", hosts.join(","))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_primary_is_found_behind_a_standby_and_again_after_a_failover() {
    let primary = TestPostgres::start();
    let standby = primary.standby();
    let url = url_of(&[standby.port(), primary.port()]);
    for wanted in ["any", "primary", "read-write"] {
        both_take(&format!("{url}?target_session_attrs={wanted}")).await;
    }
    assert!(refusal(&standby.url()).await.contains("does not allow writes"));

    let store = PostgresStore::connect_with_lease(&url, Duration::from_secs(30)).await.unwrap();
    create(1, "ann").records(0, 0, ["before"]).commit(&store).await;
    let replayed = format!(
        "SELECT pg_last_wal_replay_lsn() >= '{}'",
        primary.sql("SELECT pg_current_wal_lsn()")
    );
    eventually(async || standby.sql(&replayed) == "t").await;
    primary.stop();
    eventually(async || store.health().is_err()).await;
    let neither = refusal(&url).await;
    assert!(
        [&primary, &standby].iter().all(|it| neither.contains(&it.port().to_string())),
        "{neither}"
    );
    standby.promote();
    eventually(async || store.health().is_ok()).await;
    to(1, claim(&store, 1).await).records(0, 1, ["after"]).commit(&store).await;
    assert_eq!(texts(&store, log(1, 0), 0, 9).await, ["before", "after"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_host_that_is_silent_or_read_only_is_passed_over() {
    let (read_only, primary) = (TestPostgres::start(), TestPostgres::start());
    read_only.sql("ALTER ROLE oda SET default_transaction_read_only = on");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url_of(&[silent.local_addr().unwrap().port(), read_only.port(), primary.port()]);
    let store = PostgresStore::connect_with_lease(&url, Duration::from_secs(30)).await.unwrap();
    create(1, "ann").commit(&store).await;
    assert_eq!(primary.sql("SELECT count(*) FROM oda_trees"), "1");

    // Later connections went straight to the host that worked.
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
}
