//! How much of the model's window a result or a report may take.

use super::{ChatIndex, Tree};
use crate::{ModelFacts, Profile, Roster};

/// What a result may show, however many others share the window with it.
const LEAST_BYTES: usize = 512;

impl Tree {
    /// The model that was chosen for the chat, or else its `agent`'s own.
    pub(crate) fn model<'a>(
        &self,
        at: ChatIndex,
        agent: &'a Profile,
        roster: &'a Roster,
    ) -> &'a ModelFacts {
        let named = |name| roster.models.iter().find(|model| &*model.name == name);
        self[at].state.model.as_deref().and_then(named).unwrap_or(&agent.model)
    }

    /// The bytes for each of `texts` that the model will read together, after `taken` for others.
    /// All of them get a byte for each token of the window, which fills about a quarter of it.
    pub(crate) fn share(
        &self,
        at: ChatIndex,
        roster: &Roster,
        taken: usize,
        texts: usize,
    ) -> usize {
        let agent = roster.agents.get(&self[at].state.opening.agent);
        let window = agent.and_then(|agent| self.model(at, agent, roster).window);
        let room = window.and_then(|tokens| usize::try_from(tokens).ok()).unwrap_or(usize::MAX);
        let share = room.saturating_sub(taken) / texts.max(1);
        share.max(LEAST_BYTES).min(roster.limits.tool_result_bytes)
    }

    /// Each open call's share of what the step's results have left. As no result takes more than
    /// its share, this does not shrink while a call runs.
    pub(crate) fn result_bytes(&self, at: ChatIndex, roster: &Roster) -> usize {
        let (mut taken, mut open) = (0, 0);
        for call in self[at].state.step.iter().flat_map(|step| &step.calls) {
            match call.result() {
                Some(result) => taken += result.text.len(),
                None => open += 1,
            }
        }
        self.share(at, roster, taken, open)
    }
}
