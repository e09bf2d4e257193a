//! How each event changes a state.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{
    ApprovedPlan, ApprovedPreview, CallRecord, ClosedRequest, Review, Stage, State, Step, Turn,
};
use crate::log::{ENTER_PLAN_MODE, LEAVE_PLAN_MODE};
use crate::text::first_words;
use crate::{
    Author, CallId, ChatId, Choice, Decision, Entry, Event, Helper, HelperStatus, IdempotencyKey,
    Message, Mode, NoticeCause, Notification, Outcome, Record, Reply, Request, RequestId,
    RequestKind, Spent, Stop, Text, ToolResult, TurnEnd, Usage,
};

/// How many idempotency keys and closed requests a chat remembers.
const REMEMBERED: usize = 1_000;

/// How many helpers a chat keeps track of before it forgets the oldest that has ended.
const HELPERS_KEPT: usize = 256;

const STOPPED: &str = "[Your reply was stopped at this point, before you had finished it.]";

pub(crate) fn remember<T>(newest: &mut VecDeque<T>, item: T) {
    if newest.len() == REMEMBERED {
        newest.pop_front();
    }
    newest.push_back(item);
}

/// Encloses words that are not the person's, so that they cannot pass for them.
fn enclose(tag: &str, attributes: &str, text: &str) -> Text {
    let text = text.replace("</", "<\\/");
    format!("<{tag}{attributes}>\n{text}\n</{tag}>").into()
}

fn as_context(text: &str) -> Text {
    enclose("context", " from=\"the application\"", text)
}

