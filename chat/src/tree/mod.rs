//! A chat and its running helpers, which change together.

mod chat;
mod room;
mod work;

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

pub(crate) use chat::{CallPhase, ChatPhase, LoadedChat, ModelPhase};

use crate::{
    Access, Attempt, CallRef, ChatId, ChatSummary, ChatView, IdempotencyKey, Mode, Pause,
    RequestKind, Roster, Standing, State, Text,
};

/// A chat's place in its tree. It is valid for one run of the rules, after which helpers may leave.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ChatIndex(usize);

/// The chat that a person sees.
pub(crate) const ROOT: ChatIndex = ChatIndex(0);

/// A `/plan` or `/plan off` that this process took, and that waits for the end of a step. It lasts
/// as long as the process, whether or not its tree stays loaded.
#[derive(Debug)]
pub struct PendingSwitch(VecDeque<(IdempotencyKey, Option<Text>)>);

/// The states of a chat and of every helper that runs below it.
///
/// Whatever passes between two of them (a task, a report, an approval, a cancel) comes out of one
/// call as events for both logs. Committed together, it happens exactly once.
#[derive(Debug)]
pub struct Tree {
    /// The root first, and every helper after its caller.
    chats: Vec<LoadedChat>,
    pub(crate) last_attempt: Attempt,
    /// Whether a job was not started because the runtime is shutting down.
    pub(crate) held_back: bool,
    /// Whether this process took the `/plan` or `/plan off` that the root's turn records as
    /// waiting. If not, a restart has dropped it.
    pub(crate) took_switch: bool,
    /// The idempotency keys of those commands, with their replies. They are stored once no switch waits.
    pub(crate) switch_keys: VecDeque<(IdempotencyKey, Option<Text>)>,
    /// Whether the host is being given the root's oldest notification.
    pub(crate) notifying: bool,
    /// The chats that may be able to go on. Empty but while the rules run.
    pub(crate) runnable: Vec<ChatIndex>,
}

impl Index<ChatIndex> for Tree {
    type Output = LoadedChat;

    fn index(&self, at: ChatIndex) -> &LoadedChat {
        &self.chats[at.0]
    }
}

impl IndexMut<ChatIndex> for Tree {
    fn index_mut(&mut self, at: ChatIndex) -> &mut LoadedChat {
        &mut self.chats[at.0]
    }
}

impl Tree {
    /// Takes up a stored chat and its running helpers, each after its caller.
    /// [`Input::Tick`](crate::Input::Tick) then resumes their work.
    pub fn restore(states: Vec<State>) -> Self {
        Self {
            chats: states.into_iter().map(LoadedChat::from).collect(),
            last_attempt: Attempt::default(),
            held_back: false,
            took_switch: false,
            switch_keys: VecDeque::new(),
            notifying: false,
            runnable: Vec::new(),
        }
    }

    /// The chat that a person sees.
    pub fn root(&self) -> &State {
        &self[ROOT].state
    }

    /// The root or a running helper.
    pub fn state(&self, chat: ChatId) -> Option<&State> {
        self.find(chat).map(|at| &self[at].state)
    }

    /// The switch that waits for the end of the root's step.
    pub(crate) fn pending_mode(&self) -> Option<Mode> {
        self.root().turn.as_ref()?.switch.filter(|_| self.took_switch)
    }

    /// The root's status and modes.
    pub fn standing(&self) -> Standing {
        Standing { pending_mode: self.pending_mode(), ..self.root().standing() }
    }

    /// What a list shows of the root, but for its requests, which the store indexes apart.
    pub fn summary(&self) -> ChatSummary {
        ChatSummary { pending_mode: self.pending_mode(), ..self.root().summary() }
    }

    /// Whether a model or a tool is at work, or would be but for a shutdown.
    pub fn is_working(&self) -> bool {
        let has_a_job = |chat: &LoadedChat| {
            chat.phase() == ChatPhase::AwaitingModel
                || chat.open_calls().any(|(id, phase)| phase.job(id).is_some())
        };
        self.held_back || self.chats.iter().any(has_a_job)
    }

    /// Whether `chat` waits for its model, or for the calls of its model's reply.
    pub fn is_in_a_step(&self, chat: ChatId) -> bool {
        self.find(chat).is_some_and(|at| {
            matches!(self[at].phase(), ChatPhase::AwaitingModel | ChatPhase::RunningCalls)
        })
    }

