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

use axum::http::request::Parts;
use futures_util::stream;
use oda::{Digest, NewChat};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::request::{JsonBody, Params, Session, message_bytes, off_thread};
use crate::sse::{self, EventStream, Frames};
use crate::{Detail, Problem};
use input::RunAgentInput;
use run::Run;
use thread::Thread;
use wire::UiEvent;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Target {
    /// The agent of a new thread.
    agent: Option<String>,
}

pub(crate) async fn run(
    mut session: Session,
    Params(Target { agent }): Params<Target>,
    request: Parts,
    body: JsonBody<RunAgentInput>,
) -> Result<EventStream<Map<String, Value>>, Problem> {
    let limit = message_bytes(session.runtime.limits());
    let json = session.collect(body, limit).await?;
    let keyed = session.key.clone().map(|key| (key, json.clone()));
    let input: RunAgentInput = session.parse(json).await?;
    if input.thread_id.trim().is_empty() {
        return Err(Problem::invalid("The threadId is empty; give the thread a name."));
    }
    session.permit.become_stream()?;

    let (quotas, user) = (session.app.quotas.clone(), session.caller.user.clone());
    let mut out = Frames::default();
    let (thread_id, run_id) = (&*input.thread_id, &*input.run_id);
    out.emit(None, UiEvent::RunStarted { thread_id, run_id, protocol_version: "1.0" });
    let end = |mut out: Frames, refusal: Option<Problem>| {
        match refusal {
            Some(problem) if problem.is_retryable() => return Err(problem),
            Some(problem) => out.fail(&problem),
            None => {}
        }
        Ok(sse::respond(stream::iter([out]), quotas.clone(), user.clone()))
    };

    let Thread { chat, before, updates } = match Thread::find(&session.runtime, &input).await? {
        Some(thread) => thread,
        None => {
            let new = session.new_chat(&request, agent.as_deref(), NewChat::new()).await?;
            match intake::check(&session, &new, &input).await {
                Ok(true) => Thread::open(&session.runtime, new, thread_id).await?,
                Ok(false) => {
                    thread::finish_unopened(&input, &mut out);
                    return end(out, None);
                }
                Err(problem) => return end(out, Some(problem)),
            }
        }
    };
    if let Some((key, json)) = keyed {
        chat.once(key).reserve_key(off_thread(json, Digest::of).await).await?;
    }
    let mut helpers = Vec::new();
    if session.caller.sees(Detail::Helpers) {
        helpers = sources::running_helpers(&session.runtime, &before).await?;
    }
    let start = match intake::apply(&session, &chat, &before, updates, &input, &mut out).await {
        Ok(start) => start,
        Err(problem) => return end(out, Some(problem)),
    };
    let run = Box::new(Run::start(session, chat, &before, &helpers, input, start, out).await?);
    let events = stream::unfold(run, async |mut run| run.next().await.map(|frames| (frames, run)));
    Ok(sse::respond(events, quotas, user))
}
