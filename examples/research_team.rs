//! A lead, researchers that work side by side, and a checker that answers in a type.
//!
//! `research_team.toml` is the same team as a team file. Give its path to run that one.

use oda::model::{ModelRequest, ScriptedModel};
use oda::team::Team;
use oda::{Agent, Pause, Reply, Runtime, SharedModel};
use serde_json::json;

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Check {
    /// Whether the findings support the claim.
    holds: bool,
}

fn team(model: &SharedModel) -> Agent {
    let researcher = Agent::new("researcher", model.clone())
        .description("Finds out one thing.")
        .instructions("Report what you find, and where.");
    let checker = Agent::new("checker", model.clone())
        .description("Says whether findings support a claim.")
        .answers::<Check>();
    Agent::new("main", model.clone())
        .instructions("Split the question among researchers. Have your conclusion checked.")
        .helper(researcher)
        .helper(checker)
}

/// Stands in for a real model, so that the example needs no key.
fn script(request: &ModelRequest) -> Reply {
    let task = |agent, task| json!({ "agent": agent, "task": task });
    match (&*request.chat.agent, &request.history[..]) {
        ("researcher", [task]) if task.text().contains("Lisbon") => Reply::say("Lisbon: 15 °C."),
        ("researcher", _) => Reply::say("Oslo: -2 °C."),
        ("checker", _) => Reply::say(json!(Check { holds: true }).to_string()),
        (_, [_question]) => Reply::call("delegate", task("researcher", "Lisbon in January"))
            .and_call("delegate", task("researcher", "Oslo in January")),
        (_, [_question, _calls, lisbon, oslo]) => {
            let claim = format!("Lisbon is warmer. {} {}", lisbon.text(), oslo.text());
            Reply::call("delegate", task("checker", &claim))
        }
        (_, history) => {
            Reply::say(format!("Lisbon. Checked: {}", history[history.len() - 1].text()))
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = SharedModel::new(ScriptedModel::from_fn(|request| Ok(script(request))));
    let builder = match std::env::args().nth(1) {
        Some(path) => {
            let team = Team::load(path)?.replace_models(move |_| model.clone());
            Runtime::builder().team(team.start().await?)
        }
        None => Runtime::builder().agent(team(&model)),
    };
    let folder = tempfile::tempdir()?;
    let oda = builder.data(&folder).start().await?;

    let chat = oda.open_chat().await?;
    chat.send("Which is warmer in January, Lisbon or Oslo?").await?;
    if let Pause::Ended(turn) = chat.paused().await? {
        println!("{}", turn.answer);
    }
    for helper in &chat.view().await?.helpers {
        println!("{} ({:?}): {}", helper.agent, helper.status, helper.title);
    }
    oda.shutdown().await;
    Ok(())
}
