//! The messages of a run. They are kept, because the only way to take one back is to send them all again.

use std::collections::HashSet;

use oda::{CallRef, ChatId, Reply, Text, ToolCall, ToolResult};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::input::{Message, Role};
use super::wire::{MessageId, UiEvent};
use crate::sse::Frames;

/// The chat or one helper, as a writer of messages.
pub(super) struct Speaker {
    pub(super) log: ChatId,
    /// The last of its events that has been dealt with.
    pub(super) seq: u64,
    pub(super) subagent: Option<Text>,
    /// The indexes in the transcript of the reply that it is writing.
    reasoning: Option<usize>,
    text: Option<usize>,
    /// The one of those that has been started and not ended.
    open: Option<usize>,
}

impl Speaker {
    pub(super) fn new(log: ChatId, seq: u64, subagent: Option<Text>) -> Self {
        Self { log, seq, subagent, reasoning: None, text: None, open: None }
    }
}

struct SentMessage {
    id: String,
    subagent: Option<Text>,
    text: String,
    kind: Kind,
}

enum Kind {
    Reasoning,
    Assistant(Vec<(CallRef, ToolCall)>),
    Result(CallRef),
    Withdrawn,
}

pub(super) struct Transcript {
    pub(super) out: Frames,
    /// What the client had when the run began.
    earlier: Vec<Message>,
    /// The calls that the client has given a result.
    answered: HashSet<CallRef>,
    sent: Vec<SentMessage>,
    /// Roughly what `sent` has grown by since this was last taken.
    pub(super) new_bytes: usize,
}

impl Transcript {
    pub(super) fn new(earlier: Vec<Message>, out: Frames) -> Self {
        let results = earlier.iter().filter(|message| message.is_from_client(Role::Tool));
        let answered = results.filter_map(|m| m.head.tool_call_id.as_ref()?.parse().ok()).collect();
        Self { out, earlier, answered, sent: Vec::new(), new_bytes: 0 }
    }

    /// Takes from the client what `speaker` is about to say again, since a connection that dropped
    /// may have cut it short.
    pub(super) fn rewind(&mut self, speaker: &Speaker) {
        let had = self.earlier.len();
        self.earlier.retain(|message| {
            message.oda_id().is_none_or(|id| id.log != speaker.log || id.after < speaker.seq)
        });
        if self.earlier.len() < had {
            self.send_snapshot();
        }
    }

    pub(super) fn reasoning(&mut self, speaker: &mut Speaker, delta: &str) {
        if !delta.is_empty() {
            let at = speaker.reasoning.unwrap_or_else(|| self.add(speaker, 'r', Kind::Reasoning));
            speaker.reasoning = Some(at);
            self.write(speaker, at, delta);
        }
    }

    pub(super) fn text(&mut self, speaker: &mut Speaker, delta: &str) {
        if !delta.is_empty() {
            let at = self.reply_index(speaker);
            self.write(speaker, at, delta);
        }
    }

