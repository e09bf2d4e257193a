//! Taking a database of format 1 to the present format.

use oda_persistence::testing::TestPostgres;
use oda_persistence::{Backend, PostgresStore, TreeId};

use crate::support::{blob, create, noise};

const BACK_TO_FORMAT_1: &str = "DROP FUNCTION oda_count_stored CASCADE; DROP TABLE oda_sizes;
    DELETE FROM oda_schema WHERE version > 1";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_is_upgraded_only_once_no_earlier_node_runs() {
    let server = TestPostgres::start();
    let earlier = PostgresStore::connect(&server.url()).await.unwrap();
    create(1, "ann").commit(&earlier).await;
    server.sql(BACK_TO_FORMAT_1);
    let refusal = PostgresStore::connect(&server.url()).await.unwrap_err().to_string();
    assert!(refusal.contains("stop them all"), "{refusal}");

    earlier.close().await;
    server.sql("INSERT INTO oda_nodes VALUES (1, clock_timestamp() + interval '1 second')");
    let upgraded = PostgresStore::connect(&server.url()).await.unwrap();
    assert!(upgraded.tree(TreeId(1)).await.unwrap().is_some());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_reader_leaves_the_format_and_an_upgrade_counts_what_is_stored() {
    let server = TestPostgres::start();
    let earlier = PostgresStore::connect(&server.url()).await.unwrap();
    create(1, "ann").records(0, 0, ["one"]).blob(&blob(noise(1, 100))).commit(&earlier).await;
    earlier.close().await;
    server.sql(BACK_TO_FORMAT_1);

    let reader = PostgresStore::connect_read_only(&server.url()).await.unwrap();
    assert!(reader.tree(TreeId(1)).await.unwrap().is_some());
    let refusal = create(2, "ann").attempt(&reader).await.unwrap_err();
    assert!(refusal.to_string().contains("reading only"), "{refusal}");
    let state = "SELECT max(version) || ' ' || (SELECT count(*) FROM oda_nodes) FROM oda_schema";
    assert_eq!(server.sql(state).trim(), "1 0");
    let upgraded = PostgresStore::connect(&server.url()).await.unwrap();
    assert_eq!(upgraded.stored_bytes("ann").await, Ok(107));
}
