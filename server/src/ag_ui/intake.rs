//! Doing what is new in a run's input.

use oda::{
    Author, CallRef, Chat, ChatId, ChatView, Digest, Draft, ErrorKind, Event, File, NewChat,
    Runtime, Status, Subscription, Text, ToolError, ToolOutput, ToolSpec,
};
use serde::{Deserialize, Serialize};

use super::input::{Content, Message, Role, RunAgentInput};
use super::{interrupt, log};
use crate::request::Session;
use crate::sse::Frames;
use crate::{Caller, Problem};

/// How far back messages that have no reply yet are sent. A chat remembers more keys than this.
const UNANSWERED_MESSAGES: usize = 32;
const SKIPPED: &str = "A part of a message that the model cannot be given was skipped.";

/// How far a client has read. It is the field `oda` of its state.
#[derive(Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) chat: ChatId,
    pub(super) seq: u64,
    /// The hash of the last context that the model was given.
    pub(super) context: Option<Digest>,
    /// The hash of the thread's name.
    pub(super) thread: Option<Digest>,
    /// The hash of the client's tools that the chat had at `seq`, if it is known.
    pub(super) tools: Option<Digest>,
}

pub(super) fn digest_of(tools: &[ToolSpec]) -> Digest {
    Digest::of(&serde_json::to_vec(tools).expect("a tool has string keys only"))
}

/// The conversation up to its last reply, and the person's messages after that.
fn split(messages: &[Message]) -> (&[Message], Vec<&Message>) {
    let replied = messages.iter().rposition(|m| m.head.role == Role::Assistant);
    let (history, tail) = messages.split_at(replied.map_or(0, |at| at + 1));
    let mut unanswered: Vec<_> = tail.iter().filter(|m| m.is_from_client(Role::User)).collect();
    unanswered.drain(..unanswered.len().saturating_sub(UNANSWERED_MESSAGES));
    (history, unanswered)
}

/// Whether a new chat would take any of the input's messages. It fails as [`apply`] would if the
/// chat would be left blank.
pub(super) async fn check(
    Session { caller, runtime, .. }: &Session,
    new: &NewChat,
    input: &RunAgentInput,
) -> Result<bool, Problem> {
    runtime.rehearse(new, input.tool_specs(), None)?;
    interrupt::check_count(input.resume.as_deref().unwrap_or_default())?;
    let (history, unanswered) = split(&input.messages);
    let Some((newest, older)) = unanswered.split_last() else { return Ok(false) };
    let to = |_, draft| {
        std::future::ready(runtime.rehearse(new, Vec::new(), Some(draft)).map(|()| None))
    };
    for message in older {
        if send(caller, to, message, Vec::new(), &mut Frames::default()).await.is_ok() {
            return Ok(true);
        }
    }
    let notes = [context_file(input).await?, history_file(history).await?];
    let notes = notes.into_iter().flatten().collect();
    send(caller, to, newest, notes, &mut Frames::default()).await.map(|_| true)
}

/// Hands the chat the input's tools, decisions, messages and results, and says where the run's
/// events start. Each of them does nothing when it comes again.
pub(super) async fn apply(
    Session { caller, runtime, key, .. }: &Session,
    chat: &Chat,
    before: &ChatView,
    mut updates: Subscription,
    input: &RunAgentInput,
    out: &mut Frames,
) -> Result<(Position, Subscription), Problem> {
    let known = Position::deserialize(&input.state["oda"]).ok();
    let known = known.filter(|known| known.chat == chat.id() && known.seq <= before.seq);
    let has_position = known.is_some();
    let mut position = known.unwrap_or(Position {
        chat: chat.id(),
        seq: before.seq,
        context: None,
        thread: None,
        tools: (before.seq == 1).then(|| digest_of(&[])),
    });
    position.thread = Some(Digest::of(input.thread_id.as_bytes()));
    if position.seq < before.seq {
        // Before anything is sent, so that the first words of the reply are not missed.
        (updates, position.tools) = (chat.subscribe(position.seq).await?, None);
    }

    let tools = input.tool_specs();
    let digest = Some(digest_of(&tools));
    if let Some(key) = key {
        // A repeat must not put back tools that a later run has replaced.
        chat.once(format!("ag-ui-tools:{key}")).declare_tools(tools).await?;
    } else if position.tools != digest {
        chat.declare_tools(tools).await?;
        position.tools = digest;
    }
    let entries = input.resume.as_deref().unwrap_or_default();
    interrupt::resume(runtime, chat, before, entries, out).await?;

    let (history, unanswered) = split(&input.messages);
    let to = |key: String, draft: Draft| async move { chat.once(key).send(draft).await };
    if let Some((newest, older)) = unanswered.split_last() {
        for message in older {
            // One that was refused stays in the client's history, and must not block the thread.
            match send(caller, to, message, Vec::new(), &mut Frames::default()).await {
                Err(problem) if problem.is_retryable() => return Err(problem),
                _ => {}
            }
        }
        let context = context_file(input).await?;
        let digest = context.as_ref().map(|file| file.attachment().digest);
        let mut notes = Vec::from_iter(context.filter(|_| digest != position.context));
        if before.status == Status::Idle && before.last_turn.is_none() {
            notes.extend(history_file(history).await?);
        }
        if send(caller, to, newest, notes, out).await? {
            position.context = digest;
        }
    }

    let waiting = log::client_calls(chat, before).await?;
    let may_be_repeat = !has_position && entries.is_empty() && before.seq > 1;
    let mut since = Vec::new();
    if !unanswered.is_empty() && (may_be_repeat || !waiting.is_empty()) {
        since = chat.events(before.seq, UNANSWERED_MESSAGES).await?;
        if may_be_repeat && !since.iter().any(|record| is_sent(&record.event)) {
            let since = log::since_last(chat, before.seq, is_sent).await?;
            position.seq = since.first().map_or(position.seq, |sent| sent.seq - 1);
            updates = chat.subscribe(position.seq).await?;
        }
    }
    let moved_on = since.iter().any(|record| is_from_person(&record.event));
    for call in waiting {
        finish(runtime, call, &input.messages, moved_on, out).await?;
    }
    Ok((position, updates))
}

