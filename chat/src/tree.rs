//! A chat and its running helpers, which change together.

use std::sync::Arc;

use crate::error::{check_depth, check_size};
use crate::rules::Rules;
use crate::state::{Activity, Purpose, Stage};
use crate::{
    Access, Action, Attempt, CallRef, ChatId, ChatView, Env, Event, IdempotencyKey, Input, Job,
    Opening, Output, Pause, Refusal, RefusalKind, RequestKind, Roster, State, Text, Work,
};

/// The states of a chat and of every helper that runs below it.
///
/// Whatever passes between two of them (a task, a report, an approval, a cancel) comes out of one
/// call as events for both logs. Committed together, it happens exactly once.
#[derive(Debug, Clone)]
pub struct Tree {
    /// The root first, and every helper after its caller.
    pub(crate) chats: Vec<State>,
    pub(crate) last_attempt: Attempt,
    /// Whether a job was not started because the runtime is shutting down.
    pub(crate) held_back: bool,
}

impl Tree {
    /// Opens a new chat. Its access mode is its agent's ceiling, or `access` if that is less.
    pub fn open(
        id: ChatId,
        mut opening: Opening,
        access: Option<Access>,
        env: Env<'_>,
        out: &mut Output,
    ) -> Result<Self, Refusal> {
        let ceiling = env.roster.agent(&opening.agent)?.ceiling.unwrap_or_default();
        (opening.access, opening.load_test) = (access.unwrap_or(ceiling), env.roster.load_test);
        if opening.access > ceiling {
            return Err(RefusalKind::Invalid.because(ceiling.as_ceiling_of(&opening.agent)));
        }
        if !opening.metadata.is_null() {
            check_depth("The metadata", &opening.metadata)?;
            let bytes = opening.metadata.to_string().len();
            check_size("The metadata", bytes, "message_bytes", env.roster.limits.message_bytes)?;
        }
        let mut tree = Self::restore(vec![State::new(id)]);
        Rules::new(&mut tree, env, out).emit(0, Event::Opened(Arc::new(opening)));
        Ok(tree)
    }

    /// Makes a new chat of `copy`, the fold of another's log up to a point between steps.
    pub fn fork(copy: State, from: ChatId, env: Env<'_>, out: &mut Output) -> Self {
        let mut tree = Self::restore(vec![copy]);
        Rules::new(&mut tree, env, out).emit(0, Event::Forked { from });
        tree
    }

    /// Takes up a stored chat and its running helpers, each after its caller. [`Input::Tick`]
    /// then resumes their work.
    pub fn restore(chats: Vec<State>) -> Self {
        Self { chats, last_attempt: Attempt::default(), held_back: false }
    }

    /// Does `action` to `chat`, and gives a command's reply.
    ///
    /// `out` must be committed even after a refusal, as time may have expired an approval.
    pub fn act(
        &mut self,
        chat: ChatId,
        action: Action,
        key: Option<IdempotencyKey>,
        env: Env<'_>,
        out: &mut Output,
    ) -> Result<Option<Text>, Refusal> {
        Rules::new(self, env, out).act(chat, action, key)
    }

    /// Takes what one of `chat`'s jobs brought back.
    pub fn handle(&mut self, chat: ChatId, input: Input, env: Env<'_>, out: &mut Output) {
        Rules::new(self, env, out).handle(chat, input);
    }

    /// The chat that a person sees.
    pub fn root(&self) -> &State {
        &self.chats[0]
    }

    /// The root or a running helper.
    pub fn state(&self, chat: ChatId) -> Option<&State> {
        self.find(chat).map(|at| &self.chats[at])
    }

    /// What `job` has to do, unless it was cancelled while it waited to start.
    pub fn work(&self, chat: ChatId, job: Job, roster: &Roster) -> Option<Work> {
        let at = self.find(chat)?;
        let state = &self.chats[at];
        let call = match job {
            Job::Model(attempt) => {
                let (_, purpose) =
                    state.live.asking.as_ref().filter(|(wanted, _)| *wanted == attempt)?;
                return Some(match purpose {
                    Purpose::Reply(partial) => Work::Reply(attempt, partial.clone()),
                    Purpose::Summary { entries } => Work::Summarise(attempt, *entries),
                });
            }
            Job::Notify => {
                return state.outbox.front().map(|(seq, due)| Work::Notify(*seq, due.clone()));
            }
            Job::Vet(call) | Job::Tool(call) | Job::Load(call) => call,
        };
        let step = state.step.as_ref()?;
        let (index, access) = (step.index(call)?, self.access(at, roster));
        match (job, &step.calls[index].activity) {
            (Job::Vet(_), Activity::Vetting) => Some(Work::Vet(step.reply.clone(), index, access)),
            (Job::Tool(_), Activity::Running(partial)) => {
                Some(Work::Tool(step.reply.clone(), index, access, partial.clone()))
            }
            (Job::Load(_), Activity::Loading(helper)) => Some(Work::Load(call, *helper)),
            _ => None,
        }
    }