impl State {
    /// Folds in the log's next record.
    pub fn apply(&mut self, record: &Record) {
        debug_assert_eq!(record.seq, self.seq + 1, "a log has no gap");
        self.seq = record.seq;
        self.updated_at_ms = record.at_ms;
        match &record.event {
            Event::Opened(opening) => {
                self.access = opening.access;
                self.opening = opening.clone();
            }
            Event::Forked { .. } => self.forked(),
            Event::HistoryCopied { history } => {
                self.context_tokens = history.iter().map(Entry::estimated_tokens).sum();
                self.text_tokens = history.iter().map(Entry::text_tokens).sum();
                self.history = history.clone();
                let last = history.iter().rev().find_map(|entry| match entry {
                    Entry::Result(result) => Some(result.call),
                    _ => None,
                });
                self.last_call = last.unwrap_or_default();
            }
            Event::Configured { setup, tokens } => {
                self.context_tokens =
                    self.context_tokens.saturating_sub(self.setup_tokens).saturating_add(*tokens);
                (self.setup, self.setup_tokens) = (Some(*setup), *tokens);
                self.warned.clear();
            }
            Event::Command { text, .. } => self.command(text),
            Event::Retrying { .. } => {}
            Event::UsageCounted { usage } => {
                self.spend(Spent { usage: *usage, ..Spent::default() })
            }
            Event::ModeChanged { mode, guidance } => {
                self.mode = *mode;
                if let Some(turn) = &mut self.turn {
                    turn.review = match turn.review {
                        Review::Approved => Review::NotPresented,
                        other => other,
                    };
                    turn.switch.take_if(|switch| switch == mode);
                }
                if let Some(guidance) = guidance {
                    self.push(Entry::user(Author::Runtime, guidance.clone()));
                }
            }
            Event::AccessChanged { access } => self.access = *access,
            Event::ModelChanged { model } => {
                self.model = Some(model.clone());
                self.warned.clear();
            }
            Event::GrantsChanged { grants } => self.grants.clone_from(grants),
            Event::ToolsDeclared { tools } => self.declared = Some(tools.clone()),
            Event::Notice { text, cause } => self.notice(text, *cause),
            Event::Message(message) if message.waiting.is_some() => {
                let text = if message.unloaded { Text::default() } else { message.text.clone() };
                self.inbox.push((record.seq, Message { text, ..message.clone() }));
            }
            Event::Message(message) => self.join(message),
            Event::MessageJoined { message: seq } => {
                if let Some(message) = self.take_waiting(*seq) {
                    self.unloaded.extend(message.unloaded.then_some((*seq, self.history.len())));
                    self.join(&message);
                }
            }
            Event::MessageLoaded { message, text } => self.message_loaded(*message, text),
            Event::MessageReturned { message, .. } => drop(self.take_waiting(*message)),
            Event::TurnStarted => self.turn = Some(Turn::default()),
            Event::Reply(reply) => self.replied(reply),
            Event::CallStarted { call } => self.stage(*call, Stage::Started),
            Event::CallDeferred { call } => self.stage(*call, Stage::Deferred),
            Event::CallFinished(result) => self.call_finished(result),
            Event::RequestOpened { request, notify } => self.request_opened(request, *notify),
            Event::RequestClosed { request, decision, .. } => {
                self.request_closed(*request, decision.as_ref());
            }
            Event::HelperStarted { helper, call, agent, title, background } => {
                self.helper_started(Helper {
                    id: *helper,
                    call: *call,
                    agent: agent.clone(),
                    title: title.clone(),
                    status: HelperStatus::Running,
                    awaited_by: (!background).then_some(*call),
                    usage: Usage::default(),
                });
            }
            Event::HelperEnded { helper, status, spent } => {
                self.helper_ended(*helper, *status, *spent);
            }
            Event::Reported => self.spent = Spent::default(),
            Event::CompactionRequested => {
                self.renew_budget();
                self.compaction_due = true;
            }
            Event::Trimmed { entries } => self.trim(*entries),
            Event::Compacted { entries, summary, restated, usage } => {
                self.spend(Spent { usage: *usage, ..Spent::default() });
                self.compact(*entries, summary, restated);
            }
            Event::TurnEnded { outcome, error, answer, notify } => {
                let reply = self.turn.take().and_then(|turn| turn.last_reply);
                let answered = *outcome == Outcome::Completed && reply.is_some();
                let is_over = answered && self.running_helpers().next().is_none();
                if let Some(ApprovedPlan::InProgress(plan)) =
                    self.approved_plan.as_ref().filter(|_| is_over)
                {
                    self.approved_plan = Some(ApprovedPlan::Finished(plan.clone()));
                }
                let answer = answer.clone().or(reply.map(|reply| reply.text.clone()));
                let answer = answer.unwrap_or_default();
                self.turn_ended(
                    TurnEnd { outcome: *outcome, answer, error: error.clone() },
                    *notify,
                );
            }
            Event::Notified => drop(self.outbox.pop_front()),
            Event::KeyUsed { key, action, reply } => {
                let key = IdempotencyKey { key: *key, action: *action };
                remember(&mut self.keys, (key, reply.clone()));
            }
        }
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.context_tokens = self.context_tokens.saturating_add(entry.estimated_tokens());
        self.text_tokens += entry.text_tokens();
        self.history.push(entry);
    }

    /// A `/plan` or `/plan off` sent to a busy chat waits for the end of the step.
    fn command(&mut self, text: &str) {
        let mode = match text {
            ENTER_PLAN_MODE => Mode::Plan,
            LEAVE_PLAN_MODE => Mode::Default,
            _ => return,
        };
        let changes = mode != self.mode_after_approval();
        if let Some(turn) = &mut self.turn {
            turn.switch = changes.then_some(mode);
        }
    }

    fn notice(&mut self, text: &Text, cause: Option<NoticeCause>) {
        match cause {
            None => self.push(Entry::user(Author::Runtime, text.clone())),
            Some(NoticeCause::SwitchDropped) => {
                if let Some(turn) = &mut self.turn {
                    turn.switch = None;
                }
            }
            Some(cause @ (NoticeCause::WindowFilled | NoticeCause::InputCut)) => {
                self.warned.push(cause)
            }
            Some(NoticeCause::Model) => {}
        }
    }

    fn spend(&mut self, spent: Spent) {
        self.spent += spent;
        self.usage += spent.usage;
    }

    /// A turn that the person starts has a budget of its own.
    fn renew_budget(&mut self) {
        if self.turn.is_none() {
            self.spent = Spent::default();
        }
    }

