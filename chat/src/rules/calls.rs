//! A step's calls: which of them may start, and when.

use super::Rules;
use super::builtin::{self, Builtin, Timing};
use super::replies::explain_malformed;
use crate::state::Review;
use crate::tree::{CallPhase, ChatIndex};
use crate::{
    CallId, CallOutcome, Effect, Event, Mode, PartialOutput, ToolCall, ToolKind, ToolTraits,
};

const UNAPPROVED: &str = "This call was not run, because it came after a plan that was not approved. \
    Make it again once the user has approved a plan or asks for it.";
const INTERRUPTED: &str = "The runtime stopped while this call was running, so its outcome is \
    unknown. Check whether it took effect before you repeat it.";

/// Who carries a call out.
#[derive(Clone, Copy)]
pub(super) enum Callee {
    /// The rules themselves.
    Builtin(&'static dyn Builtin),
    /// One of the agent's tools, as a job.
    Tool(ToolTraits),
    /// A client that declared the tool.
    Client,
    Unknown,
}

impl Callee {
    /// Whether it is a tool that writes or runs commands. Those run one at a time.
    pub(super) fn is_change(self) -> bool {
        matches!(self, Self::Tool(traits) if traits.kind != ToolKind::Read)
    }

    /// Whether `call` could change something, itself or through a helper or a client.
    fn may_lead_to_change(self, call: &ToolCall) -> bool {
        match self {
            Self::Builtin(builtin) => builtin.may_lead_to_change(call),
            Self::Tool(_) => self.is_change(),
            Self::Client => true,
            Self::Unknown => false,
        }
    }

    /// Whether its calls wait for earlier changes, and hold up later ones.
    fn is_ordered(self) -> bool {
        match self {
            Self::Builtin(builtin) => builtin.timing() == Timing::InOrder,
            Self::Tool(_) => true,
            Self::Client | Self::Unknown => false,
        }
    }
}

impl Rules<'_> {
    pub(super) fn callee(&self, at: ChatIndex, call: &ToolCall) -> Callee {
        if let Some(builtin) = builtin::find(&call.name) {
            Callee::Builtin(builtin)
        } else if let Some(traits) =
            self.profile(at).ok().and_then(|agent| agent.tools.get(&call.name))
        {
            Callee::Tool(*traits)
        } else if self.state(at).declared_tools().iter().any(|tool| tool.name == call.name) {
            Callee::Client
        } else {
            Callee::Unknown
        }
    }

    /// Moves each call of the open step on as far as it can go.
    pub(super) fn run_calls(&mut self, at: ChatIndex) {
        let Some(reply) = self.state(at).step.as_ref().map(|step| step.reply.clone()) else {
            return;
        };
        let (mut follows_a_plan, mut held_from) = (false, reply.calls.len());
        for (index, call) in reply.calls.iter().enumerate() {
            let callee = self.callee(at, call);
            if follows_a_plan
                && callee.may_lead_to_change(call)
                && self.waits_for_review(at, call.id)
            {
                held_from = held_from.min(index);
            } else {
                self.prepare_call(at, call, callee);
            }
            follows_a_plan |=
                &*call.name == builtin::EXIT_PLAN_MODE && self.state(at).mode == Mode::Plan;
        }
        self.open_approvals(at, &reply.calls);

        // Reads run side by side. A change waits for all before it, and all after it wait for it.
        let (mut any_open, mut change_open) = (false, false);
        for call in &reply.calls[..held_from] {
            let callee = self.callee(at, call);
            let must_wait = if callee.is_change() { any_open } else { change_open };
            if !must_wait {
                self.start_call(at, call, callee);
            }
            if callee.is_ordered() && !matches!(self.call_phase(at, call.id), CallPhase::Finished) {
                (any_open, change_open) = (true, change_open || callee.is_change());
            }
        }
    }

    /// For a change that follows a plan in its reply: says whether it must wait for the review, and
    /// denies it if the plan was not approved.
    fn waits_for_review(&mut self, at: ChatIndex, call: CallId) -> bool {
        if !matches!(self.call_phase(at, call), CallPhase::New | CallPhase::Approved) {
            return false;
        }
        match self.state(at).review() {
            Review::Open => return true,
            Review::Approved => {}
            Review::NotPresented | Review::SentBack | Review::Closed => {
                self.finish_call(at, call, CallOutcome::Denied, UNAPPROVED);
            }
        }
        false
    }