    /// Whether a model or a tool is at work, or would be but for a shutdown.
    pub fn is_working(&self) -> bool {
        let busy = |activity: &Activity| {
            matches!(activity, Activity::Vetting | Activity::Running(_) | Activity::Loading(_))
        };
        self.held_back
            || self.chats.iter().any(|state| {
                let mut calls = state.step.iter().flat_map(|step| &step.calls);
                state.live.asking.is_some() || calls.any(|call| busy(&call.activity))
            })
    }

    /// Whether a tool has been started and has not returned.
    pub fn runs_a_tool(&self) -> bool {
        let steps = self.chats.iter().filter_map(|state| state.step.as_ref());
        steps.flat_map(|step| &step.calls).any(|call| matches!(call.activity, Activity::Running(_)))
    }

    /// Whether it can be dropped from memory and lose nothing.
    pub fn is_resting(&self) -> bool {
        let root = self.root();
        !self.is_working() && root.outbox.is_empty() && root.pending_mode().is_none()
    }

    /// From when a restart should load it unasked, in Unix milliseconds.
    pub fn resume_at_ms(&self) -> Option<u64> {
        if self.is_resting() { self.next_deadline_ms() } else { Some(0) }
    }

    /// When the next approval expires.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.root().requests.iter().filter_map(|request| request.expires_at_ms).min()
    }

    /// Why it has stopped working, if it has.
    pub fn pause(&self) -> Option<Pause> {
        if let Some(request) = self.root().requests.first().cloned() {
            return Some(match request.kind {
                RequestKind::Review { .. } => Pause::Review(request),
                RequestKind::Approval { .. } => Pause::Approval(request),
                RequestKind::Question { .. } => Pause::Question(request),
            });
        }
        if self.is_working() {
            return None;
        }
        let steps = self.chats.iter().filter_map(|state| Some((state.id, state.step.as_ref()?)));
        let deferred = steps.flat_map(|(chat, step)| {
            let calls = step.calls.iter().zip(&step.reply.calls);
            let deferred = calls.filter(|(call, _)| call.stage == Stage::Deferred);
            deferred.map(move |(_, call)| CallRef { chat, call: call.id })
        });
        let deferred: Vec<_> = deferred.collect();
        Some(match self.root().last_turn.clone() {
            _ if !deferred.is_empty() => Pause::Deferred(deferred),
            Some(end) => Pause::Ended(end),
            None => Pause::New,
        })
    }

    /// The root's view, counting what its running helpers have used so far.
    pub fn view(&self, roster: &Roster) -> ChatView {
        let mut view = ChatView { access: self.access(0, roster), ..self.root().view() };
        for at in 1..self.chats.len() {
            let usage = self.chats[at].spent.usage;
            let top = self.lineage(at).take_while(|&above| above != 0).last().unwrap_or(at);
            view.usage += usage;
            if let Some(helper) = view.helpers.iter_mut().find(|h| h.id == self.chats[top].id) {
                helper.usage += usage;
            }
        }
        view
    }

    /// Adds a helper. States are large and most trees have few, so no room is kept for more.
    pub(crate) fn adopt(&mut self, helper: State) {
        self.chats.reserve_exact(1);
        self.chats.push(helper);
    }

    pub(crate) fn drop_retired(&mut self) {
        self.chats.retain(|state| !state.live.retired);
        self.chats.shrink_to_fit();
    }

    pub(crate) fn find(&self, chat: ChatId) -> Option<usize> {
        self.chats.iter().position(|state| state.id == chat && !state.live.retired)
    }

    /// `at`, its caller, and so on up to the root.
    pub(crate) fn lineage(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |&at| self.find(self.chats[at].opening.caller?))
    }

    /// The chat's access mode, lowered to the ceiling of each agent on the way down to `at`.
    pub(crate) fn access(&self, at: usize, roster: &Roster) -> Access {
        let ceilings = self.lineage(at).filter_map(|above| {
            let ceiling = roster.agents.get(&self.chats[above].opening.agent)?.ceiling;
            if above == 0 { Some(ceiling.unwrap_or_default()) } else { ceiling }
        });
        ceilings.fold(self.root().access, Access::min)
    }
}
