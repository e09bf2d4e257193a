//! The logs that a run follows: the chat's, and one for each helper that is at work.

use std::collections::HashMap;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, StreamExt};
use oda::{
    CallId, CallRef, ChatId, ChatView, Error, HelperStatus, Request, Runtime, Subscription, Text,
    Update,
};

use super::transcript::{Speaker, Transcript};
use super::wire::{Subagent, SubagentOutcome, UiEvent};

pub(super) struct Source {
    pub(super) speaker: Speaker,
    updates: BoxStream<'static, Result<Update, Error>>,
    /// Its events from before this time belong to work that it was given earlier.
    pub(super) since_ms: u64,
    /// Its caller's events up to this one happened before it was found running.
    found_at: u64,
    /// Whether its log has been read up to its report, which is its end.
    pub(super) reported: bool,
    /// The event to reach before the run ends.
    pub(super) goal: Option<u64>,
}

/// A helper as its caller's log or view names it.
pub(super) struct HelperInfo<'a> {
    pub(super) id: ChatId,
    pub(super) agent: &'a str,
    pub(super) title: &'a str,
    pub(super) call: CallId,
}

pub(super) struct Sources {
    runtime: Runtime,
    shows_calls: bool,
    /// The chat is first, and a helper comes after its caller.
    pub(super) open: Vec<Source>,
    /// Helpers that ended by their caller's log. Each is read to its end before that log goes on.
    ending: Vec<(ChatId, HelperStatus)>,
    /// The last event of each helper that has ended in this run.
    ended: HashMap<ChatId, u64>,
}

impl Sources {
    pub(super) fn new(runtime: Runtime, shows_calls: bool) -> Self {
        Self { runtime, shows_calls, open: Vec::new(), ending: Vec::new(), ended: HashMap::new() }
    }

    pub(super) fn follow(&mut self, speaker: Speaker, subscription: Subscription) -> &mut Source {
        let updates = stream::unfold(subscription, async |mut subscription| {
            Some((subscription.next().await, subscription))
        });
        let updates = updates.boxed();
        self.open.push(Source {
            speaker,
            updates,
            since_ms: 0,
            found_at: 0,
            reported: false,
            goal: None,
        });
        self.open.last_mut().expect("one was just added")
    }

    /// Follows the helpers of `before` that were running then, each from where it stood.
    pub(super) async fn rejoin(
        &mut self,
        before: &[(ChatView, ChatView)],
        transcript: &mut Transcript,
    ) -> Result<(), Error> {
        for (caller, own) in before {
            let helper = caller.helpers.iter().find(|helper| helper.id == own.id);
            let helper = helper.expect("a helper is found through its caller");
            let call = helper.awaited_by.unwrap_or(helper.call);
            let named = HelperInfo { id: own.id, agent: &helper.agent, title: &helper.title, call };
            // It may have reported between its caller's view and its own.
            let last = self.runtime.chat(own.id).events(own.seq - 1, 1).await?;
            let source = self.announce(caller.id, named, own.seq, transcript).await?;
            source.found_at = caller.seq;
            source.reported = last.iter().any(|last| last.event == oda::Event::Reported);
        }
        Ok(())
    }

    /// Follows a helper that its caller's event at `at_ms` started.
    pub(super) async fn start(
        &mut self,
        caller: ChatId,
        helper: HelperInfo<'_>,
        at_ms: u64,
        transcript: &mut Transcript,
    ) -> Result<(), Error> {
        if self.find(helper.id).is_none() {
            let seq = self.ended.get(&helper.id).copied().unwrap_or(0);
            self.announce(caller, helper, seq, transcript).await?.since_ms = at_ms;
        }
        Ok(())
    }

