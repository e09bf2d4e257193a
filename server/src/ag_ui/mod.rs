//! AG-UI 1.0: a thread is a chat, and a run lasts until the chat needs its person or has finished.
//!
//! Nothing is kept between runs. How far a client has read travels in its state, and the ids of
//! its messages are their idempotency keys.

mod input;
mod intake;
mod interrupt;
mod log;
mod run;
mod sources;
mod transcript;
mod wire;

use axum::extract::Request;
use axum::http::Method;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::stream;
use oda::{Chat, ChatId, ChatView, ErrorKind, NewChat};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::body::message_bytes;
use crate::openapi::Routes;
use crate::session::{Params, Session};
use crate::{Detail, Problem, sse};
use input::RunAgentInput;
use run::{Before, Run};
use wire::{Wire, Writer};

pub(crate) fn add(routes: &mut Routes) {
    routes
        .add(Method::POST, "/v1/ag-ui", run)
        .named("runAgUi", "Run a chat through AG-UI 1.0")
        .query::<Target>()
        .body::<RunAgentInput>()
        .events::<serde_json::Map<String, serde_json::Value>>();
}

#[derive(Deserialize, JsonSchema)]
struct Target {
    /// The agent of a new thread.
    agent: Option<String>,
}

async fn run(
    mut session: Session,
    Params(Target { agent }): Params<Target>,
    request: Request,
) -> Result<Response, Problem> {
    let (request, body) = request.into_parts();
    let limit = message_bytes(session.runtime.limits());
    let input: RunAgentInput = session.read(body, limit).await?;
    session.permit.become_stream()?;
    let (chat, before) = thread(&session, &request, &input.thread_id, agent.as_deref()).await?;

    let mut helpers = Vec::new();
    if session.caller.sees(Detail::Helpers) {
        helpers = sources::running_helpers(&session.runtime, &before).await?;
    }

    let keep_alive = session.app().limits.keep_alive;
    let mut out = Writer::default();
    let (thread_id, run_id) = (&*input.thread_id, &*input.run_id);
    out.emit(None, Wire::RunStarted { thread_id, run_id, protocol_version: "1.0" });
    let start = match intake::take(&session, &chat, &before, &input, &mut out).await {
        Ok(start) => start,
        Err(problem) if problem.is_passing() => return Err(problem),
        Err(problem) => {
            out.fail(&problem);
            return Ok(sse::respond(stream::iter([out.take()]), keep_alive));
        }
    };
    let before = Before { chat: before, helpers };
    let run = Box::new(Run::start(session, chat, before, input, start, out).await?);
    let events = stream::unfold(run, async |mut run| run.next().await.map(|frames| (frames, run)));
    Ok(sse::respond(events, keep_alive))
}

/// The caller's chat with this id, or else the one that they keep under this name.
async fn thread(
    session: &Session,
    request: &Parts,
    name: &str,
    agent: Option<&str>,
) -> Result<(Chat, ChatView), Problem> {
    if let Some(id) = name.parse().ok().filter(|id: &ChatId| !id.is_helper()) {
        let chat = session.runtime.chat(id);
        match chat.view().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            view => return Ok((chat, view?)),
        }
    }
    // With the prefix, a client cannot take a key that the host means to use.
    let key = format!("ag-ui:{name}");
    let chat = match session.runtime.find(&key).await? {
        Some(chat) => chat,
        None => {
            let chat = session.new_chat(request, agent, NewChat::new()).await?;
            session.runtime.open(chat.key(key)).await?
        }
    };
    let view = chat.view().await?;
    Ok((chat, view))
}
