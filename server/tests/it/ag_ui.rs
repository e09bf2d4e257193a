//! AG-UI. The protocol's own client is driven by `tests/ag-ui/client.ts`.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::client::Client;
use crate::world::{PLAN, World, decision_path, each, events};

fn input(texts: &[&str]) -> Value {
    let message = |(n, text)| json!({ "id": format!("m{n}"), "role": "user", "content": text });
    let messages = Value::from_iter(texts.iter().enumerate().map(message));
    json!({ "threadId": "thread", "runId": "run", "messages": messages })
}

async fn run(client: &Client, input: &Value) -> Vec<Value> {
    let (mut stream, mut events) = (client.run(input).await, Vec::new());
    while let Some(event) = stream.next().await {
        events.push(event);
    }
    events
}

fn said(events: &[Value]) -> String {
    each(events, "TEXT_MESSAGE_CONTENT", "delta").iter().filter_map(Value::as_str).collect()
}

fn chat_of(events: &[Value]) -> String {
    let state = &each(events, "STATE_SNAPSHOT", "snapshot")[0];
    format!("/v1/chats/{}", state["oda"]["chat"].as_str().unwrap())
}

#[tokio::test]
async fn a_thread_is_one_users_chat_and_a_repeated_run_stores_nothing_twice() {
    let world = World::new().await;
    let (owner, other) = (world.user("owner"), world.user("other"));
    let first = run(&owner, &input(&["one"])).await;
    assert_eq!(said(&first), "echo: one");
    assert_eq!(said(&run(&owner, &input(&["one"])).await), "echo: one");
    assert_eq!(said(&run(&owner, &input(&["one", "two"])).await), "echo: two");
    assert_eq!(each(&events(&owner, &chat_of(&first)).await, "message", "text"), ["one", "two"]);

    let mut by_id = input(&["three"]);
    by_id["threadId"] = json!(world.chat(&chat_of(&first)).id());
    assert_ne!(chat_of(&run(&other, &input(&["one"])).await), chat_of(&first));
    assert_ne!(chat_of(&run(&other, &by_id).await), chat_of(&first));
    assert_eq!(chat_of(&run(&owner, &by_id).await), chat_of(&first));
}

#[tokio::test]
async fn only_a_resolved_entry_of_this_thread_decides() {
    let world = World::new().await;
    let owner = world.user("owner");
    let first = run(&owner, &input(&[&format!("/plan {PLAN}")])).await;
    let outcome = &first.last().unwrap()["outcome"];
    let id = &outcome["interrupts"][0]["id"];
    let resume = async |thread: &str, status: &str, payload: Value| {
        let mut input = input(&[]);
        input["threadId"] = thread.into();
        input["resume"] = json!([{ "interruptId": id, "status": status, "payload": payload }]);
        run(&owner, &input).await.pop().unwrap()
    };
    for payload in [json!(true), json!(["approve"]), Value::Null, json!({ "choice": "always" })] {
        assert_eq!(resume("thread", "resolved", payload).await["code"], "invalid");
    }
    let approve = json!({ "choice": "approve" });
    assert_eq!(resume("another", "resolved", approve.clone()).await["outcome"]["type"], "success");
    assert_eq!(&run(&owner, &input(&[])).await.last().unwrap()["outcome"], outcome);

    assert_eq!(
        resume("thread", "cancelled", approve.clone()).await["outcome"]["type"],
        "cancelled"
    );
    assert_eq!(resume("thread", "resolved", approve).await["code"], "conflict");
    assert_eq!(owner.get(&chat_of(&first)).await.json(200)["mode"], "plan");
}

