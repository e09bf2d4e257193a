//! Health, metrics and the OpenAPI document.

use std::sync::Arc;

use oda_persistence::testing::SimulatedDisk;
use serde_json::json;

use crate::client::path_of;
use crate::world::{PLAN, World, each, events};

#[tokio::test]
async fn health_follows_the_store() {
    let disk = SimulatedDisk::new(1);
    let store = Arc::new(disk.open_with_threads().unwrap());
    let world = World::with(|builder| builder.store(store.into()), |api| api).await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    disk.set_full(true);
    let send = owner.with("idempotency-key", "1");
    send.post(&format!("{chat}/messages"), json!({ "text": "hi" }))
        .await
        .problem(503, "unavailable");
    world.anonymous().get("/healthz").await.problem(503, "unavailable");
    disk.heal();
    while send.post(&format!("{chat}/messages"), json!({ "text": "hi" })).await.status != 200 {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    world.anonymous().get("/healthz").await.json(200);
    assert_eq!(each(&events(&owner, &chat).await, "message", "text"), ["hi"]);
}

#[tokio::test]
async fn metrics_count_the_work_for_those_who_may_read_them() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    owner.say(&chat, format!("/plan {PLAN}")).await;
    world.paused(&chat).await;
    owner.post(&format!("{chat}/messages"), json!({ "text": "/plna" })).await;
    owner.get("/metrics").await.problem(403, "forbidden");
    let metrics = world.user("operator").get("/metrics").await;
    for line in [
        "oda_chats_loaded 1",
        "oda_chats_waiting 1",
        "oda_steps_total 1",
        r#"oda_tokens_total{kind="input"} 70"#,
        r#"oda_refusals_total{code="command_refused"} 1"#,
        r#"oda_http_responses_total{status="403"} 1"#,
        "# TYPE oda_commit_seconds histogram",
    ] {
        assert!(metrics.text().lines().any(|found| found == line), "{line} in {}", metrics.text());
    }
    assert!(!metrics.text().contains("oda_commit_seconds_count 0"));
    assert_eq!(owner.get("/v1/me").await.json(200)["usage"]["output_tokens"], 7);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs schemathesis"]
async fn schemathesis_finds_the_server_true_to_its_document() {
    let world = World::new().await;
    let owner = world.user("operator");
    let (chat, idle) = (owner.open().await, owner.open().await);
    let script = json!([
        [["lookup", {}], ["delegate", { "task": "look" }]],
        [["refund", {}], ["ask_user", { "question": "Which?" }], ["exit_plan_mode", { "plan": "# Plan" }]],
    ]);
    owner.say(&chat, format!("/plan {script}")).await;
    world.paused(&chat).await;
    let view = owner.get(&chat).await.json(200);
    let helper = path_of(&view["helpers"][0]);
    assert_eq!(owner.get(&helper).await.status, 200);

    // An unknown query parameter is ignored on purpose, as a host may use its own.
    // Random ids would meet nothing but 404. A stream of a real chat would never end.
    let mut config = String::from("[generation]\nallow-extra-parameters = false\n");
    for (operation, id) in [
        ("getChat", view["id"].clone()),
        ("listEvents", view["id"].clone()),
        ("forkChat", view["id"].clone()),
        ("decide", view["requests"][0]["id"].clone()),
        ("sendMessage", json!(world.chat(&idle).id())),
        ("cancel", view["helpers"][0]["id"].clone()),
        ("streamEvents", json!("0".repeat(32))),
        ("deleteChat", json!(world.chat(&owner.open().await).id())),
    ] {
        config += &format!(
            "[[operations]]\ninclude-operation-id = \"{operation}\"\nparameters = {{ id = {id} }}\n"
        );
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("schemathesis.toml"), config).unwrap();
    let status = tokio::process::Command::new("schemathesis")
        .args(["run", &format!("http://{}/openapi.json", world.address)])
        .args(["--header", "Authorization: Bearer operator", "--seed", "1", "--max-examples", "25"])
        .args(["--phases", "examples,coverage,fuzzing", "--checks", "all"])
        // The rules refuse much that fits a schema, such as an empty message or a foreign cursor.
        // Which chat an id names is fixed above, so it cannot follow a chat's life.
        .args(["--exclude-checks", "positive_data_acceptance,use_after_free"])
        .current_dir(&folder)
        .status()
        .await;
    assert!(status.expect("schemathesis must be on the PATH").success());
}
