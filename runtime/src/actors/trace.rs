//! What a tree's actor tells `tracing`: spans, and a debug event for each thing that happens.
//! Neither holds any of a chat's words.

use oda_chat::{ChatId, Event, Job, Record, RequestKind, Tree, Work};
use tracing::{Span, debug, info_span};

struct ChatSpans {
    id: ChatId,
    chat: Span,
    step: Span,
}

/// The open spans of a chat and its helpers. It stays empty while nothing records them.
#[derive(Default)]
pub(super) struct Spans(Vec<ChatSpans>);

impl Spans {
    /// The span of the step that `job` belongs to. A model request opens a new one.
    pub(super) fn step_of(&mut self, id: ChatId, job: Job, tree: &Tree) -> Span {
        let Some(state) = tree.state(id) else { return Span::none() };
        let index = self.0.iter().position(|open| open.id == id).or_else(|| {
            let agent = &*state.opening().agent;
            let chat = info_span!(
                parent: None,
                "chat",
                otel.name = format_args!("invoke_agent {agent}"),
                gen_ai.operation.name = "invoke_agent",
                gen_ai.agent.name = agent,
                gen_ai.conversation.id = %id.root(),
                oda.chat = %id,
            );
            (!chat.is_disabled()).then(|| {
                self.0.push(ChatSpans { id, chat, step: Span::none() });
                self.0.len() - 1
            })
        });
        let Some(spans) = index.map(|index| &mut self.0[index]) else { return Span::none() };
        if let Job::Model(_) = job {
            spans.step = info_span!(parent: &spans.chat, "step", oda.seq = state.seq());
        }
        spans.step.clone()
    }

    /// Closes the spans of the steps and helpers that have ended.
    pub(super) fn close_ended(&mut self, tree: &Tree) {
        self.0.retain_mut(|open| {
            if !tree.is_in_a_step(open.id) {
                open.step = Span::none();
            }
            tree.state(open.id).is_some()
        });
    }
}

pub(super) fn job_started(chat: ChatId, work: &Work) {
    match work {
        Work::Model(work) => {
            let is_summary = matches!(work.purpose, oda_chat::Purpose::Summary { .. });
            debug!(%chat, entries = work.history.len(), is_summary, "step started");
        }
        Work::Precheck(work) => {
            debug!(%chat, call = %work.call().id, tool = &*work.call().name, "checking a call")
        }
        Work::Tool(work, _) => {
            debug!(%chat, call = %work.call().id, tool = &*work.call().name, "running a tool")
        }
        Work::Load(call, helper) => debug!(%chat, %call, %helper, "loading a finished helper"),
        Work::ReadMessage(_, seq) => debug!(%chat, seq, "reading a message that waited"),
        Work::Notify(seq, _) => debug!(%chat, seq, "notifying the host"),
    }
}

pub(super) fn event(chat: ChatId, &Record { seq, ref event, .. }: &Record) {
    match event {
        Event::Message(message) => {
            let (from, waiting) = (message.from, message.waiting);
            debug!(%chat, seq, ?from, ?waiting, bytes = message.text.len(), "message");
        }
        Event::MessageReturned { message, .. } => {
            debug!(%chat, seq, of = message, "message returned")
        }
        Event::ModeChanged { mode, .. } => debug!(%chat, seq, ?mode, "mode changed"),
        Event::AccessChanged { access, .. } => debug!(%chat, seq, %access, "access changed"),
        Event::TurnStarted => debug!(%chat, seq, "turn started"),
        Event::Retrying { delay_ms, .. } => debug!(%chat, seq, delay_ms, "model request failed"),
        Event::Reply(reply) => {
            debug!(%chat, seq, calls = reply.calls.len(), tokens = reply.usage.tokens(), "model replied")
        }
        Event::CallDeferred { call, .. } => debug!(%chat, seq, %call, "call deferred"),
        Event::CallFinished(result) => {
            debug!(%chat, seq, call = %result.call, outcome = ?result.outcome, "call finished")
        }
        Event::RequestOpened { request, .. } => {
            let kind = match request.kind {
                RequestKind::Review { .. } => "review",
                RequestKind::Approval { .. } => "approval",
                _ => "question",
            };
            debug!(%chat, seq, request = %request.id, kind, "request opened");
        }
        Event::RequestClosed { request, decision, .. } => {
            let choice = decision.as_ref().and_then(|decision| decision.choice);
            debug!(%chat, seq, %request, decided = decision.is_some(), ?choice, "request closed");
        }
        Event::HelperStarted { helper, background, .. } => {
            debug!(%chat, seq, %helper, background, "helper started")
        }
        Event::HelperEnded { helper, status, .. } => {
            debug!(%chat, seq, %helper, ?status, "helper ended")
        }
        Event::Trimmed { entries, .. } => debug!(%chat, seq, entries, "old output trimmed"),
        Event::Compacted { entries, .. } => debug!(%chat, seq, entries, "conversation summarised"),
        Event::TurnEnded { outcome, .. } => debug!(%chat, seq, ?outcome, "turn ended"),
        _ => {}
    }
}
