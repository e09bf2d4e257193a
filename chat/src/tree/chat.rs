//! A chat or helper in memory: its stored state, and what this process is doing about it.

use crate::state::Stage;
use crate::{
    Access, Attempt, CallId, ChatId, Event, Job, PartialOutput, Precheck, Purpose, Record,
    RequestId, State, Text,
};

/// One member of a [`Tree`](crate::Tree). A restart forgets all but its `state`.
#[derive(Debug)]
pub(crate) struct LoadedChat {
    pub(crate) state: State,
    /// One for each call of the open step.
    pub(crate) calls: Vec<CallPhase>,
    pub(crate) model: ModelPhase,
    /// Compactions since the last reply.
    pub(crate) compactions: u32,
    /// Whether this helper has reported, and leaves the tree when the rules have run.
    pub(crate) has_ended: bool,
}

/// The life of a chat or helper, as the step loop sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChatPhase {
    BetweenTurns,
    BetweenSteps,
    AwaitingModel,
    RunningCalls,
    Ended,
}

/// The life of a model request.
#[derive(Debug, Default)]
pub(crate) enum ModelPhase {
    #[default]
    Idle,
    /// The request needs the text of a message, which is read from the store.
    ReadingMessage(Attempt),
    InFlight(Attempt, Purpose, PartialOutput),
    /// The last request did not fit in the window, in the provider's words.
    Overflowed(Text),
}

/// The life of a call. A restart takes it back to the last phase that the log records.
#[derive(Debug)]
pub(crate) enum CallPhase {
    New,
    /// The host's hook and the tool's preview are looking at it.
    Prechecking,
    /// It waits for the step's other prechecks, so that approvals open together.
    Prechecked(Box<Precheck>),
    /// It may run without asking under this access mode, once its turn comes.
    Cleared(Access),
    AwaitingPerson,
    Approved,
    /// It has no job in this process: a built-in that waits, or a tool that a crash interrupted.
    Started,
    Running(PartialOutput),
    /// The finished helper that it continues is being read from the store.
    LoadingHelper(ChatId),
    /// The host or a client will give its result.
    Deferred,
    Finished,
}

impl From<&Stage> for CallPhase {
    fn from(stage: &Stage) -> Self {
        match stage {
            Stage::New => Self::New,
            Stage::Asked => Self::AwaitingPerson,
            Stage::Approved => Self::Approved,
            Stage::Started => Self::Started,
            Stage::Deferred => Self::Deferred,
            Stage::Finished(_) => Self::Finished,
        }
    }
}

impl CallPhase {
    /// The job that is at work on the call `id` in this phase.
    pub(crate) fn job(&self, id: CallId) -> Option<Job> {
        match self {
            Self::Prechecking => Some(Job::Precheck(id)),
            Self::Running(_) => Some(Job::Tool(id)),
            Self::LoadingHelper(_) => Some(Job::Load(id)),
            Self::New
            | Self::Prechecked(_)
            | Self::Cleared(_)
            | Self::AwaitingPerson
            | Self::Approved
            | Self::Started
            | Self::Deferred
            | Self::Finished => None,
        }
    }
}

impl From<State> for LoadedChat {
    fn from(state: State) -> Self {
        let calls = state.step.iter().flat_map(|step| &step.calls);
        let calls = calls.map(|call| CallPhase::from(&call.stage)).collect();
        Self { state, calls, model: ModelPhase::Idle, compactions: 0, has_ended: false }
    }
}

impl LoadedChat {
    /// Folds in a new record, and moves the call that it is about to its next phase.
    pub(crate) fn apply(&mut self, record: &Record) {
        self.state.apply(record);
        let Some(step) = &self.state.step else { return self.calls.clear() };
        self.calls.resize_with(step.calls.len(), || CallPhase::New);
        let own = |request: RequestId| (request.0.chat == self.state.id).then_some(request.0.call);
        let call = match &record.event {
            Event::CallStarted { call } | Event::CallDeferred { call } => Some(*call),
            Event::CallFinished(result) => Some(result.call),
            Event::RequestOpened { request, .. } => own(request.id),
            Event::RequestClosed { request, .. } => own(*request),
            _ => None,
        };
        if let Some(index) = call.and_then(|call| step.index(call)) {
            self.calls[index] = CallPhase::from(&step.calls[index].stage);
        }
    }

    pub(crate) fn phase(&self) -> ChatPhase {
        match (&self.model, &self.state.step, &self.state.turn) {
            _ if self.has_ended => ChatPhase::Ended,
            (ModelPhase::ReadingMessage(_) | ModelPhase::InFlight(..), ..) => {
                ChatPhase::AwaitingModel
            }
            (_, Some(_), _) => ChatPhase::RunningCalls,
            (_, None, Some(_)) => ChatPhase::BetweenSteps,
            (_, None, None) => ChatPhase::BetweenTurns,
        }
    }

    /// The phase of any call that it has made. Those of earlier steps have finished.
    pub(crate) fn call_phase(&self, call: CallId) -> &CallPhase {
        let index = self.state.step.as_ref().and_then(|step| step.index(call));
        index.map_or(&CallPhase::Finished, |index| &self.calls[index])
    }

    /// Moves a call of the open step to a phase that no event records.
    pub(crate) fn set_call_phase(&mut self, call: CallId, phase: CallPhase) {
        let index = self.state.step.as_ref().and_then(|step| step.index(call));
        self.calls[index.expect("only an open call changes its phase")] = phase;
    }

    /// The calls of the open step.
    pub(crate) fn open_calls(&self) -> impl Iterator<Item = (CallId, &CallPhase)> {
        let calls = self.state.step.iter().flat_map(|step| &step.reply.calls);
        calls.map(|call| call.id).zip(&self.calls)
    }

    /// What the model request in flight asks for, if it is `attempt`.
    pub(crate) fn request(&self, attempt: Attempt) -> Option<(Purpose, &PartialOutput)> {
        match &self.model {
            ModelPhase::InFlight(wanted, purpose, partial) if *wanted == attempt => {
                Some((*purpose, partial))
            }
            ModelPhase::Idle
            | ModelPhase::ReadingMessage(_)
            | ModelPhase::InFlight(..)
            | ModelPhase::Overflowed(_) => None,
        }
    }
}
