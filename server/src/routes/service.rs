//! What the server offers, and how it is doing.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::Method;
use axum::response::Response;
use oda::{CommandInfo, Text, Usage};
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::App;
use crate::openapi::Routes;
use crate::session::Session;
use crate::{Problem, metrics};

pub(super) fn add(routes: &mut Routes) {
    routes
        .add(Method::GET, "/v1/me", me)
        .named("getMe", "Who you are, and what your chats have used")
        .json::<Me>(200);
    routes
        .add(Method::GET, "/v1/agents", agents)
        .named("listAgents", "List the agents that you can open a chat with")
        .json::<Agents>(200);
    routes
        .add(Method::GET, "/v1/commands", commands)
        .named("listCommands", "List the commands that you can send")
        .json::<Commands>(200);
    routes
        .add(Method::GET, "/healthz", health)
        .named("getHealth", "Whether the server takes writes")
        .public()
        .json::<Health>(200);
    routes
        .add(Method::GET, "/metrics", prometheus)
        .named("getMetrics", "Counters for the whole server")
        .answer::<String>(200, "text/plain", "Prometheus's text format.");
}

#[derive(Serialize, JsonSchema)]
struct Me {
    user: Text,
    /// Deleted chats are included.
    usage: Usage,
}

#[derive(Serialize, JsonSchema)]
struct Agents {
    /// The default one is first.
    agents: Vec<AgentInfo>,
}

#[derive(Serialize, JsonSchema)]
struct AgentInfo {
    name: Text,
    description: Text,
}

#[derive(Serialize, JsonSchema)]
struct Commands {
    commands: Vec<CommandInfo>,
}

#[derive(Serialize, JsonSchema)]
struct Health {
    /// Always `ok`: a server that is unwell answers 503.
    status: &'static str,
}

async fn me(session: Session) -> Result<Json<Me>, Problem> {
    let mut usage = session.runtime.usage().await?;
    session.caller.redact_usage(&mut usage);
    Ok(Json(Me { user: session.caller.user, usage }))
}

async fn agents(session: Session) -> Json<Agents> {
    let agents = session.caller.open_agents(&session.runtime).into_iter();
    Json(Agents {
        agents: agents.map(|(name, description)| AgentInfo { name, description }).collect(),
    })
}

async fn commands(session: Session) -> Json<Commands> {
    Json(Commands { commands: session.caller.usable_commands().copied().collect() })
}

async fn health(State(app): State<Arc<App>>) -> Result<Json<Health>, Problem> {
    app.runtime.health()?;
    Ok(Json(Health { status: "ok" }))
}

async fn prometheus(session: Session) -> Result<Response, Problem> {
    if !session.caller.reads_metrics {
        return Err(Problem::forbidden("The metrics are not open to you."));
    }
    let (stats, healthy) = (session.runtime.stats().await, session.runtime.health().is_ok());
    let text = metrics::render(&stats, &session.app().responses, healthy);
    session.bytes("text/plain; version=0.0.4; charset=utf-8", text.into())
}