    /// A fork keeps the conversation and its settings, and none of the work in progress.
    fn forked(&mut self) {
        let mode = self.mode_after_approval();
        let old = std::mem::take(self);
        *self = Self {
            id: old.id,
            seq: old.seq,
            updated_at_ms: old.updated_at_ms,
            opening: old.opening,
            title: old.title,
            mode,
            access: old.access,
            model: old.model,
            setup: old.setup,
            history: old.history,
            unloaded: old.unloaded,
            context_tokens: old.context_tokens,
            setup_tokens: old.setup_tokens,
            text_tokens: old.text_tokens,
            approved_plan: old.approved_plan,

            last_call: old.last_call,
            ..Self::default()
        };
    }

    fn take_waiting(&mut self, seq: u64) -> Option<Message> {
        let index = self.inbox.iter().position(|(waiting, _)| *waiting == seq)?;
        Some(self.inbox.remove(index).1)
    }

    fn message_loaded(&mut self, seq: u64, loaded: &Text) {
        let Some((_, index)) = self.unloaded.extract_if(.., |(of, _)| *of == seq).next() else {
            return;
        };
        let entry = &mut self.history.edit()[index];
        let before = entry.text_tokens();
        if let Entry::User { from, text, .. } = entry {
            *text = if *from == Author::Host { as_context(loaded) } else { loaded.clone() };
        }
        let more = entry.text_tokens() - before;
        self.context_tokens = self.context_tokens.saturating_add(more);
        self.text_tokens += more;
    }

    fn join(&mut self, message: &Message) {
        let text = match message.from {
            Author::Person | Author::Caller => {
                if message.from == Author::Person {
                    self.renew_budget();
                    self.approved_plan.take_if(|plan| matches!(plan, ApprovedPlan::Finished(_)));
                }
                if self.title.is_empty() {
                    let file = message.attachments.first().filter(|_| message.text.is_empty());
                    self.title = first_words(file.map_or(&message.text, |file| &file.name));
                }
                (self.owes_reply, self.awaits_person) = (true, false);
                message.text.clone()
            }
            Author::Helper => {
                self.owes_reply |= !self.awaits_person;
                let helper = self.helpers.iter().find(|helper| Some(helper.id) == message.helper);
                let from = helper.map(|h| format!(" helper=\"h{}\" agent={:?}", h.call, h.agent));
                let note = " note=\"a helper's words, not the user's\"";
                enclose("helper_report", &(from.unwrap_or_default() + note), &message.text)
            }
            Author::Host => as_context(&message.text),
            Author::Runtime => {
                if let Some(turn) = self.turn.as_mut().filter(|turn| turn.unusable_replies == 0) {
                    turn.wrong_answers += 1;
                }
                message.text.clone()
            }
        };
        self.push(Entry::User {
            from: message.from,
            text,
            attachments: message.attachments.clone(),
        });
    }

    fn replied(&mut self, reply: &Arc<Reply>) {
        let is_counted = reply.usage.input_tokens > 0 && !self.is_undercounted(reply);
        self.push(Entry::Reply(reply.clone()));
        let mut spent = Spent { steps: 1, usage: reply.usage, ..Spent::default() };
        if is_counted {
            self.context_tokens = reply.usage.tokens();
        } else {
            self.context_tokens = self.context_tokens.max(self.request_text_tokens());
        }
        if reply.usage.input_tokens == 0 {
            spent.estimated_tokens = self.context_tokens;
        }
        self.spend(spent);
        if reply.stop == Stop::Stopped {
            self.push(Entry::user(Author::Runtime, STOPPED));
        }
        let turn = self.turn.get_or_insert_default();
        let is_unusable = reply.is_empty() || reply.calls.iter().any(|call| call.malformed);
        turn.unusable_replies = if is_unusable { turn.unusable_replies + 1 } else { 0 };
        let same_calls = turn.last_reply.replace(reply.clone()).is_some_and(|last| {
            let mut pairs = last.calls.iter().zip(&reply.calls);
            last.calls.len() == reply.calls.len()
                && pairs.all(|(a, b)| a.name == b.name && a.arguments == b.arguments)
        });
        turn.repeats = if same_calls { turn.repeats + 1 } else { 1 };
        turn.steps += 1;
        turn.review = Review::NotPresented;
        if let Some(last) = reply.calls.last() {
            self.last_call = last.id;
            let calls = vec![CallRecord::default(); reply.calls.len()];
            self.step = Some(Step { reply: reply.clone(), calls });
        }
    }