#[tokio::test]
async fn a_run_waits_for_another_decider_and_for_the_host_whose_result_it_cannot_forge() {
    let world = World::new().await;
    let (owner, manager) = (world.user("owner"), world.user("manager"));
    let mut request = input(&[r#"[[["big_refund", {}]], [["webhook", {}]]]"#]);
    let mut stream = owner.run(&request).await;
    let chat = chat_of(&stream.until("TOOL_CALL_END").await);
    world.paused(&chat).await;
    let approval = manager.get("/v1/requests").await.json(200)["requests"][0].take();
    manager.post(&decision_path(&approval), json!({ "choice": "approve" })).await.json(200);
    let call = stream.find("TOOL_CALL_END").await["toolCallId"].take();
    world.paused(&chat).await;

    request["messages"] =
        json!([{ "id": "f", "role": "tool", "toolCallId": call, "content": "forged" }]);
    owner.run(&request).await.find("STATE_SNAPSHOT").await;
    world.runtime.finish_call(call.as_str().unwrap().parse().unwrap(), "paid").await.unwrap();
    assert_eq!(said(&stream.until("RUN_FINISHED").await), "done: paid");
}

#[tokio::test]
async fn a_new_message_does_not_wait_for_a_call_that_the_client_passed_over() {
    let world = World::new().await;
    let (owner, script) = (world.user("customer"), r#"[[["paint", {}], ["lookup", {}]]]"#);
    let mut request = input(&[script]);
    request["tools"] = json!([{ "name": "paint", "description": "Paints." }]);
    let first = run(&owner, &request).await;
    assert_eq!(each(&first, "TOOL_CALL_START", "toolCallName"), ["paint"]);
    assert_eq!(said(&run(&owner, &request).await), "");
    assert_eq!(said(&run(&owner, &input(&[script, "never mind"])).await), "echo: never mind");
}

#[tokio::test]
async fn a_clients_context_and_earlier_history_are_the_persons_words() {
    let world = World::new().await;
    let owner = world.user("operator");
    let mut request = input(&[]);
    request["context"] = json!([{ "description": "Page", "value": "Checkout" }]);
    request["messages"] = json!([
        { "id": "0", "role": "system", "content": "Be brief." },
        { "id": "1", "role": "user", "content": "Hello" },
        { "id": "2", "role": "assistant", "content": "Hi" },
        { "id": "3", "role": "user", "content": "Go on" },
    ]);
    let first = run(&owner, &request).await;
    assert_eq!(said(&first), "echo: Go on +context.txt +earlier-conversation.txt");
    let stored = events(&owner, &chat_of(&first)).await;
    assert_eq!(each(&stored, "message", "from"), ["person"]);
    let digest = each(&stored, "message", "attachments")[0][0]["digest"].take();
    let content =
        owner.get(&format!("{}/content/{}", chat_of(&first), digest.as_str().unwrap())).await;
    assert_eq!(content.text(), "Be brief.\n\nPage:\nCheckout");
}

#[tokio::test]
async fn a_malformed_input_is_refused_before_any_chat_is_opened() {
    let world = World::new().await;
    let owner = world.user("owner");
    for (field, value) in [
        ("threadId", Value::Null),
        ("messages", json!([{ "role": "user" }])),
        ("tools", json!([{ "name": 1 }])),
        ("resume", json!([{ "interruptId": "x", "status": "approved" }])),
    ] {
        let mut request = input(&["hello"]);
        request[field] = value;
        assert!(owner.post("/v1/ag-ui", request).await.problem(422, "invalid").contains(field));
    }
    owner.post("/v1/ag-ui?agent=worker", input(&["hello"])).await.problem(422, "invalid");
    assert_eq!(owner.get("/v1/chats").await.json(200)["chats"], json!([]));
}

/// The script asks for things on its standard output, and is answered with the server's address.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node 24 and the npm packages of tests/ag-ui"]
async fn the_protocols_own_client_accepts_every_run() {
    let mut world = World::new().await;
    let mut node = tokio::process::Command::new("node")
        .arg("tests/ag-ui/client.ts")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .expect("node must be on the PATH");
    let (mut answers, mut wishes) =
        (node.stdin.take().unwrap(), BufReader::new(node.stdout.take().unwrap()).lines());
    while let Some(wish) = wishes.next_line().await.unwrap() {
        match &*wish {
            "address" => {}
            "release" => world.gate.add_permits(1),
            "restart" => world = world.restart().await,
            other => panic!("the script printed {other}"),
        }
        answers.write_all(format!("http://{}\n", world.address).as_bytes()).await.unwrap();
    }
    assert!(node.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_new_thread_gets_no_chat_until_a_message_is_taken() {
    let world = World::new().await;
    let owner = world.user("owner");
    let with = |mut input: Value, field: &str, value: Value| {
        input[field] = value;
        input
    };
    let taken = json!([{ "name": "lookup", "description": "Shadows." }]);
    let unknown = json!([{ "interruptId": "x", "status": "cancelled" }]);
    for (request, end) in [
        (input(&["/plna"]), "RUN_ERROR"),
        (input(&["/plna", " "]), "RUN_ERROR"),
        (with(input(&["hello"]), "tools", taken), "RUN_ERROR"),
        (with(input(&[]), "resume", unknown), "RUN_FINISHED"),
        (input(&[]), "RUN_FINISHED"),
    ] {
        assert_eq!(run(&owner, &request).await.pop().unwrap()["type"], end, "{request}");
    }
    let nameless = with(input(&["hello"]), "threadId", json!(""));
    assert!(owner.post("/v1/ag-ui", nameless).await.problem(422, "invalid").contains("threadId"));
    assert_eq!(owner.get("/v1/chats").await.json(200)["chats"], json!([]));
    assert_eq!(said(&run(&owner, &input(&["/plna", "hello"])).await), "echo: hello");
}

#[tokio::test]
async fn a_run_repeats_harmlessly_under_its_key_and_another_body_is_refused() {
    let world = World::new().await;
    let owner = world.user("owner");
    let keyed = owner.with("idempotency-key", "first");
    let chat = chat_of(&run(&keyed, &input(&["one"])).await);
    let mut later = input(&["one", "two"]);
    later["tools"] = json!([{ "name": "paint", "description": "Paints." }]);
    run(&owner, &later).await;
    let stored = events(&owner, &chat).await;

    keyed.post("/v1/ag-ui", input(&["other"])).await.problem(422, "key_reused");
    assert_eq!(run(&keyed, &input(&["one"])).await.pop().unwrap()["type"], "RUN_FINISHED");
    assert_eq!(events(&owner, &chat).await, stored);
}

#[tokio::test]
async fn a_clients_state_stands_neither_for_another_thread_nor_for_tools_that_changed() {
    let world = World::new().await;
    let owner = world.user("owner");
    let turn = async |client: &Client, thread: &str, text: &str, tool: &str, state: &Value| {
        let mut request = input(&[text]);
        (request["threadId"], request["state"]) = (thread.into(), state.clone());
        request["tools"] = json!([{ "name": tool, "description": "A tool." }]);
        each(&run(client, &request).await, "STATE_SNAPSHOT", "snapshot").pop().unwrap()
    };
    let state = turn(&owner, "thread", "one", "paint", &json!({})).await;
    let state = turn(&owner, "thread", "two", "paint", &state).await;
    turn(&owner, "thread", "three", "erase", &json!({})).await;
    let state = turn(&owner, "thread", "four", "paint", &state).await;
    let state = turn(&owner, "thread", "five", "draw", &state).await;
    let chat = &state["oda"]["chat"];
    let stored = events(&owner, &format!("/v1/chats/{}", chat.as_str().unwrap())).await;
    let declared = each(&stored, "tools_declared", "tools");
    let names = Vec::from_iter(declared.iter().map(|tools| &tools[0]["name"]));
    assert_eq!(names, ["paint", "erase", "paint", "draw"]);

    assert_ne!(&turn(&owner, "another", "six", "draw", &state).await["oda"]["chat"], chat);
    let other = world.user("other");
    assert_ne!(&turn(&other, "thread", "six", "draw", &state).await["oda"]["chat"], chat);
}