    async fn announce(
        &mut self,
        caller: ChatId,
        helper: HelperInfo<'_>,
        seq: u64,
        transcript: &mut Transcript,
    ) -> Result<&mut Source, Error> {
        // A helper that is given more to do is, for the protocol, another subagent.
        let id: Text = match self.ended.contains_key(&helper.id) {
            true => format!("{}.{}", helper.id, helper.call).into(),
            false => helper.id.to_string().into(),
        };
        let subagent = Subagent {
            name: helper.agent,
            description: helper.title,
            parent_subagent_run_id: self.subagent(caller),
            parent_tool_call_id: self
                .shows_calls
                .then_some(CallRef { chat: caller, call: helper.call }),
        };
        transcript.out.emit(Some(&id), UiEvent::SubagentStarted(subagent));
        let speaker = Speaker::new(helper.id, seq, Some(id));
        transcript.rewind(&speaker);
        let subscription = self.runtime.chat(helper.id).subscribe(seq).await?;
        Ok(self.follow(speaker, subscription))
    }

    /// Notes that the event numbered `seq` in its caller's log ended `helper`.
    pub(super) fn end(&mut self, helper: ChatId, status: HelperStatus, seq: u64) {
        if self.find(helper).is_some_and(|at| self.open[at].found_at < seq) {
            self.ending.push((helper, status));
        }
    }

    /// Closes the helpers that have ended and been read, and says whether none is left to.
    pub(super) fn close_ended(&mut self, transcript: &mut Transcript) -> bool {
        while let Some(&(helper, status)) = self.ending.last() {
            let at = self.find(helper).expect("an ending helper is open");
            if !self.open[at].reported {
                return false;
            }
            self.ending.pop();
            debug_assert_ne!(at, 0, "the chat itself stays open for the whole run");
            let Source { mut speaker, .. } = self.open.remove(at);
            self.ended.insert(helper, speaker.seq);
            transcript.withdraw(&mut speaker);
            let event = match status {
                HelperStatus::Done => {
                    UiEvent::SubagentFinished { outcome: SubagentOutcome::Success }
                }
                HelperStatus::Stopped => {
                    UiEvent::SubagentError { message: "The helper was stopped.", code: "stopped" }
                }
                _ => UiEvent::SubagentError { message: "The helper failed.", code: "failed" },
            };
            transcript.out.emit(speaker.subagent.as_deref(), event);
        }
        true
    }

    /// Closes all that is still open when the run ends. The next run takes the helpers up again.
    pub(super) fn suspend(&mut self, requests: &[&Request], transcript: &mut Transcript) {
        for Source { speaker, .. } in self.open.iter_mut().rev() {
            transcript.withdraw(speaker);
            if let Some(subagent) = &speaker.subagent {
                let own = requests.iter().map(|request| request.id);
                let interrupt_ids = own.filter(|id| id.0.chat == speaker.log).collect();
                let outcome = SubagentOutcome::Suspended { interrupt_ids };
                transcript.out.emit(Some(subagent), UiEvent::SubagentFinished { outcome });
            }
        }
    }

    /// The next update, with the index of its source.
    pub(super) fn poll(&mut self, context: &mut Context) -> Poll<(usize, Result<Update, Error>)> {
        let only = self.ending.last().map(|&(helper, _)| helper);
        for (at, source) in self.open.iter_mut().enumerate().rev() {
            let is_read = !source.reported && only.is_none_or(|only| only == source.speaker.log);
            if is_read && let Poll::Ready(Some(update)) = source.updates.poll_next_unpin(context) {
                return Poll::Ready((at, update));
            }
        }
        Poll::Pending
    }

    pub(super) fn subagent(&self, log: ChatId) -> Option<Text> {
        self.open[self.find(log)?].speaker.subagent.clone()
    }

    fn find(&self, log: ChatId) -> Option<usize> {
        self.open.iter().position(|source| source.speaker.log == log)
    }
}

/// Every running helper below `chat`, as its caller's view and its own, callers first.
pub(super) async fn running_helpers(
    runtime: &Runtime,
    chat: &ChatView,
) -> Result<Vec<(ChatView, ChatView)>, Error> {
    let mut found: Vec<(ChatView, ChatView)> = Vec::new();
    let (mut caller, mut next) = (Some(chat.clone()), 0);
    while let Some(view) = caller {
        for helper in view.helpers.iter().filter(|helper| helper.status == HelperStatus::Running) {
            found.push((view.clone(), runtime.chat(helper.id).view().await?));
        }
        caller = found.get(next).map(|(_, own)| own.clone());
        next += 1;
    }
    Ok(found)
}
