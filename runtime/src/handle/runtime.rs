//! The handle on a whole runtime.

use std::sync::Arc;

use oda_agents::tool::IntoToolOutput;
use oda_chat::{
    Action, CallRef, ChatId, ChatSummary, Decision, IdempotencyKey, Limits, Request, RequestId,
    Text, Usage,
};

use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::dispatch::Running;
use crate::protocol::{Operation, OperationKind, Response};
use crate::services::{Permit, Services};
use crate::{Chat, Error, ErrorKind, Page, Stats, Store};

/// The owner of a chat that the host opens without naming one.
pub(super) const DEFAULT_OWNER: &str = "default";

/// A running Oda. Clones are cheap and work from any thread.
///
/// As [`Builder::start`](crate::Builder::start) gives it, it acts for the host, which may reach every chat.
/// [`Runtime::as_user`] gives one that reaches only a user's own.
#[derive(Clone)]
pub struct Runtime {
    pub(super) running: Arc<Running>,
    pub(super) user: Option<Text>,
    pub(super) key: Option<Text>,
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime").field("user", &self.user).finish_non_exhaustive()
    }
}

impl Runtime {
    pub(crate) fn new(running: Running) -> Self {
        Self { running: Arc::new(running), user: None, key: None }
    }

    /// A handle that acts as `user`. To it, other users' chats and requests do not exist.
    #[must_use]
    pub fn as_user(&self, user: impl Into<Text>) -> Self {
        Self { user: Some(user.into()), ..self.clone() }
    }

    /// A handle for one call under an idempotency key. Repeating that call, even after a restart,
    /// does nothing and gets the first answer.
    #[must_use]
    pub fn once(&self, key: impl Into<Text>) -> Self {
        Self { key: Some(key.into()), ..self.clone() }
    }

    /// The user that this handle acts as, unless it acts for the host.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// A handle on a chat or helper. Whether it exists shows at its first use.
    pub fn chat(&self, id: ChatId) -> Chat {
        Chat { runtime: Self { key: None, ..self.clone() }, id }
    }

