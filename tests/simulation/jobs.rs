//! Stands in for the threads that run jobs. Each job begins and ends when the world says.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use async_task::{Runnable, Task};
use fastrand::Rng;
use oda::testing::{JobRunner, Reporter, Scope, fold, message_text, tree_id};
use oda_chat::*;
use oda_persistence::{Backend, RedbStore};
use parking_lot::Mutex;

use crate::outside::{Outside, PanicSite};
use crate::seen::Seen;
use crate::{agents, now};

struct Begun {
    work: Work,
    reporter: Reporter,
    /// Dangles once the job's actor has dropped it.
    wanted: Weak<()>,
}

pub(crate) struct Jobs {
    outside: Outside,
    queued: Mutex<VecDeque<Runnable>>,
    begun: Arc<Mutex<Vec<Begun>>>,
}

impl JobRunner for Jobs {
    fn prepare(
        &self,
        _: Arc<Scope>,
        work: Work,
        _: &tracing::Span,
        reporter: Reporter,
    ) -> (Runnable, Task<()>) {
        let (chat, outside, begun) = (reporter.chat, self.outside.clone(), self.begun.clone());
        outside.panic_if_due(PanicSite::JobStart(chat));
        let seen = match &work {
            Work::Tool(work, _) => Some(Seen::ToolRan(CallRef { chat, call: work.call().id })),
            &Work::Model(ModelWork { purpose: Purpose::Reply, seq, ref history, .. }) => {
                let at_ms = outside.facts().event_times.get(&(chat, seq)).copied();
                Some(Seen::ModelAsked { chat, seq, at_ms, history: history.clone() })
            }
            Work::Notify(seq, _) => Some(Seen::HostTold(chat, *seq)),
            Work::Model(_) | Work::Precheck(_) | Work::Load(..) | Work::ReadMessage(..) => None,
        };
        let job = async move {
            let wanted = Arc::new(());
            outside.facts().seen.extend(seen);
            begun.lock().push(Begun { work, reporter, wanted: Arc::downgrade(&wanted) });
            std::future::pending().await
        };
        // A job never wakes, so it is scheduled again only to be dropped.
        async_task::spawn(job, drop)
    }

    fn start(&self, runnables: &mut Vec<Runnable>) {
        self.queued.lock().extend(runnables.drain(..));
    }
}

impl Jobs {
    pub(crate) fn new(outside: Outside) -> Arc<Self> {
        Arc::new(Self { outside, queued: Mutex::default(), begun: Arc::default() })
    }

    pub(crate) fn is_quiet(&self) -> bool {
        !self.has_queue() && self.begun.lock().is_empty()
    }

    pub(crate) fn has_queue(&self) -> bool {
        !self.queued.lock().is_empty()
    }

    /// Begins the oldest job, unless it was dropped in the queue.
    pub(crate) fn begin(&self, store: &RedbStore) {
        let Some(runnable) = self.queued.lock().pop_front() else { return };
        let before = self.begun.lock().len();
        runnable.run();
        if let Some(Begun { work: Work::Model(work), reporter, .. }) = self.begun.lock().get(before)
        {
            for file in work.history.iter().flat_map(Entry::attachments) {
                let content = now(store.blob(tree_id(reporter.chat), file.digest.0));
                assert_ne!(content, Ok(None), "a model request comes before its files");
            }
        }
    }

    /// Ends any one job. Now and then, one that has been dropped still brings its result.
    pub(crate) fn end(&self, store: &RedbStore, calm: bool, random: &mut Rng) {
        let mut begun = self.begun.lock();
        begun.retain(|job| job.wanted.strong_count() > 0 || random.u8(..4) == 0);
        let Some(index) = random.choice(0..begun.len()) else { return };
        let Begun { work, reporter, .. } = &begun[index];
        let input = match work {
            Work::Model(work) => agents::model(work, calm, random),
            Work::Precheck(work) => {
                Input::Prechecked(work.call().id, Box::new(agents::precheck(work.access, random)))
            }
            Work::Tool(work, _) => {
                let call = work.call().id;
                Input::CallEnded(call, agents::tool(CallRef { chat: reporter.chat, call }, random))
            }
            Work::Load(call, helper) => {
                let folded = now(fold(store, *helper)).map(|(state, _)| Box::new(state));
                Input::Loaded(*call, folded.map_err(|error| error.to_string().into()))
            }
            Work::ReadMessage(attempt, seq) => {
                let text = now(message_text(store, reporter.chat, *seq));
                Input::MessageRead(*attempt, text.map_err(|error| error.to_string().into()))
            }
            Work::Notify(..) => Input::Notified,
        };
        let has_ended = input.ends_job();
        reporter.send(input);
        if has_ended {
            begun.swap_remove(index);
        }
    }
}
