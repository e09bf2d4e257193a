//! Following a chat until it needs its person or has finished.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use oda::{
    CallRef, Chat, ChatView, Event, HelperStatus, Outcome, Pause, Record, Request, Standing,
    Status, Subscription, Text, Update, Usage,
};
use serde_json::{Value, json};

use super::input::RunAgentInput;
use super::intake::{Position, digest_of};
use super::sources::{HelperInfo, Sources};
use super::transcript::{Speaker, Transcript};
use super::wire::{Finish, RunOutcome, UiEvent};
use super::{interrupt, log, thread};
use crate::request::Session;
use crate::sse::Frames;
use crate::{Detail, Problem};

enum Phase {
    Working(BoxFuture<'static, Result<Pause, oda::Error>>),
    /// The chat has paused like this, and the client is being brought up to it.
    CatchingUp(Box<ChatView>),
    /// The chat waits for another person or for the host.
    Waiting,
    Over,
}

struct TurnResult {
    outcome: Outcome,
    error: Option<Text>,
    answer: Option<Text>,
}

pub(super) struct Run {
    session: Session,
    chat: Chat,
    thread_id: Text,
    run_id: Text,
    client_tools: Vec<Text>,
    state: Value,
    position: Position,
    standing: Standing,
    sources: Sources,
    transcript: Transcript,
    phase: Phase,
    usage: Usage,
    /// The end of the chat's newest turn, if the client is being shown it.
    turn_end: Option<TurnResult>,
}

fn working(chat: &Chat) -> Phase {
    let chat = chat.clone();
    Phase::Working(async move { chat.paused().await }.boxed())
}

impl Run {
    /// `before` and `helpers` are as they were before the input reached the chat.
    pub(super) async fn start(
        session: Session,
        chat: Chat,
        before: &ChatView,
        helpers: &[(ChatView, ChatView)],
        input: RunAgentInput,
        (position, updates): (Position, Subscription),
        out: Frames,
    ) -> Result<Self, Problem> {
        let speaker = Speaker::new(chat.id(), position.seq, None);
        let mut run = Self {
            sources: Sources::new(session.runtime.clone(), session.caller.sees(Detail::Tools)),
            session,
            thread_id: input.thread_id,
            run_id: input.run_id,
            client_tools: input.tools.into_iter().flatten().map(|tool| tool.name).collect(),
            state: if input.state.is_object() { input.state } else { json!({}) },
            position,
            standing: before.standing(),
            transcript: Transcript::new(input.messages, out),
            phase: working(&chat),
            chat,
            usage: Usage::default(),
            turn_end: None,
        };
        run.transcript.rewind(&speaker);
        run.send_state();
        run.sources.follow(speaker, updates);
        run.sources.rejoin(helpers, &mut run.transcript).await?;
        Ok(run)
    }

    /// The next events, until the run is over.
    pub(super) async fn next(&mut self) -> Option<Frames> {
        while self.transcript.out.is_empty() {
            if matches!(self.phase, Phase::Over) {
                return None;
            }
            if let Err(problem) = self.advance().await {
                self.transcript.out.fail(&problem);
                self.phase = Phase::Over;
            }
        }
        Some(std::mem::take(&mut self.transcript.out))
    }

    async fn advance(&mut self) -> Result<(), Problem> {
        self.session.permit.hold_more(std::mem::take(&mut self.transcript.new_bytes))?;
        let none_is_ending = self.sources.close_ended(&mut self.transcript);
        if !self.transcript.out.is_empty() {
            return Ok(());
        }
        if none_is_ending && self.has_caught_up().await? {
            return Box::pin(self.finish_if_paused()).await;
        }
        let next = poll_fn(|context| {
            if let Poll::Ready((at, update)) = self.sources.poll(context) {
                return Poll::Ready(update.map(|update| Some((at, update))));
            }
            match &mut self.phase {
                Phase::Working(pause) => pause.poll_unpin(context).map_ok(|_| None),
                Phase::CatchingUp(_) | Phase::Waiting | Phase::Over => Poll::Pending,
            }
        });
        match next.await? {
            Some((at, update)) => self.show(at, update).await?,
            None => {
                let view = self.chat.view().await?;
                self.sources.open.iter_mut().for_each(|source| source.goal = None);
                self.sources.open[0].goal = Some(view.seq);
                self.phase = Phase::CatchingUp(Box::new(view));
            }
        }
        Ok(())
    }

