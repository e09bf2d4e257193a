//! What a job knows of the chat that it works for, and how it reports back.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use oda_agents::ChatInfo;
use oda_agents::internal::{Setup, chat_info};
use oda_chat::{ChatId, Input, Job, Opening, ToolSpec};
use oda_persistence::NodeId;
use parking_lot::Mutex;

use crate::services::{Member, Services};

/// What the jobs of one chat or helper have in common.
pub struct Scope {
    pub(super) services: Arc<Services>,
    pub(super) chat: Arc<ChatInfo>,
    /// None if its agent has left the team.
    member: Option<Arc<Member>>,
    /// The lease under which its tree was claimed.
    pub(super) lease: Option<NodeId>,
    /// The chat's own instructions and tools, and the declared tools that they were made with.
    own_setup: Mutex<Option<(Vec<ToolSpec>, Arc<Setup>)>>,
}

impl Scope {
    pub(crate) fn new(
        services: Arc<Services>,
        chat: ChatId,
        opening: &Opening,
        lease: Option<NodeId>,
    ) -> Self {
        let member = services.members.by_name.get(&opening.agent).cloned();
        let chat = Arc::new(chat_info(chat, opening));
        Self { services, chat, member, lease, own_setup: Mutex::default() }
    }

    pub(super) fn member(&self) -> &Member {
        self.member.as_ref().expect("the rules start jobs only for an agent of the team")
    }

    /// The chat's instructions and tools, if they differ from those that its agent's chats share.
    /// This may run the host's code.
    pub(super) fn own_setup(&self, declared: &[ToolSpec]) -> Option<Arc<Setup>> {
        if declared.is_empty() && self.member().has_fixed_setup() {
            return None;
        }
        let mut cached = self.own_setup.lock();
        cached.take_if(|(made_with, _)| made_with != declared);
        let make = || (declared.to_vec(), Arc::new(self.member().setup_for(&self.chat, declared)));
        Some(cached.get_or_insert_with(make).1.clone())
    }
}

/// What a job tells the actor that owns it.
pub(crate) struct JobReport {
    pub(crate) chat: ChatId,
    pub(crate) job: Job,
    pub(crate) input: Input,
}

/// Posts a report to an actor's mailbox.
pub(crate) type ReportSink = Arc<dyn Fn(JobReport) + Send + Sync>;

/// One job's way back to its actor.
pub struct Reporter {
    /// The chat or helper whose job it is.
    pub chat: ChatId,
    pub(crate) job: Job,
    pub(crate) sink: ReportSink,
}

impl Reporter {
    /// Gives the rules their next input.
    pub fn send(&self, input: Input) {
        (self.sink)(JobReport { chat: self.chat, job: self.job, input });
    }
}

/// Runs code that is not ours. A panic becomes an error, whose text is left out as it could hold
/// anything; the panic hook has reported it.
pub(crate) fn guarded<T>(future: impl Future<Output = T>) -> impl Future<Output = Result<T, ()>> {
    // An `async fn` would hold `future` twice.
    AssertUnwindSafe(future).catch_unwind().map(|outcome| outcome.map_err(drop))
}