fn is_from_person(event: &Event) -> bool {
    matches!(event, Event::Message(message) if message.from == Author::Person)
}

fn is_sent(event: &Event) -> bool {
    is_from_person(event) || matches!(event, Event::Command { .. })
}

/// Sends a message under its key, unless it was sent before, and says whether `notes` went with it.
async fn send<F: Future<Output = Result<Option<Text>, oda::Error>>>(
    caller: &Caller,
    to: impl Fn(String, Draft) -> F,
    message: &Message,
    mut notes: Vec<File>,
    out: &mut Frames,
) -> Result<bool, Problem> {
    let Content { text, files, is_partial, .. } = message.content().await?;
    caller.check_command(&text)?;
    let takes_notes = reaches_the_model(&text);
    notes.retain(|_| takes_notes);
    let key = format!("ag-ui:{}:{}", Digest::of(text.as_bytes()), message.head.id);
    let send = |files: &[File]| {
        to(key.clone(), files.iter().chain(&notes).cloned().fold(Draft::new(&*text), Draft::attach))
    };
    match with_usable_files(&files, is_partial, send, out).await {
        // It came before, with other notes.
        Err(error) if error.kind() == ErrorKind::KeyReused => Ok(false),
        sent => Ok(sent.map(|_| takes_notes)?),
    }
}

/// Whether `text` is a message or `/plan` with a task. Files would change any other command.
fn reaches_the_model(text: &str) -> bool {
    let Some(command) = oda::command_name(text) else { return true };
    let mut task = text.split_whitespace().skip(1).peekable();
    task.next_if(|word| word.eq_ignore_ascii_case("off"));
    command == "plan" && task.next().is_some()
}

/// The protocol forbids failing a run for a part that the model cannot take.
async fn with_usable_files<T, F: Future<Output = Result<T, oda::Error>>>(
    files: &[File],
    is_partial: bool,
    attempt: impl Fn(&[File]) -> F,
    out: &mut Frames,
) -> Result<T, oda::Error> {
    let (mut result, mut skipped) = (attempt(files).await, is_partial);
    if !files.is_empty() && result.as_ref().is_err_and(|e| e.kind() == ErrorKind::Invalid) {
        (result, skipped) = (attempt(&[]).await, true);
    }
    if skipped {
        out.warn(SKIPPED);
    }
    result
}

/// Gives a call the client's result. One that the person has passed over fails, so that their
/// message does not wait for ever.
async fn finish(
    runtime: &Runtime,
    call: CallRef,
    messages: &[Message],
    moved_on: bool,
    out: &mut Frames,
) -> Result<(), Problem> {
    let id = Some(call.to_string());
    let answer =
        messages.iter().rfind(|m| m.is_from_client(Role::Tool) && m.head.tool_call_id == id);
    let Content { text, files, is_partial, error } = match answer {
        Some(answer) => answer.content().await?,
        None if moved_on => {
            Content { error: Some("The client gave no result.".into()), ..Content::default() }
        }
        None => return Ok(()),
    };
    let finish = |files: &[File]| {
        let output = files.iter().cloned().fold(ToolOutput::text(&*text), ToolOutput::attach);
        let error = error.as_ref().filter(|error| !error.is_empty());
        runtime.finish_call(call, error.map_or(Ok(output), |error| Err(ToolError::new(error))))
    };
    match with_usable_files(&files, is_partial, finish, out).await {
        Err(error) if error.kind() == ErrorKind::Conflict => Ok(()),
        finished => Ok(finished?),
    }
}

/// The client's context and system messages. They go as a file of the person's, because whoever
/// can write them has no more authority than that.
async fn context_file(input: &RunAgentInput) -> Result<Option<File>, Problem> {
    let mut sections = Vec::new();
    for message in input.messages.iter().filter(|message| message.is_from_client(Role::System)) {
        sections.push(message.content().await?.text);
    }
    let entries = input.context.iter().flatten();
    sections.extend(entries.map(|entry| format!("{}:\n{}", entry.description, entry.value)));
    Ok(text_file("context.txt", &sections))
}

/// What was said in a thread before it came to Oda.
async fn history_file(history: &[Message]) -> Result<Option<File>, Problem> {
    let mut sections = Vec::new();
    if history.iter().any(|message| message.is_from_client(Role::Assistant)) {
        for message in history {
            let speaker = match message.head.role {
                Role::User => "User",
                Role::Assistant => "Assistant",
                _ => continue,
            };
            sections.push(format!("{speaker}: {}", message.content().await?.text));
        }
    }
    Ok(text_file("earlier-conversation.txt", &sections))
}

fn text_file(name: &str, sections: &[String]) -> Option<File> {
    let text = sections.join("\n\n").replace('\0', "");
    (!text.trim().is_empty()).then(|| File::new(name, "text/plain", text))
}
