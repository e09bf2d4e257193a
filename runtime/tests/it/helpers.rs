//! Helpers as child actors.

use oda::model::ScriptedModel;
use oda::{Agent, Decision, HelperStatus, Reply, Runtime, Status, tool};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_nested_helpers_approval_reaches_the_person_and_the_decision_goes_back() {
    let oda = start(agent().tool(tool("write", "", async |_: Nothing| "written"))).await;
    let chat = chat_with(&oda, &delegate(&delegate("write {}"))).await;
    let approval = asked(&chat).await;
    assert_eq!((approval.chat, approval.helper_path.len()), (chat.id(), 2));
    assert_eq!(oda.requests(None, 10).await.unwrap().items, [(*approval).clone()]);
    oda.decide(approval.id, Decision::approve()).await.unwrap();
    assert_eq!(&*ended(&chat).await.answer, "written");
}

#[tokio::test]
async fn a_person_reads_the_tree_and_stops_one_helper() {
    let gate = Gate::new();
    let oda = start(agent().tool(gate.tool())).await;
    let chat = chat_with(&oda, &[delegate("gate {}"), delegate("gate {}")].join("\n")).await;
    gate.reached(2).await;
    let first = oda.chat(chat.view().await.unwrap().helpers[0].id);
    assert_eq!(first.view().await.unwrap().status, Status::Running);
    assert_eq!(events_of(&first, "message").await[0]["text"], "gate {}");

    first.cancel().await.unwrap();
    gate.open();
    assert_eq!(
        &*ended(&chat).await.answer,
        "The helper was stopped by the user before it finished.|passed"
    );
    let statuses: Vec<_> =
        chat.view().await.unwrap().helpers.iter().map(|helper| helper.status).collect();
    assert_eq!(statuses, [HelperStatus::Stopped, HelperStatus::Done]);
}

#[tokio::test]
async fn a_background_report_wakes_its_idle_caller_once_across_a_crash() {
    let (place, gate) = (Place::new(), Gate::new());
    let builder = || Runtime::builder().agent(agent().tool(gate.tool().idempotent()));
    let oda = place.start(builder()).await;
    let chat =
        chat_with(&oda, &format!("delegate {}", json!({ "task": "gate {}", "background": true })))
            .await;
    gate.reached(1).await;
    eventually(async || chat.view().await.unwrap().status == Status::Idle).await;
    place.crash(oda);

    gate.open();
    let chat = place.start(builder()).await.chat(chat.id());
    assert!(ended(&chat).await.answer.contains("\npassed\n</helper_report>"));
    assert_eq!(events_of(&chat, "helper_ended").await.len(), 1);
}

#[tokio::test]
async fn a_finished_helper_is_continued_with_its_history() {
    let oda = start(agent()).await;
    let chat = oda.open_chat().await.unwrap();
    assert_eq!(answer(&chat, &delegate("one")).await, "heard one");
    let again = json!({ "action": "message", "helper": "h1", "message": "two" });
    assert_eq!(answer(&chat, &format!("manage_helpers {again}")).await, "heard two");
    let helpers = chat.view().await.unwrap().helpers;
    assert_eq!((helpers.len(), events_of(&oda.chat(helpers[0].id), "reply").await.len()), (1, 2));
}

#[tokio::test]
async fn an_answer_in_a_schema_is_sent_back_until_it_is_a_typed_value() {
    #[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
    struct Score {
        points: u8,
    }
    let replies = ["Seven.", r#"{"points": 700}"#, "```json\n{\"points\": 7}\n```"].map(Reply::say);
    let oda = start(Agent::new("main", ScriptedModel::new(replies)).answers::<Score>()).await;
    assert_eq!(
        ended(&chat_with(&oda, "Score it.").await).await.parse::<Score>().unwrap(),
        Score { points: 7 }
    );
}
