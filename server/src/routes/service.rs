//! What the server offers, and how it is doing.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use oda::{CommandInfo, Text, Usage};
use schemars::JsonSchema;
use serde::Serialize;

use crate::app::App;
use crate::request::{Counted, Session};
use crate::{Problem, metrics};

#[derive(Serialize, JsonSchema)]
pub(super) struct Me {
    user: Text,
    /// Deleted chats are included.
    usage: Usage,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Agents {
    /// The default one is first.
    agents: Vec<AgentInfo>,
}

#[derive(Serialize, JsonSchema)]
struct AgentInfo {
    name: Text,
    description: Text,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Commands {
    commands: Vec<CommandInfo>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    /// Always `ok`: a server that is unwell answers 503.
    status: &'static str,
}

pub(super) async fn me(session: Session) -> Result<Json<Me>, Problem> {
    let usage = session.caller.viewer().usage(session.runtime.usage().await?);
    Ok(Json(Me { user: session.caller.user, usage }))
}

pub(super) async fn agents(session: Session) -> Json<Agents> {
    let agents = session.caller.open_agents(&session.runtime).into_iter();
    Json(Agents {
        agents: agents.map(|(name, description)| AgentInfo { name, description }).collect(),
    })
}

pub(super) async fn commands(session: Session) -> Json<Commands> {
    Json(Commands { commands: session.caller.usable_commands().copied().collect() })
}

pub(super) async fn health(State(app): State<Arc<App>>) -> Result<Json<Health>, Problem> {
    app.runtime.health()?;
    Ok(Json(Health { status: "ok" }))
}

pub(super) async fn prometheus(session: Session) -> Result<Counted<String>, Problem> {
    if !session.caller.reads_metrics {
        return Err(Problem::forbidden("The metrics are not open to you."));
    }
    let (stats, healthy) = (session.runtime.stats().await, session.runtime.health().is_ok());
    let text = metrics::render(&stats, &session.app.responses, healthy);
    session.bytes("text/plain; version=0.0.4; charset=utf-8", text.into())
}
