//! When a conversation is trimmed or summarised, and how much of it.

use super::Rules;
use crate::state::{ApprovedPlan, trimmed_tokens};
use crate::tree::{ChatIndex, ModelPhase};
use crate::{Author, Entry, Event, Mode, ModelFailure, NoticeCause, Purpose, State, Text, Usage};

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

/// Where what the model has yet to read begins: the newest step with its results, or else the
/// first report or context since the last reply.
fn first_unread(history: &[Entry]) -> usize {
    let reply = history.iter().rposition(|entry| matches!(entry, Entry::Reply(_)));
    let unread =
        (reply.map_or(0, |reply| reply + 1)..history.len()).find_map(|index| {
            match history[index] {
                Entry::Result(_) => reply,
                Entry::User { from: Author::Helper | Author::Host, .. } => Some(index),
                _ => None,
            }
        });
    unread.unwrap_or(history.len())
}

/// A guess at the tokens that summarising the first `entries` removes. An earlier summary, guidance
/// and the newest message do not count, as they or their like are there again afterwards.
fn removable_tokens(state: &State, entries: usize) -> u64 {
    let newest = state.newest_message();
    let removed = state.history[..entries].iter().enumerate().filter(|&(index, entry)| {
        Some(index) != newest && !matches!(entry, Entry::User { from: Author::Runtime, .. })
    });
    removed.map(|(_, entry)| entry.estimated_tokens()).sum()
}

/// Whether summarising the first `entries` frees a tenth of the window. With less, the next step
/// would only need another summary.
fn frees_enough(state: &State, entries: usize, window: u64) -> bool {
    /// Text that is dense in tokens, such as JSON or Chinese, can take this many times our guess.
    const MOST_SCALE: f64 = 2.0;
    let (used, setup) = (state.context_tokens as f64, state.setup_tokens as f64);
    let history = tokens(&state.history) as f64;
    let fixed = setup * (used / (setup + history)).min(MOST_SCALE);
    (used - fixed) * removable_tokens(state, entries) as f64 / history >= window as f64 / 10.0
}

/// Says so if the instructions and tools, which no compaction shrinks, take most of the window.
fn setup_fills(state: &State, window: Option<u64>) -> Option<String> {
    let (tokens, window) = (state.setup_tokens, window?);
    (tokens > window / 2).then(|| {
        format!(
            "The agent's instructions and tools take about {tokens} of the {window} tokens in the \
             model's window, and compacting cannot shrink them. Give the agent fewer tools or \
             shorter instructions, or use a larger model."
        )
    })
}

fn check_newest_fits(state: &State, window: Option<u64>) -> Result<(), String> {
    let newest = state.newest_message().filter(|_| state.owes_reply);
    match newest.map(|index| state.history[index].estimated_tokens()).zip(window) {
        Some((tokens, window)) if tokens > window => Err(format!(
            "The message has about {tokens} tokens, and the model's window is {window} \
             (context_tokens). Send a shorter message or use a larger model."
        )),
        _ => Ok(()),
    }
}

impl Rules<'_> {
    /// Makes room for the next request if it needs any. Gives the number of entries to summarise
    /// first, if trimming is not enough, or the reason why nothing helps.
    pub(super) fn make_room(
        &mut self,
        at: ChatIndex,
        window: Option<u64>,
    ) -> Result<Option<usize>, String> {
        let overflow = match std::mem::take(&mut self.tree[at].model) {
            ModelPhase::Overflowed(error) => Some(error),
            ModelPhase::Idle => None,
            ModelPhase::ReadingMessage(_) | ModelPhase::InFlight(..) => {
                unreachable!("room is made between steps")
            }
        };
        let state = self.state(at);
        let (used, tries, asked) =
            (state.context_tokens, self.tree[at].compactions, state.compaction_due);
        let filling = tries == 0 && window.is_some_and(|window| used > window / 5 * 4);
        if !filling && !asked && overflow.is_none() {
            return Ok(None);
        }
        check_newest_fits(state, window)?;

        // The provider's count and our guess differ, so sizes are taken as shares of the guess.
        let (all, forced) = (tokens(&state.history), asked || overflow.is_some());
        let read = old_entries(state, if asked { 0 } else { all / 4 / 4_u64.pow(tries) })
            .min(first_unread(&state.history));
        // What is unread is never trimmed, and is summarised only when nothing else can go.
        let fallbacks = [first_unread(&state.history), usize::MAX];
        let fallbacks = fallbacks.into_iter().filter(|_| forced);
        let mut cuts = std::iter::once(read).chain(fallbacks.map(|n| old_entries(state, 0).min(n)));
        let old = cuts.find(|&cut| removable_tokens(state, cut) > 0).unwrap_or(0);
        let trimmable = trimmed_tokens(&state.history[..read]);
        let worth_it = if forced {
            old > 0
        } else {
            window.is_some_and(|window| frees_enough(state, old, window))
        };
        let (owes_reply, cause) = (state.owes_reply, setup_fills(state, window));
        if let Some(cause) = &cause {
            self.warn(at, NoticeCause::WindowFilled, cause);
        }
        if !worth_it || (tries >= MOST_COMPACTIONS && !asked) {
            let advice =
                cause.as_deref().unwrap_or("Send a shorter message or use a larger model.");
            return match overflow {
                Some(error) => Err(format!(
                    "The conversation does not fit in the model's window, and compacting it cannot \
                     help. {advice} The model said: {error}"
                )),
                None if asked && !owes_reply => Err("There is nothing to compact.".into()),
                None => Ok(None),
            };
        }
        self.tree[at].compactions += 1;
        if !asked && trimmable > all / 3 {
            self.emit(at, Event::Trimmed { entries: read });
            return Ok(None);
        }
        Ok(Some(old))
    }

    pub(super) fn summarised(
        &mut self,
        at: ChatIndex,
        entries: usize,
        summary: Text,
        usage: Usage,
    ) {
        if summary.trim().is_empty() {
            let failure = ModelFailure { usage, .."The model's summary was empty.".into() };
            return self.model_failed(at, &Purpose::Summary { entries }, failure);
        }
        let state = self.state(at);
        let planning = state.mode == Mode::Plan;
        let plan = state.approved_plan.as_ref().map(|plan| {
            let (which, plan) = match plan {
                ApprovedPlan::InProgress(plan) if planning => ("an earlier task", plan),
                ApprovedPlan::InProgress(plan) => ("this work", plan),
                ApprovedPlan::Finished(plan) => {
                    ("a turn that has since ended, for reference only", plan)
                }
            };
            format!("The plan that the user approved for {which}, in full:\n\n{plan}").into()
        });
        let restated = plan.into_iter().chain(planning.then(|| self.guidance(at))).collect();
        self.emit(at, Event::Compacted { entries, summary, restated, usage });
    }
}
