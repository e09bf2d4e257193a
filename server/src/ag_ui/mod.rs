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
mod thread;
mod transcript;
mod wire;

use axum::extract::Request;
use axum::http::Method;
use axum::response::Response;
use futures_util::stream;
use oda::NewChat;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::body::message_bytes;
use crate::openapi::Routes;
use crate::session::{Params, Session};
use crate::{Detail, Problem, sse};
use input::RunAgentInput;
use run::{Before, Run};
use thread::Thread;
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
    let (input, digest) = session.read_keyed::<RunAgentInput>(body, limit).await?;
    if input.thread_id.trim().is_empty() {
        return Err(Problem::invalid("The threadId is empty; give the thread a name."));
    }
    session.permit.become_stream()?;

    let keep_alive = session.app().limits.keep_alive;
    let mut out = Writer::default();
    let (thread_id, run_id) = (&*input.thread_id, &*input.run_id);
    out.emit(None, Wire::RunStarted { thread_id, run_id, protocol_version: "1.0" });
    let end = |mut out: Writer, refusal: Option<Problem>| {
        match refusal {
            Some(problem) if problem.is_passing() => return Err(problem),
            Some(problem) => out.fail(&problem),
            None => {}
        }
        Ok(sse::respond(stream::iter([out.take()]), keep_alive))
    };

    let Thread { chat, before, updates } = match Thread::find(&session.runtime, &input).await? {
        Some(thread) => thread,
        None => {
            let new = session.new_chat(&request, agent.as_deref(), NewChat::new()).await?;
            match intake::rehearse(&session, &new, &input).await {
                Ok(true) => Thread::open(&session.runtime, new, thread_id).await?,
                Ok(false) => {
                    thread::finish_unopened(&input, &mut out);
                    return end(out, None);
                }
                Err(problem) => return end(out, Some(problem)),
            }
        }
    };
    if let Some((key, digest)) = session.key.clone().zip(digest) {
        chat.once(key).reserve_key(digest).await?;
    }
    let mut helpers = Vec::new();
    if session.caller.sees(Detail::Helpers) {
        helpers = sources::running_helpers(&session.runtime, &before).await?;
    }
    let start = match intake::take(&session, &chat, &before, updates, &input, &mut out).await {
        Ok(start) => start,
        Err(problem) => return end(out, Some(problem)),
    };
    let before = Before { chat: before, helpers };
    let run = Box::new(Run::start(session, chat, before, input, start, out).await?);
    let events = stream::unfold(run, async |mut run| run.next().await.map(|frames| (frames, run)));
    Ok(sse::respond(events, keep_alive))
}
