//! When a conversation is trimmed or summarised, and how much of it.

use super::Rules;
use crate::state::trimmed_tokens;
use crate::{Entry, Event, Mode, State, Text, Usage};

/// How often one step may compact before it gives up.
const MOST_COMPACTIONS: u32 = 3;

fn tokens(entries: &[Entry]) -> u64 {
    entries.iter().map(Entry::estimated_tokens).sum()
}

/// How many entries are old, if the newest ones keep up to `kept_tokens`. The cut never parts a
/// call from its result, and never passes a newest message that has no reply yet.
fn old_entries(state: &State, kept_tokens: u64) -> usize {
    let history = &state.history;
    let (mut cut, mut kept) = (history.len(), 0);
    for (index, entry) in history.iter().enumerate().rev() {
        kept += entry.estimated_tokens();
        if kept > kept_tokens {
            break;
        }
        if !matches!(entry, Entry::Result(_)) {
            cut = index;
        }
    }
    let is_unanswered =
        |&index: &usize| !history[index..].iter().any(|e| matches!(e, Entry::Reply(_)));
    state.newest_message().filter(is_unanswered).map_or(cut, |newest| cut.min(newest))
}

impl Rules<'_> {
    /// Makes room for the next request if it needs any. Gives the number of entries to summarise
    /// first, if trimming is not enough, or the reason why nothing helps.
    pub(super) fn make_room(
        &mut self,
        at: usize,
        window: Option<u64>,
    ) -> Result<Option<usize>, String> {
        let overflow = self.state_mut(at).live.overflow.take();
        let state = self.state(at);
        let (used, tries, asked) =
            (state.context_tokens, state.live.compactions, state.compaction_due);
        let filling = tries == 0 && window.is_some_and(|window| used > window / 5 * 4);
        if !filling && !asked && overflow.is_none() {
            return Ok(None);
        }

        // The provider's count and our guess differ, so sizes are taken as shares of the guess.
        let all = tokens(&state.history);
        let old = old_entries(state, if asked { 0 } else { all / 4 / 4_u64.pow(tries) });
        let (trimmable, summarisable) =
            (trimmed_tokens(&state.history[..old]), tokens(&state.history[..old]));
        let worth_it = if overflow.is_some() || asked { old > 0 } else { summarisable > all / 4 };
        if !worth_it || (tries >= MOST_COMPACTIONS && !asked) {
            return match overflow {
                Some(error) => Err(format!(
                    "The conversation does not fit in the model's window, and compacting it cannot \
                     help. Send a shorter message or use a larger model. The model said: {error}"
                )),
                None if asked => Err("There is nothing to compact.".into()),
                None => Ok(None),
            };
        }
        self.state_mut(at).live.compactions += 1;
        if !asked && trimmable > all / 3 {
            self.emit(at, Event::Trimmed { entries: old });
            return Ok(None);
        }
        Ok(Some(old))
    }

    pub(super) fn summarised(&mut self, at: usize, entries: usize, summary: Text, usage: Usage) {
        if summary.trim().is_empty() {
            return self.model_failed(at, "The model's summary was empty.", true);
        }
        let state = self.state(at);
        let planning = state.mode == Mode::Plan;
        let plan = state.approved_plan.as_ref().map(|plan| {
            let which = if planning { "an earlier task" } else { "this work" };
            format!("The plan that the user approved for {which}, in full:\n\n{plan}").into()
        });
        let restated = plan.into_iter().chain(planning.then(|| self.guidance(at))).collect();
        self.emit(at, Event::Compacted { entries, summary, restated, usage });
    }
}
