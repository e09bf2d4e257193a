//! Chats, messages and decisions.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::client::path_of;
use crate::world::{PLAN, World, decision_path, each, events};

#[tokio::test]
async fn a_review_waits_in_the_inbox_across_a_restart_and_its_approval_ends_plan_mode() {
    let world = World::new().await;
    let chat = world.user("owner").open().await;
    let reply = world.user("owner").say(&chat, format!("/plan {PLAN}")).await;
    assert_eq!(reply, "Plan mode on. Use /plan off to leave.");
    world.paused(&chat).await;
    let waiting = world.user("owner").get(&chat).await.json(200);
    assert_eq!([&waiting["status"], &waiting["mode"]], ["waiting", "plan"]);

    let world = world.restart().await;
    let owner = world.user("owner");
    let inbox = owner.get("/v1/requests").await.json(200);
    assert_eq!(inbox, json!({ "requests": waiting["requests"], "next": null }));
    let review = &inbox["requests"][0];
    assert_eq!([&review["kind"], &review["plan"]], ["review", "# Refund it"]);
    assert_eq!(world.runtime.stats().await.loaded_chats, 0);

    let decide =
        async |choice| owner.post(&decision_path(review), json!({ "choice": choice })).await;
    decide("always").await.problem(422, "invalid");
    decide("approve").await.json(200);
    decide("approve").await.json(200);
    decide("close").await.problem(409, "conflict");
    world.paused(&chat).await;
    let done = owner.get(&chat).await.json(200);
    assert_eq!([&done["status"], &done["mode"]], ["idle", "default"]);
    assert_eq!(each(&events(&owner, &chat).await, "request_closed", "by"), ["owner"]);
}

#[tokio::test]
async fn of_racing_decisions_only_one_kind_wins() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    owner.say(&chat, json!([[["refund", { "order": 1 }]]])).await;
    world.paused(&chat).await;
    let approval = owner.get(&chat).await.json(200)["requests"][0].take();
    assert_eq!(approval["arguments"], json!({ "order": 1 }));
    let (path, choices) = (decision_path(&approval), ["approve", "deny"].repeat(8));
    let answers = choices.iter().map(|choice| owner.post(&path, json!({ "choice": choice })));
    let statuses: Vec<_> = join_all(answers).await.iter().map(|answer| answer.status).collect();
    assert!(statuses == [200, 409].repeat(8) || statuses == [409, 200].repeat(8), "{statuses:?}");
    world.paused(&chat).await;
    assert_eq!(each(&events(&owner, &chat).await, "call_finished", "call"), [1]);
}

