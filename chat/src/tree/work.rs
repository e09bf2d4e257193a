//! Gathering what a job needs from the tree, at the moment when the job starts.

use super::{CallPhase, ChatIndex, ModelPhase, Tree};
use crate::{
    CallId, CallOutcome, CallWork, ChatId, Job, Mode, ModelWork, Receipts, Roster, ToolCall,
    ToolKind, Work,
};

impl Tree {
    /// What `job` has to do, unless it was cancelled while it waited to start.
    pub fn work(&self, chat: ChatId, job: Job, roster: &Roster) -> Option<Work> {
        let at = self.find(chat)?;
        let (chat, state) = (&self[at], &self[at].state);
        match job {
            Job::Model(attempt) => Some(Work::Model(ModelWork {
                attempt,
                purpose: chat.request(attempt)?.0,
                partial: chat.request(attempt)?.1.clone(),
                history: state.history.clone(),
                seq: state.seq,
                planning: state.mode == Mode::Plan,
                model: state.model.clone(),
                declared_tools: state.declared.clone(),
                last_setup: state.setup,
            })),
            Job::ReadMessage(attempt) => {
                let is_wanted =
                    matches!(chat.model, ModelPhase::ReadingMessage(wanted) if wanted == attempt);
                is_wanted.then(|| Work::ReadMessage(attempt, state.unloaded[0].0))
            }
            Job::Notify => state.outbox.front().map(|(seq, due)| Work::Notify(*seq, due.clone())),
            Job::Precheck(call) | Job::Tool(call) | Job::Load(call) => {
                match (job, chat.call_phase(call)) {
                    (Job::Precheck(_), CallPhase::Prechecking) => {
                        self.call_work(at, call, roster).map(Work::Precheck)
                    }
                    (Job::Tool(_), CallPhase::Running(partial)) => {
                        Some(Work::Tool(self.call_work(at, call, roster)?, partial.clone()))
                    }
                    (Job::Load(_), CallPhase::LoadingHelper(helper)) => {
                        Some(Work::Load(call, *helper))
                    }
                    _ => None,
                }
            }
        }
    }

    fn call_work(&self, at: ChatIndex, call: CallId, roster: &Roster) -> Option<CallWork> {
        let state = &self[at].state;
        let (step, tools) = (state.step.as_ref()?, &roster.agents.get(&state.opening.agent)?.tools);
        let index = step.index(call)?;
        let is_change = |call: &ToolCall| {
            tools.get(&call.name).is_some_and(|traits| traits.kind != ToolKind::Read)
        };
        let (mut receipts, mut unmade_changes) = (Receipts::default(), Vec::new());
        if is_change(&step.reply.calls[index]) {
            // The model had not seen the step's reads when it made the call, so they do not count.
            let earlier = step.reply.calls[..index].iter().zip(&step.calls);
            for (call, record) in earlier.filter(|(call, _)| is_change(call)) {
                match record.result().filter(|result| result.outcome == CallOutcome::Done) {
                    Some(result) => receipts.step.extend(result.receipt.clone()),
                    None => unmade_changes.push(call.clone()),
                }
            }
            receipts.history = Some(state.history.clone());
        }
        let (access, approved) = (self.access(at, roster), step.calls[index].approved.clone());
        let (reply, result_bytes) = (step.reply.clone(), self.result_bytes(at, roster));
        Some(CallWork { reply, index, access, receipts, unmade_changes, result_bytes, approved })
    }
}
