//! Taking a database of format 1 to the present format.

use oda_persistence::testing::TestPostgres;
use oda_persistence::{Backend, PostgresStore, TreeId};

use crate::support::create;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_is_upgraded_only_once_no_earlier_node_runs() {
    let server = TestPostgres::start();
    let earlier = PostgresStore::connect(&server.url()).await.unwrap();
    create(1, "ann").commit(&earlier).await;
    server.sql("DELETE FROM oda_schema WHERE version > 1");
    let refusal = PostgresStore::connect(&server.url()).await.unwrap_err().to_string();
    assert!(refusal.contains("stop them all"), "{refusal}");

    earlier.close().await;
    server.sql("INSERT INTO oda_nodes VALUES (1, clock_timestamp() + interval '1 second')");
    let upgraded = PostgresStore::connect(&server.url()).await.unwrap();
    assert!(upgraded.tree(TreeId(1)).await.unwrap().is_some());
}