#[tokio::test]
async fn every_post_repeats_harmlessly_under_its_key_after_a_restart() {
    let mut world = World::new().await;
    let mut rounds = Vec::new();
    for _ in 0..2 {
        let post = async |key: &str, path: &str, body| {
            world.user("owner").with("idempotency-key", key).post(path, body).await
        };
        let chat = path_of(&post("open", "/v1/chats", json!({})).await.json(201));
        let messages = format!("{chat}/messages");
        let reply =
            post("plan", &messages, json!({ "text": format!("/plan {PLAN}") })).await.json(200);
        world.paused(&chat).await;
        let review = each(&events(&world.user("owner"), &chat).await, "request_opened", "request");
        post("decide", &decision_path(&review[0]), json!({ "choice": "approve" })).await.json(200);
        world.paused(&chat).await;
        let fork = path_of(&post("fork", &format!("{chat}/fork"), json!({})).await.json(201));
        post("cancel", &format!("{chat}/cancel"), json!({})).await.json(200);
        post("ask", &messages, json!({ "text": r#"[[["refund", {}]]]"# })).await.json(200);
        world.paused(&chat).await;

        post("open", "/v1/chats", json!({ "attended": false })).await.problem(422, "key_reused");
        post("plan", &messages, json!({ "text": "other" })).await.problem(422, "key_reused");
        let chats = world.user("owner").get("/v1/chats").await.json(200)["chats"].take();
        assert_eq!(chats.as_array().unwrap().len(), 2);
        rounds.push((events(&world.user("owner"), &chat).await, chat, reply, fork));
        world = world.restart().await;
    }
    assert_eq!(rounds[0], rounds[1]);
    let theirs = world.user("other").with("idempotency-key", "open").open().await;
    assert_ne!(theirs, rounds[0].1);
}

#[tokio::test]
async fn to_another_user_a_chat_is_as_one_that_never_was() {
    let world = World::new().await;
    let (owner, other) = (world.user("owner"), world.user("other"));
    let chat = owner.open().await;
    let task = json!([[["delegate", { "task": r#"[[["refund", {}]]]"# }]]]).to_string();
    let file = json!({ "name": "a.txt", "media_type": "text/plain", "data": "aGk=" });
    let message = json!({ "text": task, "attachments": [file] });
    owner.post(&format!("{chat}/messages"), message).await.json(200);
    world.paused(&chat).await;
    let (view, before) = (owner.get(&chat).await.json(200), events(&owner, &chat).await);
    let digest = each(&before, "message", "attachments")[0][0]["digest"].take();
    let content = format!("/content/{}", digest.as_str().unwrap());

    let missing = format!("/v1/chats/{}", "0".repeat(32));
    for (method, route, body) in [
        ("GET", "", ""),
        ("DELETE", "", ""),
        ("GET", "/events", ""),
        ("GET", "/stream", ""),
        ("GET", &content, ""),
        ("POST", "/messages", r#"{"text": "hello"}"#),
        ("POST", "/cancel", ""),
        ("POST", "/fork", ""),
    ] {
        let call = async |path: &str| {
            other.call(method, &format!("{path}{route}"), body).await.problem(404, "not_found")
        };
        assert_eq!(call(&chat).await, call(&missing).await);
        assert_eq!(call(&path_of(&view["helpers"][0])).await, call(&missing).await);
    }
    let decision = decision_path(&view["requests"][0]);
    other.post(&decision, json!({ "choice": "approve" })).await.problem(404, "not_found");
    other.get(&format!("{}{content}", other.open().await)).await.problem(404, "not_found");
    assert_eq!(other.get("/v1/requests").await.json(200)["requests"], json!([]));
    assert_eq!(events(&owner, &chat).await, before);
}

#[tokio::test]
async fn a_request_for_another_decider_is_in_that_inbox_alone() {
    let world = World::new().await;
    let (owner, manager) = (world.user("owner"), world.user("manager"));
    let chat = owner.open().await;
    owner.say(&chat, json!([[["big_refund", {}]]])).await;
    world.paused(&chat).await;
    assert_eq!(owner.get("/v1/requests").await.json(200)["requests"], json!([]));
    let path = decision_path(&manager.get("/v1/requests").await.json(200)["requests"][0]);
    owner.post(&path, json!({ "choice": "approve" })).await.problem(403, "forbidden");
    manager.get(&chat).await.problem(404, "not_found");
    manager.post(&path, json!({ "choice": "approve" })).await.json(200);
    assert_eq!(each(&events(&owner, &chat).await, "request_closed", "by"), ["manager"]);
}

#[tokio::test]
async fn pages_of_chats_and_requests_give_each_once() {
    let world = World::new().await;
    let (owner, mut opened) = (world.user("owner"), Vec::new());
    for _ in 0..5 {
        let chat = owner.open().await;
        owner.say(&chat, json!([[["ask_user", { "question": "Which?" }]]])).await;
        world.paused(&chat).await;
        opened.push(json!(world.chat(&chat).id()));
    }
    for (list, field) in [("requests", "chat"), ("chats", "id")] {
        let (mut cursor, mut found) = (json!(""), Vec::new());
        while let Some(at) = cursor.as_str() {
            let page = owner.get(&format!("/v1/{list}?limit=2&cursor={at}")).await.json(200);
            assert!(page[list].as_array().unwrap().len() <= 2);
            found.extend(page[list].as_array().unwrap().iter().map(|item| item[field].clone()));
            cursor = page["next"].clone();
        }
        assert_eq!(found, opened);
        opened.reverse();
    }
}

#[tokio::test]
async fn a_helper_can_be_read_and_stopped_by_its_id() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    owner.say(&chat, json!([[["delegate", { "task": r#"["slow reply"]"# }]]])).await;
    let mut stream = owner.stream(&format!("{chat}/stream")).await;
    let helper =
        format!("/v1/chats/{}", stream.find("helper_started").await["helper"].as_str().unwrap());
    assert_eq!(owner.get(&helper).await.json(200)["agent"], "worker");
    let mut own = owner.stream(&format!("{helper}/stream")).await;
    assert_eq!(own.find("message").await["from"], "caller");
    owner
        .post(&format!("{helper}/messages"), json!({ "text": "hi" }))
        .await
        .problem(422, "invalid");
    owner.post(&format!("{helper}/cancel"), json!({})).await.json(200);
    assert_eq!(own.find("turn_ended").await["outcome"], "cancelled");
    assert_eq!(stream.find("helper_ended").await["status"], "stopped");
    assert_eq!(stream.find("turn_ended").await["outcome"], "completed");
}

#[tokio::test]
async fn an_attachment_comes_back_as_a_download_until_its_chat_is_deleted() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    let file = json!({ "name": "a.html", "media_type": "text/html", "data": "PHNjcmlw\r\ndD4" });
    owner
        .post(&format!("{chat}/messages"), json!({ "text": "", "attachments": [file] }))
        .await
        .json(200);
    let digest =
        each(&events(&owner, &chat).await, "message", "attachments")[0][0]["digest"].take();
    let path = format!("{chat}/content/{}", digest.as_str().unwrap());
    let download = owner.get(&path).await;
    assert_eq!(download.text(), "<script>");
    assert_eq!(download.headers["content-type"], "application/octet-stream");
    assert_eq!(download.headers["content-disposition"], "attachment");
    assert_eq!(download.headers["x-content-type-options"], "nosniff");
    assert_eq!(owner.call("DELETE", &chat, "").await.status, 204);
    owner.get(&path).await.problem(404, "not_found");
}

#[tokio::test]
async fn a_fork_goes_on_from_an_earlier_point() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    for text in ["one", "two"] {
        owner.say(&chat, text).await;
        world.paused(&chat).await;
    }
    let seq = each(&events(&owner, &chat).await, "turn_ended", "seq").remove(0);
    let fork = path_of(&owner.post(&format!("{chat}/fork"), json!({ "seq": seq })).await.json(201));
    assert_eq!(each(&events(&owner, &fork).await, "message", "text"), ["one"]);
}

#[tokio::test]
async fn a_chat_opens_with_a_public_agent_and_no_more_than_its_access() {
    let world = World::new().await;
    let owner = world.user("owner");
    let agents = owner.get("/v1/agents").await.json(200)["agents"].take();
    assert_eq!(agents[1], json!({ "name": "billing", "description": "Knows invoices." }));
    assert_eq!((&agents[0]["name"], &agents[2]), (&json!("main"), &Value::Null));
    let open = async |body| owner.post("/v1/chats", body).await;
    assert_eq!(
        open(json!({ "agent": "worker" })).await.problem(422, "invalid"),
        open(json!({ "agent": "nobody" })).await.problem(422, "invalid"),
    );
    open(json!({ "access": "full" })).await.problem(422, "invalid");
    let chat = open(json!({ "agent": "billing", "access": "read_only", "attended": false })).await;
    let chat = chat.json(201);
    assert_eq!([&chat["agent"], &chat["access"]], ["billing", "read_only"]);
    assert_eq!(chat["attended"], false);
}

#[tokio::test]
async fn a_repeated_open_or_fork_gets_its_first_answer_whatever_has_happened_since() {
    let world = World::new().await;
    let owner = world.user("owner");
    let post = async |key: &str, path: &str| {
        owner.with("idempotency-key", key).post(path, json!({})).await
    };
    let talk = async |chat: &Value| {
        owner.say(&path_of(chat), "hello").await;
        world.paused(&path_of(chat)).await;
    };
    let opened = post("open", "/v1/chats").await.json(201);
    talk(&opened).await;
    assert_eq!(post("open", "/v1/chats").await.json(201), opened);

    let fork = format!("{}/fork", path_of(&opened));
    let forked = post("fork", &fork).await.json(201);
    talk(&forked).await;
    let theirs = world.user("other").with("idempotency-key", "fork");
    theirs.post(&fork, json!({})).await.problem(404, "not_found");
    assert_eq!(owner.call("DELETE", &path_of(&opened), "").await.status, 204);
    assert_eq!(post("fork", &fork).await.json(201), forked);
    post("new", &fork).await.problem(404, "not_found");
}

#[tokio::test]
async fn a_text_file_in_utf_16_is_stored_as_utf_8() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let world = World::new().await;
    let owner = world.user("owner");
    let (chat, text) = (owner.open().await, "注文 1042\r\n");
    let send = async |content: &[u8]| {
        let data = BASE64_STANDARD.encode(content);
        let file = json!({ "name": "a.csv", "media_type": "text/csv", "data": data });
        owner.post(&format!("{chat}/messages"), json!({ "text": "", "attachments": [file] })).await
    };
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let saved: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(order).collect();
        send(&saved).await.json(200);
        assert!(send(&saved[..5]).await.problem(422, "invalid").contains("UTF-16"));
    }
    for files in each(&events(&owner, &chat).await, "message", "attachments") {
        let digest = files[0]["digest"].as_str().unwrap();
        assert_eq!(owner.get(&format!("{chat}/content/{digest}")).await.text(), text);
    }
}