    /// Chats, newest first. None is loaded, unless a switch is pending in it.
    pub async fn chats(
        &self,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<ChatSummary>, Error> {
        let mut page = self.store()?.chats(self.user(), cursor, limit).await?;
        for listed in &mut page.items {
            self.confirm(listed).await;
        }
        Ok(page)
    }

    /// Brings a stored summary up to date if it shows a pending switch, which a restart may have dropped.
    pub(super) async fn confirm(&self, stored: &mut ChatSummary) {
        if stored.pending_mode.take().is_some()
            && let Ok(view) = self.chat(stored.id).view().await
        {
            *stored = view.summary;
        }
    }

    /// The inbox: every open request that waits for this user, or for anyone, across chats.
    pub async fn requests(
        &self,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<Request>, Error> {
        self.store()?.requests(self.user(), cursor, limit).await
    }

    /// Answers a request. The first decision wins: the same one again succeeds and does nothing,
    /// and another is a [conflict](ErrorKind::Conflict).
    pub async fn decide(
        &self,
        request: RequestId,
        decision: impl Into<Decision>,
    ) -> Result<(), Error> {
        let action = Action::Decide { request, decision: decision.into(), by: self.user.clone() };
        self.act(request.0.chat, action).await.map(drop)
    }

    /// Gives its result to a call whose tool returned [`ToolOutput::deferred`](crate::ToolOutput::deferred),
    /// or to a call of a tool that a client declared.
    pub async fn finish_call(
        &self,
        call: CallRef,
        result: impl IntoToolOutput,
    ) -> Result<(), Error> {
        let result = match result.into_tool_output() {
            Ok(output) if output.deferred => {
                return Err(ErrorKind::Invalid.because("The result is itself deferred."));
            }
            Ok(output) => Ok((output.text, output.files)),
            Err(error) => Err(error.to_string().into()),
        };
        self.act(call.chat, Action::FinishCall(call.call, result)).await.map(drop)
    }

    /// What this user's chats have used, deleted ones included.
    pub async fn usage(&self) -> Result<Usage, Error> {
        Ok(self.services().store.totals(self.user().unwrap_or(DEFAULT_OWNER)).await?)
    }

    /// The agents that users of a server may open chats with, by name and description, the main
    /// one first.
    #[doc(hidden)]
    pub fn public_agents(&self) -> Vec<(Text, Text)> {
        let members = &self.services().members;
        let agents = members.by_name.values().map(|member| &member.agent);
        let mut public: Vec<_> =
            agents.filter(|agent| agent.public || agent.name == members.main).collect();
        public.sort_by_key(|agent| agent.name != members.main);
        public.iter().map(|agent| (agent.name.clone(), agent.description.clone())).collect()
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        self.services().limits()
    }

    /// Why writes are refused now, if they are.
    pub fn health(&self) -> Result<(), Error> {
        self.store()?;
        Ok(self.services().store.health()?)
    }

    /// Counters for the whole runtime.
    pub async fn stats(&self) -> Stats {
        let services = self.services();
        let waiting_chats = services.store.waiting().await.unwrap_or_default();
        let mut stats = services.stats.lock().clone();
        stats.waiting_chats = waiting_chats;
        stats.running_chats = services.admission.running() as u64;
        stats.subscribers = services.feeds.count();
        stats
    }

    /// Refuses further calls, lets running tools finish, and closes the store. Model requests are
    /// dropped, and made again at the next start. Dropping every handle does the same unawaited.
    pub async fn shutdown(&self) {
        self.running.stop.cancel();
        self.running.stopped.cancelled().await;
    }

    pub(super) fn services(&self) -> &Services {
        &self.running.dispatcher.router.services
    }

    pub(super) fn store(&self) -> Result<&Store, Error> {
        if self.services().is_draining() {
            Err(Error::shutting_down())
        } else {
            Ok(&self.running.store)
        }
    }

    pub(super) fn idempotency_key(&self, action: &Action) -> Option<IdempotencyKey> {
        Some(IdempotencyKey::new(self.user().unwrap_or_default(), self.key.as_deref()?, action))
    }

    pub(super) async fn act(&self, chat: ChatId, action: Action) -> Result<Option<Text>, Error> {
        let (key, _permit) = (self.idempotency_key(&action), self.admit(action.bytes())?);
        if matches!(action, Action::Send(_) | Action::AddContext(_) | Action::DeclareTools(_)) {
            self.counted(self.services().check_quota(self.user.as_ref()).await)?;
        }
        match self.counted(self.send(chat, OperationKind::Act(action, key)).await)? {
            Response::Done(reply) => Ok(reply),
            _ => unreachable!("an action is answered as done"),
        }
    }

    pub(super) fn send(
        &self,
        chat: ChatId,
        kind: OperationKind,
    ) -> impl Future<Output = Result<Response, Error>> {
        self.running.dispatcher.send(Operation { chat, user: self.user.clone(), kind })
    }

    /// Does `work` as a task, so that it waits for no caller while it holds what others need.
    pub(super) async fn in_task<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Self) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let here = Handle::try_current().unwrap_or_else(|_| self.services().io.clone());
        match AbortOnDropHandle::new(here.spawn(work(self.clone()))).await {
            Ok(done) => done,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => Err(Error::shutting_down()),
        }
    }

    /// Admits a write of `bytes`, which count against the limits until the permit is dropped.
    pub(super) fn admit(&self, bytes: usize) -> Result<Permit<'_>, Error> {
        let services = self.services();
        self.counted(
            self.health().and_then(|()| services.admission.admit(bytes, services.limits())),
        )
    }

    /// Counts a write that was refused.
    pub(super) fn counted<T>(&self, write: Result<T, Error>) -> Result<T, Error> {
        write.inspect_err(|error| {
            *self.services().stats.lock().refusals.entry(error.kind()).or_default() += 1
        })
    }
}