    /// Completes what was streamed of `reply`, and adds its calls.
    pub(super) fn reply(&mut self, speaker: &mut Speaker, reply: &Reply, calls: &[&ToolCall]) {
        let rest = |at: Option<usize>, whole: &'_ str| {
            let streamed = at.map_or("", |at| &self.sent[at].text);
            whole.starts_with(streamed).then_some(streamed.len())
        };
        let streamed =
            rest(speaker.reasoning, &reply.reasoning).zip(rest(speaker.text, &reply.text));
        let (reasoned, written) = streamed.unwrap_or_else(|| {
            self.withdraw(speaker);
            (0, 0)
        });
        self.reasoning(speaker, &reply.reasoning[reasoned..]);
        self.text(speaker, &reply.text[written..]);
        self.end(speaker);
        for &call in calls {
            let (at, id) =
                (self.reply_index(speaker), CallRef { chat: speaker.log, call: call.id });
            let (sent, tool_call_id) = (&mut self.sent[at], &*id.to_string());
            let (tool_call_name, parent_message_id) = (&*call.name, &*sent.id);
            for event in [
                UiEvent::ToolCallStart { tool_call_id, tool_call_name, parent_message_id },
                UiEvent::ToolCallArgs { tool_call_id, delta: &call.arguments },
                UiEvent::ToolCallEnd { tool_call_id },
            ] {
                self.out.emit(speaker.subagent.as_deref(), event);
            }
            if let Kind::Assistant(calls) = &mut sent.kind {
                calls.push((id, call.clone()));
            }
            self.new_bytes += size_of::<ToolCall>() + call.arguments.len();
        }
        (speaker.reasoning, speaker.text) = (None, None);
    }

    /// Adds a call's result, unless the client itself gave it.
    pub(super) fn result(&mut self, speaker: &Speaker, result: &ToolResult) {
        let tool_call_id = CallRef { chat: speaker.log, call: result.call };
        if self.answered.contains(&tool_call_id) {
            return;
        }
        let at = self.add(speaker, 't', Kind::Result(tool_call_id));
        let (sent, content) = (&mut self.sent[at], &*result.text);
        sent.text = content.to_owned();
        self.new_bytes += content.len();
        let event =
            UiEvent::ToolCallResult { message_id: &sent.id, tool_call_id, content, role: "tool" };
        self.out.emit(speaker.subagent.as_deref(), event);
    }

    /// Adds a line of Oda's own, beside any reply that is being written.
    pub(super) fn line(&mut self, speaker: &Speaker, text: &str) {
        let mut aside = Speaker::new(speaker.log, speaker.seq, speaker.subagent.clone());
        let at = self.add(speaker, 'n', Kind::Assistant(Vec::new()));
        self.write(&mut aside, at, text);
        self.end(&mut aside);
    }

    /// Takes back the reply that is being written, if there is one.
    pub(super) fn withdraw(&mut self, speaker: &mut Speaker) {
        self.end(speaker);
        let indexes = [speaker.reasoning.take(), speaker.text.take()];
        for at in indexes.into_iter().flatten() {
            self.sent[at].kind = Kind::Withdrawn;
        }
        if indexes != [None; 2] {
            self.send_snapshot();
        }
    }

    /// Whether this run showed the client `call`.
    pub(super) fn started(&self, call: CallRef) -> bool {
        self.sent.iter().rev().any(|sent| match &sent.kind {
            Kind::Assistant(calls) => calls.iter().any(|(id, _)| *id == call),
            _ => false,
        })
    }

    fn add(&mut self, speaker: &Speaker, mark: char, kind: Kind) -> usize {
        let id = MessageId { log: speaker.log, after: speaker.seq, kind: mark }.to_string();
        self.new_bytes += size_of::<SentMessage>() + id.len();
        self.sent.push(SentMessage {
            id,
            subagent: speaker.subagent.clone(),
            text: String::new(),
            kind,
        });
        self.sent.len() - 1
    }

    fn reply_index(&mut self, speaker: &mut Speaker) -> usize {
        let at =
            speaker.text.unwrap_or_else(|| self.add(speaker, 'a', Kind::Assistant(Vec::new())));
        *speaker.text.insert(at)
    }

    fn write(&mut self, speaker: &mut Speaker, at: usize, delta: &str) {
        let starts = speaker.open != Some(at);
        if starts {
            self.end(speaker);
            speaker.open = Some(at);
        }
        let sent = &mut self.sent[at];
        sent.text += delta;
        self.new_bytes += delta.len();
        let mut emit = |event| self.out.emit(speaker.subagent.as_deref(), event);
        let message_id = &*sent.id;
        if matches!(sent.kind, Kind::Reasoning) {
            if starts {
                emit(UiEvent::ReasoningStart { message_id });
                emit(UiEvent::ReasoningMessageStart { message_id, role: "reasoning" });
            }
            emit(UiEvent::ReasoningMessageContent { message_id, delta });
        } else {
            if starts {
                emit(UiEvent::TextMessageStart { message_id, role: "assistant" });
            }
            emit(UiEvent::TextMessageContent { message_id, delta });
        }
    }

    fn end(&mut self, speaker: &mut Speaker) {
        let Some(sent) = speaker.open.take().map(|at| &self.sent[at]) else { return };
        let mut emit = |event| self.out.emit(speaker.subagent.as_deref(), event);
        let message_id = &*sent.id;
        if matches!(sent.kind, Kind::Reasoning) {
            emit(UiEvent::ReasoningMessageEnd { message_id });
            emit(UiEvent::ReasoningEnd { message_id });
        } else {
            emit(UiEvent::TextMessageEnd { message_id });
        }
    }

    fn send_snapshot(&mut self) {
        let earlier = self.earlier.iter().map(|message| message.json.clone());
        let messages = earlier.chain(self.sent.iter().filter_map(SentMessage::to_json)).collect();
        self.out.emit(None, UiEvent::MessagesSnapshot { messages });
    }
}

impl SentMessage {
    fn to_json(&self) -> Option<Box<RawValue>> {
        let call = |(id, call): &(CallRef, ToolCall)| {
            let function = json!({ "name": call.name, "arguments": call.arguments });
            json!({ "id": id, "type": "function", "function": function })
        };
        let mut message = match &self.kind {
            Kind::Reasoning => json!({ "role": "reasoning" }),
            Kind::Assistant(calls) if calls.is_empty() => json!({ "role": "assistant" }),
            Kind::Assistant(calls) => {
                json!({ "role": "assistant", "toolCalls": Value::from_iter(calls.iter().map(call)) })
            }
            Kind::Result(call) => json!({ "role": "tool", "toolCallId": call }),
            Kind::Withdrawn => return None,
        };
        (message["id"], message["content"]) = (json!(self.id), json!(self.text));
        if let Some(subagent) = &self.subagent {
            message["subagentRunId"] = json!(subagent);
        }
        to_raw_value(&message).ok()
    }
}