    /// Does whatever in a call does not depend on the calls before it.
    fn prepare_call(&mut self, at: ChatIndex, call: &ToolCall, callee: Callee) {
        match self.call_phase(at, call.id) {
            CallPhase::New => match callee {
                Callee::Builtin(builtin) if builtin.timing() == Timing::AtOnce => {
                    let started = builtin.start(self, at, call);
                    self.fail_on_error(at, call.id, started);
                }
                _ if call.malformed => self.fail_call(at, call.id, explain_malformed(call)),
                Callee::Tool(traits) => self.check_permission(at, call, traits),
                Callee::Builtin(_) | Callee::Client | Callee::Unknown => {
                    self.hand_over(at, call, callee)
                }
            },
            // A change of access mode voids what was found under the old one.
            CallPhase::Prechecked(found) if found.access == self.access(at) => {}
            CallPhase::Cleared(access) if *access == self.access(at) => {}
            CallPhase::Prechecked(_) | CallPhase::Cleared(_) => {
                self.tree[at].set_call_phase(call.id, CallPhase::New);
                self.prepare_call(at, call, callee);
            }
            CallPhase::Approved => self.hand_over(at, call, callee),
            CallPhase::Started => match callee {
                Callee::Builtin(_) => {}
                Callee::Tool(traits) if traits.idempotent && !self.is_read_only_for(at, traits) => {
                }
                Callee::Tool(_) | Callee::Client | Callee::Unknown => {
                    self.finish_call(at, call.id, CallOutcome::Unknown, INTERRUPTED);
                }
            },
            CallPhase::Prechecking
            | CallPhase::AwaitingPerson
            | CallPhase::Running(_)
            | CallPhase::LoadingHelper(_)
            | CallPhase::Deferred
            | CallPhase::Finished => {}
        }
    }

    /// Gives a call to the client that carries it out, or fails it if nobody does.
    fn hand_over(&mut self, at: ChatIndex, call: &ToolCall, callee: Callee) {
        match callee {
            Callee::Client => self.emit(at, Event::CallDeferred { call: call.id }),
            Callee::Unknown => self.fail_call(at, call.id, self.unknown_tool(at, &call.name)),
            Callee::Builtin(_) | Callee::Tool(_) => {}
        }
    }

    pub(super) fn unknown_tool(&self, at: ChatIndex, name: &str) -> String {
        let profile = self.profile(at).ok();
        let mut known = builtin::offered_names(profile);
        known.extend(profile.iter().flat_map(|profile| profile.tools.keys().cloned()));
        known.extend(self.state(at).declared_tools().iter().map(|tool| tool.name.clone()));
        format!("There is no tool named {name:?}. The tools are {}.", known.join(", "))
    }

    /// Starts a call whose turn has come, if it is ready.
    fn start_call(&mut self, at: ChatIndex, call: &ToolCall, callee: Callee) {
        let started = match (self.call_phase(at, call.id), callee) {
            (CallPhase::New, Callee::Builtin(builtin)) => builtin.start(self, at, call),
            (CallPhase::Started, Callee::Builtin(builtin)) => builtin.resume(self, at, call),
            (
                CallPhase::Cleared(_) | CallPhase::Approved | CallPhase::Started,
                Callee::Tool(traits),
            ) => {
                if !self.refuse_if_read_only(at, call, traits) && self.may_start() {
                    debug_assert!(!call.malformed, "a malformed call never runs");
                    self.emit(at, Event::CallStarted { call: call.id });
                    self.start_job(at, call.id, CallPhase::Running(PartialOutput::default()));
                }
                Ok(())
            }
            (
                CallPhase::New
                | CallPhase::Prechecking
                | CallPhase::Prechecked(_)
                | CallPhase::Cleared(_)
                | CallPhase::AwaitingPerson
                | CallPhase::Approved
                | CallPhase::Started
                | CallPhase::Running(_)
                | CallPhase::LoadingHelper(_)
                | CallPhase::Deferred
                | CallPhase::Finished,
                _,
            ) => Ok(()),
        };
        self.fail_on_error(at, call.id, started);
    }

    /// Moves a call to `phase`, and starts the job that works on it there.
    pub(super) fn start_job(&mut self, at: ChatIndex, call: CallId, phase: CallPhase) {
        let job = phase.job(call).expect("the phase is one with a job");
        self.tree[at].set_call_phase(call, phase);
        self.effect(at, Effect::Start(job));
    }

    pub(super) fn fail_on_error(
        &mut self,
        at: ChatIndex,
        call: CallId,
        result: Result<(), String>,
    ) {
        if let Err(error) = result {
            self.fail_call(at, call, error);
        }
    }
}