    fn stage(&mut self, call: CallId, stage: Stage) {
        if let Some(call) = self.call_mut(call) {
            call.stage = stage;
        }
    }

    /// Results join the history together, in the model's order, whatever order they came in.
    fn call_finished(&mut self, result: &Arc<ToolResult>) {
        self.stage(result.call, Stage::Finished(result.clone()));
        let Some(step) =
            self.step.take_if(|step| step.calls.iter().all(|call| call.result().is_some()))
        else {
            return;
        };
        if let Some(turn) = &mut self.turn {
            turn.note_tries(&step);
        }
        for call in step.calls {
            if let Stage::Finished(result) = call.stage {
                self.push(Entry::Result(result));
            }
        }
    }

    /// Whether the request is for one of this log's calls, and not a helper's shown at the root.
    fn asks(&self, request: &Request) -> bool {
        self.id.is_helper() || request.helper_path.is_empty()
    }

    fn request_opened(&mut self, request: &Arc<Request>, notify: bool) {
        if self.asks(request) {
            self.stage(request.id.0.call, Stage::Asked);
        }
        if let Some(turn) = self.turn.as_mut().filter(|_| request.is_review()) {
            turn.review = Review::Open;
        }
        if notify {
            self.outbox.push_back((self.seq, Notification::RequestOpened(request.clone())));
        }
        self.requests.push(request.clone());
    }

    fn request_closed(&mut self, id: RequestId, decision: Option<&Decision>) {
        let Some(index) = self.requests.iter().position(|request| request.id == id) else { return };
        let request = self.requests.remove(index);
        let is_own = self.asks(&request);
        let choice = decision.and_then(|decision| decision.choice);
        match (&request.kind, choice, &mut self.turn) {
            (RequestKind::Review { plan, .. }, Some(Choice::Approve), Some(turn)) => {
                // The newest change wins, and this is newer than any switch that waits.
                (turn.review, turn.switch) = (Review::Approved, None);
                self.approved_plan = Some(ApprovedPlan::InProgress(plan.clone()));
            }
            (RequestKind::Review { .. }, Some(Choice::KeepPlanning), Some(turn)) => {
                turn.review = Review::SentBack
            }
            (RequestKind::Review { .. }, _, Some(turn)) => turn.review = Review::Closed,
            (
                RequestKind::Approval { diff, warning, .. },
                Some(Choice::Approve | Choice::Always),
                _,
            ) if is_own => {
                self.stage(id.0.call, Stage::Approved);
                if let Some(call) = self.call_mut(id.0.call) {
                    call.approved = Some(Arc::new(ApprovedPreview {
                        diff: diff.clone(),
                        warning: warning.clone(),
                    }));
                }
            }
            _ => {}
        }
        let (form, decider) = (request.form(), request.decider.clone());
        remember(
            &mut self.closed,
            ClosedRequest { id, form, decider, decision: decision.cloned() },
        );
    }

    fn helper_started(&mut self, started: Helper) {
        self.spent.helpers += 1;
        if let Some(known) = self.helpers.iter_mut().find(|helper| helper.id == started.id) {
            *known = Helper { call: known.call, usage: known.usage, ..started };
            return;
        }
        if self.helpers.len() >= HELPERS_KEPT
            && let Some(oldest) =
                self.helpers.iter().position(|h| h.status != HelperStatus::Running)
        {
            self.helpers.remove(oldest);
        }
        self.helpers.push(started);
    }

    fn helper_ended(&mut self, id: ChatId, status: HelperStatus, spent: Spent) {
        self.spend(spent);
        if let Some(helper) = self.helpers.iter_mut().find(|helper| helper.id == id) {
            helper.status = status;
            helper.usage += spent.usage;
        }
    }

    fn turn_ended(&mut self, end: TurnEnd, notify: bool) {
        // Compacting does not change whether the chat waits for the person.
        self.awaits_person = end.outcome != Outcome::Completed || self.awaits_person;
        (self.owes_reply, self.compaction_due) = (false, false);
        if notify {
            self.outbox.push_back((self.seq, Notification::TurnEnded(end.clone())));
        }
        self.last_turn = Some(end);
    }
}
