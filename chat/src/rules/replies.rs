//! Taking a model's reply, including one that is empty, cut off, refused or not JSON.

use std::sync::Arc;

use serde::de::IgnoredAny;

use super::Rules;
use super::step::GO_ON;
use crate::tree::ChatIndex;
use crate::{
    Author, CallId, CallOutcome, Event, Message, NoticeCause, Outcome, Reply, SetupUsed, Stop,
    Text, ToolCall,
};

/// How many replies in a row may be empty, or have a call that cannot be read, before the turn fails.
const MOST_UNUSABLE_REPLIES: u64 = 3;
/// No server's window is smaller than this, so a count below it is no sign of one.
const SMALLEST_WINDOW: u64 = 500;

const EMPTY: &str = "Your reply was empty. Go on with the task, or tell the user how it stands.";
const CUT: &str = "The arguments were cut off, most likely at your output limit, so the call was \
    not run. The same call would be cut off again: split the work into several smaller calls, such \
    as writing part of a file and then adding the rest.";

fn is_object(json: &str) -> bool {
    json.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(json).is_ok()
}

/// Whether a malformed call's arguments end too soon. Its provider may know so of valid JSON.
fn is_cut(call: &ToolCall) -> bool {
    is_object(&call.arguments)
        || serde_json::from_str::<IgnoredAny>(&call.arguments).is_err_and(|error| error.is_eof())
}

/// Tells the model what is wrong with a malformed call's arguments, and where.
pub(super) fn explain_malformed(call: &ToolCall) -> String {
    const CONTEXT_BYTES: usize = 40;
    let error = match serde_json::from_str::<IgnoredAny>(&call.arguments) {
        _ if is_cut(call) => return CUT.to_owned(),
        Ok(_) => {
            return "The arguments are not a JSON object, so the call was not run. Call again with \
                    an object that has a field for each parameter."
                .to_owned();
        }
        Err(error) => error,
    };
    let line = call.arguments.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let start = line.floor_char_boundary(error.column().saturating_sub(CONTEXT_BYTES));
    let near = &line[start..line.ceil_char_boundary(error.column() + CONTEXT_BYTES)];
    format!(
        "The arguments are not valid JSON, so the call was not run: {error}, near `{near}`. Inside \
         a string, write a backslash as \\\\, a quote as \\\" and a line break as \\n. Mend them and \
         call again."
    )
}

impl Rules<'_> {
    /// Records the instructions and tools behind the next reply, if they are new.
    pub(super) fn configure(&mut self, at: ChatIndex, used: SetupUsed) {
        let SetupUsed { digest: setup, tokens, json } = used;
        if self.state(at).setup != Some(setup) {
            self.out.blobs.extend(json.map(|json| (setup, json)));
            self.emit(at, Event::Configured { setup, tokens });
        }
    }

    pub(super) fn replied(
        &mut self,
        at: ChatIndex,
        mut reply: Reply,
        answer: Option<Result<Text, Text>>,
    ) {
        self.tree[at].compactions = 0;
        let state = self.state(at);
        debug_assert!(state.step.is_none(), "a reply follows the results of the one before");
        for (call, id) in reply.calls.iter_mut().zip(state.last_call.0 + 1..) {
            call.id = CallId(id);
            call.malformed = call.malformed || !is_object(&call.arguments);
        }
        self.warn_if_input_was_cut(at, &reply);
        let reply = Arc::new(reply);
        self.emit(at, Event::Reply(reply.clone()));
        if let Some(error) = self.reason_to_fail(at, &reply) {
            for call in &reply.calls {
                let text = format!("The call was not run. {error}");
                self.finish_call(at, call.id, CallOutcome::Cancelled, text);
            }
            return self.end_turn(at, Outcome::Failed, Some(error.into()));
        }
        let limit = self.limits().identical_calls;
        if reply.is_empty() {
            self.ask_again(at, EMPTY);
        } else if reply.calls.is_empty() {
            self.answered(at, answer);
        } else if self.state(at).turn.as_ref().is_some_and(|turn| turn.repeats > limit) {
            let reason = format!(
                "The model made the same call {limit} times in a row (identical_calls). {GO_ON}"
            );
            self.stop_all_work(at, Outcome::Limit, Some(reason.into()));
        }
    }

    fn warn_if_input_was_cut(&mut self, at: ChatIndex, reply: &Reply) {
        let (state, counted) = (self.state(at), reply.usage.input_tokens);
        if counted >= SMALLEST_WINDOW && state.is_undercounted(reply) {
            let text = format!(
                "About {} tokens were sent, but the model's server counted only {counted}, so it \
                 seems to have cut the conversation. Raise the server's context length (in Ollama, \
                 OLLAMA_CONTEXT_LENGTH), and set the model's context_tokens to the same.",
                state.request_text_tokens()
            );
            self.warn(at, NoticeCause::InputCut, &text);
        }
    }

    /// Why the turn ends with this reply, and none of its calls may run.
    fn reason_to_fail(&self, at: ChatIndex, reply: &Reply) -> Option<String> {
        let unusable = self.state(at).turn.as_ref().map_or(0, |turn| turn.unusable_replies);
        let fault = match &reply.stop {
            Stop::Refusal => return Some("The model declined to answer.".into()),
            Stop::Stopped => return Some(format!("The reply was stopped before its end. {GO_ON}")),
            Stop::Other(reason) => {
                return Some(format!("The model stopped for an unknown reason: {reason}."));
            }
            Stop::Length if reply.calls.is_empty() => {
                return Some(format!("The reply was cut off at the model's output limit. {GO_ON}"));
            }
            Stop::Finished | Stop::Length if unusable < MOST_UNUSABLE_REPLIES => return None,
            Stop::Finished | Stop::Length => match reply.calls.iter().find(|call| call.malformed) {
                None => "the last was empty",
                Some(call) if is_cut(call) => {
                    "the last had a call that was cut off at the model's output limit. Ask for \
                     smaller steps, or raise max_output_tokens"
                }
                Some(_) => "the last had a call whose arguments were not a JSON object",
            },
        };
        Some(format!(
            "The model gave {unusable} replies in a row that could not be used: {fault}. {GO_ON}"
        ))
    }

    /// A reply with no calls ends the turn, unless it must be sent back for its form.
    fn answered(&mut self, at: ChatIndex, answer: Option<Result<Text, Text>>) {
        let wrong_answers = self.state(at).turn.as_ref().map_or(0, |turn| turn.wrong_answers);
        match answer.transpose() {
            Ok(answer) => self.close_turn(at, Outcome::Completed, None, answer),
            Err(flaw) if wrong_answers < self.limits().answer_retries => {
                let text = format!(
                    "Your answer does not fit its schema: {flaw}. Answer again, with the JSON only."
                );
                self.ask_again(at, &text);
            }
            Err(flaw) => {
                let error =
                    format!("The answer still does not fit its schema (answer_retries): {flaw}");
                self.end_turn(at, Outcome::Failed, Some(error.into()));
            }
        }
    }

    fn ask_again(&mut self, at: ChatIndex, text: &str) {
        let message = Message { from: Author::Runtime, text: text.into(), ..Message::default() };
        self.emit(at, Event::Message(message));
    }
}