    /// Whether a tool has been started and has not returned.
    pub fn runs_a_tool(&self) -> bool {
        self.chats
            .iter()
            .flat_map(|chat| &chat.calls)
            .any(|call| matches!(call, CallPhase::Running(_)))
    }

    /// Whether it can be dropped from memory and lose nothing but its [`PendingSwitch`].
    pub fn is_resting(&self) -> bool {
        !self.is_working() && self.root().outbox.is_empty()
    }

    /// From when a restart should load it unasked, in Unix milliseconds.
    pub fn resume_at_ms(&self) -> Option<u64> {
        if self.is_resting() && self.pending_mode().is_none() {
            self.next_deadline_ms()
        } else {
            Some(0)
        }
    }

    /// What to keep of it while it is unloaded, if a switch waits.
    pub fn pending_switch(&self) -> Option<PendingSwitch> {
        self.pending_mode().map(|_| PendingSwitch(self.switch_keys.clone()))
    }

    /// Gives back what was kept, before [`Input::Tick`](crate::Input::Tick) would drop the switch.
    pub fn restore_switch(&mut self, PendingSwitch(keys): PendingSwitch) {
        (self.took_switch, self.switch_keys) = (true, keys);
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
        let deferred = self.chats.iter().flat_map(|chat| {
            let deferred =
                chat.open_calls().filter(|(_, phase)| matches!(phase, CallPhase::Deferred));
            deferred.map(|(call, _)| CallRef { chat: chat.state.id, call })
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
        let mut view = ChatView { access: self.access(ROOT, roster), ..self.root().view() };
        view.summary.pending_mode = self.pending_mode();
        for at in self.indexes().skip(1) {
            let usage = self[at].state.spent.usage;
            let top = self.lineage(at).take_while(|&above| above != ROOT).last().unwrap_or(at);
            view.usage += usage;
            if let Some(helper) = view.helpers.iter_mut().find(|h| h.id == self[top].state.id) {
                helper.usage += usage;
            }
        }
        view
    }

    /// The helper `chat`, its caller, and so on up to one of the root's own helpers. It is empty for
    /// the root, and for a helper that has left the tree.
    pub fn helpers_up_from(&self, chat: ChatId) -> impl Iterator<Item = &State> {
        let lineage = self.find(chat).into_iter().flat_map(|at| self.lineage(at));
        lineage.take_while(|&at| at != ROOT).map(|at| &self[at].state)
    }

    /// The root and every helper, those that ended in this run of the rules included.
    pub(crate) fn indexes(&self) -> impl Iterator<Item = ChatIndex> + use<> {
        (0..self.chats.len()).map(ChatIndex)
    }

    /// Adds a helper. States are large and most trees have few, so no room is kept for more.
    pub(crate) fn add_helper(&mut self, helper: State) -> ChatIndex {
        debug_assert!(self.find(helper.id).is_none(), "a helper is in its tree once");
        self.chats.reserve_exact(1);
        self.chats.push(helper.into());
        ChatIndex(self.chats.len() - 1)
    }

    pub(crate) fn remove_ended_helpers(&mut self) {
        debug_assert!(self.runnable.is_empty(), "no index outlives the removal");
        self.chats.retain(|chat| !chat.has_ended);
        self.chats.shrink_to_fit();
    }

    pub(crate) fn find(&self, id: ChatId) -> Option<ChatIndex> {
        self.chats.iter().position(|chat| chat.state.id == id && !chat.has_ended).map(ChatIndex)
    }

    /// `at`, its caller, and so on up to the root.
    pub(crate) fn lineage(&self, at: ChatIndex) -> impl Iterator<Item = ChatIndex> {
        std::iter::successors(Some(at), |&at| self.find(self[at].state.opening.caller?))
    }

    /// The chat's access mode, lowered to the ceiling of each agent on the way down to `at`.
    pub(crate) fn access(&self, at: ChatIndex, roster: &Roster) -> Access {
        let ceilings = self.lineage(at).filter_map(|above| {
            let ceiling = roster.agents.get(&self[above].state.opening.agent)?.ceiling;
            if above == ROOT { Some(ceiling.unwrap_or_default()) } else { ceiling }
        });
        ceilings.fold(self.root().access, Access::min)
    }
}
