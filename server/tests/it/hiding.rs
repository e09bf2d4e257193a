//! What a host keeps from its users.

use serde_json::{Value, json};

use crate::client::path_of;
use crate::world::{World, decision_path, each, events};

/// Runs a chat that holds one of every secret, and gives all that `user` can read of it.
async fn all_that_is_shown(user: &str) -> String {
    let world = World::new().await;
    let client = world.user(user);
    let chat = client.open().await;
    let mut live = client.stream(&format!("{chat}/stream")).await;
    let mut shown = live.until("standing").await;
    world.chat(&chat).add_context("secret-context").await.unwrap();
    client.say(&chat, "/plan").await;
    // The escapes keep the secrets out of the person's own message.
    let script = r#"[[["lookup", {}], ["delegate", {"task": "secret-t\u0061sk", "with_history": true}]],
        [["big_refund", {"why": "secret-\u0061rguments"}]], "fail"]"#;
    client.say(&chat, script).await;
    world.paused(&chat).await;
    for path in [&chat, "/v1/chats", "/v1/requests"] {
        shown.push(client.get(path).await.json(200));
    }
    let manager = world.user("manager");
    let request = manager.get("/v1/requests").await.json(200)["requests"][0].take();
    assert_eq!(request["arguments"]["why"], "secret-arguments");
    let denial = json!({ "choice": "deny", "text": "secret-denial" });
    manager.post(&decision_path(&request), denial).await.json(200);
    shown.extend(live.until("turn_ended").await);
    shown.push(client.get(&chat).await.json(200));
    client.say(&chat, "/compact").await;
    shown.extend(live.until("compacted").await);
    world.paused(&chat).await;

    let stored = events(&client, &chat).await;
    assert!(stored.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    let view = json!(world.chat(&chat).view().await.unwrap());
    let helper = path_of(&view["helpers"][0]);
    let setup = world.chat(&chat).events(0, 100).await.unwrap();
    let setup = each(json!(setup).as_array().unwrap(), "configured", "setup").remove(0);
    let mut text = json!([shown, stored]).to_string();
    if text.contains(setup.as_str().unwrap()) {
        text += "secret-setup";
    }
    for path in [&helper, &format!("{helper}/events"), "/v1/me"] {
        text += client.get(path).await.text();
    }
    text += client.post(&format!("{chat}/fork"), json!({})).await.text();
    let state = json!({ "oda": { "chat": view["id"], "seq": 0 } });
    let replay = json!({ "threadId": view["id"], "runId": "1", "messages": [], "state": state });
    text + client.post("/v1/ag-ui", replay).await.text()
}

const HOSTS_OWN: [&str; 5] = ["context", "metadata", "path", "guidance", "setup"];
const CAN_BE_HIDDEN: [&str; 6] = ["reasoning", "result", "task", "arguments", "denial", "error"];

fn secrets(text: &str) -> Vec<&str> {
    let all = HOSTS_OWN.into_iter().chain(CAN_BE_HIDDEN).chain(["replay", "instructions"]);
    all.filter(|name| text.contains(&format!("secret-{name}"))).collect()
}

#[tokio::test]
async fn a_host_can_show_all_of_a_chat() {
    assert_eq!(
        secrets(&all_that_is_shown("operator").await),
        [&HOSTS_OWN[..], &CAN_BE_HIDDEN].concat()
    );
}

#[tokio::test]
async fn by_default_what_is_the_hosts_own_stays_so() {
    let shown = all_that_is_shown("owner").await;
    assert_eq!(secrets(&shown), CAN_BE_HIDDEN);
    assert!(shown.contains(r#"input_tokens":70"#));
}

#[tokio::test]
async fn what_is_hidden_shows_on_no_route() {
    let shown = all_that_is_shown("customer").await;
    assert_eq!(secrets(&shown), [""; 0]);
    assert!(!shown.contains("worker") && !shown.contains("inputTokens"));
    assert!(shown.split(r#"put_tokens":"#).skip(1).all(|rest| rest.starts_with('0')));
}

#[tokio::test]
async fn a_caller_gets_only_the_agents_and_commands_that_the_host_chose() {
    let world = World::new().await;
    let kiosk = world.user("kiosk");
    let names = async |list: &str| {
        let page = kiosk.get(&format!("/v1/{list}")).await.json(200);
        Value::from_iter(page[list].as_array().unwrap().iter().map(|item| item["name"].clone()))
    };
    assert_eq!(
        (names("agents").await, names("commands").await),
        (json!(["billing"]), json!(["plan"]))
    );
    for agent in ["main", "worker"] {
        kiosk.post("/v1/chats", json!({ "agent": agent })).await.problem(422, "invalid");
    }
    let chat = kiosk.open().await;
    assert_eq!(kiosk.get(&chat).await.json(200)["agent"], "billing");
    let refusal = "There is no such command. The commands are /plan.";
    for text in ["/model", " \u{feff}/ACCESS ask", "/plna"] {
        let answer = kiosk.post(&format!("{chat}/messages"), json!({ "text": text })).await;
        assert_eq!(answer.problem(422, "command_refused"), refusal);
    }
    let messages = json!([{ "id": "1", "role": "user", "content": "/model" }]);
    let mut run = kiosk.run(&json!({ "threadId": "t", "runId": "1", "messages": messages })).await;
    assert_eq!(run.find("RUN_ERROR").await["message"], refusal);
    assert_eq!(kiosk.say(&chat, "/plan off").await, "Plan mode is already inactive.");
}