    async fn has_caught_up(&mut self) -> Result<bool, Problem> {
        if !matches!(self.phase, Phase::CatchingUp(_)) {
            return Ok(false);
        }
        for source in self.sources.open.iter_mut().filter(|source| !source.reported) {
            if source.goal.is_none() {
                source.goal = Some(self.session.runtime.chat(source.speaker.log).view().await?.seq);
            }
            if Some(source.speaker.seq) < source.goal {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn show(&mut self, at: usize, update: Update) -> Result<(), Problem> {
        let speaker = &mut self.sources.open[at].speaker;
        match update {
            Update::Text(delta) => self.transcript.text(speaker, &delta),
            Update::Reasoning(delta) if self.session.caller.sees(Detail::Reasoning) => {
                self.transcript.reasoning(speaker, &delta);
            }
            Update::Withdrawn => self.transcript.withdraw(speaker),
            Update::ModelWait(reason) => {
                let (name, value) = ("oda.model_wait", json!({ "reason": reason }));
                self.transcript
                    .out
                    .emit(speaker.subagent.as_deref(), UiEvent::Custom { name, value });
            }
            Update::Standing(standing) if standing != self.standing => {
                self.standing = standing;
                self.send_state();
            }
            Update::Event(record) => {
                if let Event::ToolsDeclared { tools, .. } = &record.event
                    && at == 0
                {
                    self.position.tools = Some(digest_of(tools));
                }
                if record.at_ms >= self.sources.open[at].since_ms {
                    self.show_event(at, &record).await?;
                }
                self.sources.open[at].speaker.seq = record.seq;
                if at == 0 && matches!(self.phase, Phase::Waiting) {
                    self.phase = working(&self.chat);
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn show_event(&mut self, at: usize, record: &Arc<Record>) -> Result<(), Problem> {
        let caller = &self.session.caller;
        let Some(event) = caller.viewer().event(&record.event) else { return Ok(()) };
        let (source, transcript) = (&mut self.sources.open[at], &mut self.transcript);
        let speaker = &mut source.speaker;
        match (&event, &record.event) {
            (Event::Reply(shown), Event::Reply(whole)) => {
                let calls = whole.calls.iter().filter(|call| {
                    caller.sees(Detail::Tools) || at == 0 && self.client_tools.contains(&call.name)
                });
                transcript.reply(speaker, shown, &calls.collect::<Vec<_>>());
                self.usage += shown.usage;
                if at == 0 {
                    self.position.seq = record.seq;
                    let delta = json!([{ "op": "add", "path": "/oda/seq", "value": record.seq }]);
                    transcript.out.emit(None, UiEvent::StateDelta { delta });
                }
            }
            (Event::CallFinished(result), _) => transcript.result(speaker, result),
            (Event::Command { reply: line, .. } | Event::Notice { text: line, .. }, _) => {
                transcript.line(speaker, line);
            }
            (
                Event::Retrying { .. } | Event::MessageReturned { .. } | Event::Compacted { .. },
                _,
            ) => {
                if let Event::Compacted { usage, .. } = &event {
                    self.usage += *usage;
                    self.position.context.take_if(|_| at == 0);
                }
                let value = json!(event);
                let name = &format!("oda.{}", value["type"].as_str().unwrap_or_default());
                transcript.out.emit(speaker.subagent.as_deref(), UiEvent::Custom { name, value });
            }
            (Event::UsageCounted { usage, .. }, _) => self.usage += *usage,
            (Event::TurnStarted, _) if at == 0 => self.turn_end = None,
            (Event::TurnEnded { outcome, error, answer, .. }, _) => {
                transcript.withdraw(speaker);
                if let (Outcome::Limit, Some(reason)) = (outcome, error) {
                    transcript.line(speaker, reason);
                }
                if at == 0 {
                    let (outcome, error, answer) = (*outcome, error.clone(), answer.clone());
                    self.turn_end = Some(TurnResult { outcome, error, answer });
                }
            }
            (Event::HelperStarted { helper, call, agent, title, .. }, _) => {
                let (caller, named) =
                    (speaker.log, HelperInfo { id: *helper, agent, title, call: *call });
                Box::pin(self.sources.start(caller, named, record.at_ms, transcript)).await?;
            }
            (Event::HelperEnded { helper, status, .. }, _) => {
                self.sources.end(*helper, *status, record.seq);
            }
            (Event::Reported, _) => source.reported = true,
            _ => {}
        }
        Ok(())
    }

    /// Ends the run, unless the chat has gone on or waits for someone else.
    async fn finish_if_paused(&mut self) -> Result<(), Problem> {
        let Phase::CatchingUp(view) = std::mem::replace(&mut self.phase, Phase::Waiting) else {
            unreachable!("only a run that catches up has caught up");
        };
        if self.sources.open[0].speaker.seq > view.seq {
            self.phase = working(&self.chat);
            return Ok(());
        }
        let requests = view.requests.iter().map(|request| &**request);
        let theirs: Vec<_> = requests.filter(|r| r.decider == self.session.caller.user).collect();
        let pending = log::client_calls(&self.chat, &view).await?;
        let helpers_run = view.helpers.iter().any(|helper| helper.status == HelperStatus::Running);
        let is_done = view.status == Status::Idle && !helpers_run;
        if is_done || !theirs.is_empty() || !pending.is_empty() {
            self.sources.suspend(&theirs, &mut self.transcript);
            (self.standing, self.position.seq) = (view.standing(), view.seq);
            self.send_state();
            self.finish(&theirs, pending);
            self.phase = Phase::Over;
        }
        Ok(())
    }

    fn finish(&mut self, requests: &[&Request], mut pending: Vec<CallRef>) {
        pending.retain(|&call| self.transcript.started(call));
        let interrupt = |request: &&Request| {
            let subagent = self.sources.subagent(request.id.0.chat);
            interrupt::of(request, subagent.as_deref(), self.session.caller.sees(Detail::Tools))
        };
        let mut result = Value::Null;
        let outcome = match self.turn_end.take() {
            _ if !requests.is_empty() => {
                RunOutcome::Interrupt { interrupts: requests.iter().map(interrupt).collect() }
            }
            None => RunOutcome::Success { pending_tool_call_ids: pending },
            Some(TurnResult { outcome: Outcome::Completed, answer, .. }) => {
                result = answer.and_then(|json| json.parse().ok()).unwrap_or_default();
                RunOutcome::Success { pending_tool_call_ids: pending }
            }
            Some(TurnResult { outcome: Outcome::Failed, error, .. }) => {
                let message = error.as_deref().unwrap_or_default();
                return self
                    .transcript
                    .out
                    .emit(None, UiEvent::RunError { message, code: "failed" });
            }
            Some(_) => RunOutcome::Cancelled,
        };
        let usage = Vec::from_iter((self.usage.tokens() > 0).then(|| {
            let Usage { input_tokens: input, output_tokens: output, cached_tokens, .. } = self.usage;
            let mut usage =
                json!({ "inputTokens": input, "outputTokens": output, "totalTokens": self.usage.tokens() });
            if cached_tokens > 0 {
                usage["cachedInputTokens"] = cached_tokens.into();
            }
            usage
        }));
        let (thread_id, run_id) = (&*self.thread_id, &*self.run_id);
        let finish = Finish { thread_id, run_id, outcome, result, usage };
        self.transcript.out.emit(None, UiEvent::RunFinished(finish));
    }

    fn send_state(&mut self) {
        thread::set_state(&mut self.state, self.standing, Some(&self.position));
        self.transcript.out.emit(None, UiEvent::StateSnapshot { snapshot: &self.state });
    }
}
