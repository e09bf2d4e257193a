//! Finding or opening the chat that a thread names.

use oda::{
    Chat, ChatId, ChatView, Digest, Error, ErrorKind, NewChat, Runtime, Standing, Subscription,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::RunAgentInput;
use super::intake::Position;
use super::interrupt;
use super::wire::{Finish, RunOutcome, UiEvent};
use crate::sse::Frames;

/// A chat as it was before the run's input reached it, and all that has happened since.
pub(super) struct Thread {
    pub(super) chat: Chat,
    pub(super) before: ChatView,
    pub(super) updates: Subscription,
}

/// With the prefix, a client cannot take a key that the host means to use.
fn key(name: &str) -> String {
    format!("ag-ui:{name}")
}

impl Thread {
    /// The user's chat with the thread's id, or else the one that they keep under that name. The
    /// client's state spares looking it up, and can name no chat that an id could not.
    pub(super) async fn find(
        runtime: &Runtime,
        input: &RunAgentInput,
    ) -> Result<Option<Self>, Error> {
        let name = &*input.thread_id;
        let known = Position::deserialize(&input.state["oda"]).ok();
        let known = known.filter(|known| known.thread == Some(Digest::of(name.as_bytes())));
        let ids = [name.parse::<ChatId>().ok(), known.map(|known| known.chat)];
        for id in ids.into_iter().flatten().filter(|id| !id.is_helper()) {
            match Self::of(runtime.chat(id)).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                found => return found.map(Some),
            }
        }
        match runtime.find(&key(name)).await? {
            Some(chat) => Self::of(chat).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn open(runtime: &Runtime, new: NewChat, name: &str) -> Result<Self, Error> {
        Self::of(runtime.open(new.key(key(name))).await?).await
    }

    async fn of(chat: Chat) -> Result<Self, Error> {
        let (before, updates) = chat.view_and_subscribe().await?;
        Ok(Self { chat, before, updates })
    }
}

/// Ends a run that has nothing to say to a thread that has no chat.
pub(super) fn finish_unopened(input: &RunAgentInput, out: &mut Frames) {
    input.resume.iter().flatten().for_each(|_| out.warn(interrupt::UNKNOWN));
    let mut state = if input.state.is_object() { input.state.clone() } else { json!({}) };
    set_state(&mut state, Standing::default(), None);
    out.emit(None, UiEvent::StateSnapshot { snapshot: &state });
    let (thread_id, run_id) = (&*input.thread_id, &*input.run_id);
    let outcome = RunOutcome::Success { pending_tool_call_ids: Vec::new() };
    let finish = Finish { thread_id, run_id, outcome, result: Value::Null, usage: Vec::new() };
    out.emit(None, UiEvent::RunFinished(finish));
}

/// The client's own fields are left as they came.
pub(super) fn set_state(state: &mut Value, standing: Standing, position: Option<&Position>) {
    state["mode"] = json!(standing.mode);
    state["pending_mode"] = json!(standing.pending_mode);
    state["status"] = json!(standing.status);
    state["oda"] = json!(position);
}
