//! Making chats: new ones and forks, once for each key.

use std::path::{Path, PathBuf};

use oda_chat::{
    Access, Action, ChatId, ChatView, Digest, Draft, IdempotencyKey, Opening, Output, State, Text,
    ToolSpec, Tree,
};
use serde::Serialize;

use super::runtime::DEFAULT_OWNER;
use crate::protocol::{Operation, OperationKind};
use crate::storage::Ledger;
use crate::storage::encoding::root_id;
use crate::storage::recovery::Fork;
use crate::{Chat, Error, ErrorKind, Runtime};

const NAME_BYTES: usize = 1_024;

/// How to open a chat. It always opens in the default mode.
#[derive(Debug, Clone, Default, Serialize)]
#[must_use]
pub struct NewChat {
    agent: Option<Text>,
    access: Option<Access>,
    unattended: bool,
    key: Option<Text>,
    #[serde(skip)]
    metadata: serde_json::Value,
    #[serde(skip)]
    decider: Option<Text>,
    #[serde(skip)]
    workspace: Option<PathBuf>,
}

impl NewChat {
    /// A chat with the main agent, at that agent's access ceiling.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens it with another agent.
    pub fn agent(mut self, name: impl Into<Text>) -> Self {
        self.agent = Some(name.into());
        self
    }

    /// Gives it less access than its agent's ceiling. More is refused.
    pub fn access(mut self, access: Access) -> Self {
        self.access = Some(access);
        self
    }

    /// Says that nobody is there to answer, so that reviews, approvals and questions fail at once.
    pub fn unattended(mut self) -> Self {
        self.unattended = true;
        self
    }

    /// Names it among its owner's chats, as by a ticket number. If the owner has a chat with this
    /// key already, opening gives that one, unchanged.
    pub fn key(mut self, key: impl Into<Text>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Stores a value with it, which its tools, hooks and helpers are given.
    pub fn metadata(mut self, metadata: serde_json::Value) -> Self {
        self.metadata = metadata;
        self
    }

    /// Sends all its requests to this user in place of its owner.
    pub fn decider(mut self, user: impl Into<Text>) -> Self {
        self.decider = Some(user.into());
        self
    }

    /// Confines its workspace tools to this folder, for good.
    pub fn workspace(mut self, folder: impl AsRef<Path>) -> Self {
        self.workspace = Some(folder.as_ref().to_owned());
        self
    }
}

/// The chat that a call made or found.
pub(super) struct Made {
    pub(super) id: ChatId,
    /// The call's idempotency key, if the chat was there before it.
    repeated: Option<IdempotencyKey>,
}

/// What a new chat starts from.
enum Source {
    New(Opening, Option<Access>),
    Fork(Box<Fork>),
}

/// The folder as a chat records it.
pub(crate) fn workspace_text(folder: &Path) -> Result<Text, String> {
    let cannot = |cause: &dyn std::fmt::Display| {
        format!("The workspace {} cannot be used: {cause}.", folder.display())
    };
    let canonical = folder.canonicalize().map_err(|error| cannot(&error))?;
    if !canonical.is_dir() {
        return Err(cannot(&"it is not a folder"));
    }
    canonical.to_str().map(Text::from).ok_or_else(|| cannot(&"its path is not UTF-8"))
}

/// A key as the store has it: short, and never mistaken for one of another kind.
fn stored_key(kind: &str, key: &str) -> Text {
    format!("{kind}:{}", Digest::of(key.as_bytes())).into()
}

impl Runtime {
    /// Opens a chat with the main agent.
    pub async fn open_chat(&self) -> Result<Chat, Error> {
        self.open(NewChat::new()).await
    }

    /// Opens a chat. It belongs to this handle's user, or for the host to the user `default`.
    pub async fn open(&self, new: NewChat) -> Result<Chat, Error> {
        Ok(self.chat(self.make(new).await?.id))
    }

    /// [Opens](Runtime::open) a chat and gives its view. A repeat under an idempotency key gets the
    /// view that the first call got.
    #[doc(hidden)]
    pub async fn open_and_view(&self, new: NewChat) -> Result<ChatView, Error> {
        self.first_view(self.make(new).await?).await
    }

    /// Fails as a chat opened like this would, if it were given `tools` and then `message`. Nothing
    /// is stored and nothing runs, so input that is refused need leave no chat behind.
    #[doc(hidden)]
    pub fn rehearse(
        &self,
        new: &NewChat,
        tools: Vec<ToolSpec>,
        message: Option<Draft>,
    ) -> Result<(), Error> {
        let (id, env, out) =
            (self.services().clock.new_chat_id(), self.services().env(), &mut Output::default());
        let mut tree = Tree::open(id, self.opening(new.clone())?, new.access, env, out)?;
        for action in [Action::DeclareTools(tools)].into_iter().chain(message.map(Action::Send)) {
            tree.act(id, action, None, env, out)?;
        }
        Ok(())
    }

    async fn make(&self, new: NewChat) -> Result<Made, Error> {
        let asked = self.key.as_ref().map(|_| serde_json::json!(new).to_string().into());
        let (key, access) = (new.key.clone(), new.access);
        let opening = self.opening(new)?;
        let owner = opening.owner.clone();
        self.create(&owner, key.as_deref(), asked, async |_| Ok(Source::New(opening, access))).await
    }

    fn opening(&self, new: NewChat) -> Result<Opening, Error> {
        let services = self.services();
        let owner = self.user.clone().unwrap_or_else(|| DEFAULT_OWNER.into());
        if [Some(&owner), new.decider.as_ref()]
            .into_iter()
            .flatten()
            .any(|user| user.len() > NAME_BYTES)
        {
            return Err(ErrorKind::Invalid
                .because(format!("A user's name takes at most {NAME_BYTES} bytes.")));
        }
        let workspace = new.workspace.as_deref().map(workspace_text).transpose();
        let workspace = workspace.map_err(|reason| ErrorKind::Invalid.because(reason))?;
        let mut opening =
            Opening::new(new.agent.unwrap_or_else(|| services.members.main.clone()), owner);
        (opening.unattended, opening.decider) = (new.unattended, new.decider);
        opening.workspace = workspace.or_else(|| services.workspace.clone());
        opening.metadata = new.metadata;
        Ok(opening)
    }

    /// The chat that this user, or for the host the user `default`, opened under `key`.
    pub async fn find(&self, key: &str) -> Result<Option<Chat>, Error> {
        self.store()?;
        let found = self
            .services()
            .store
            .find(self.user().unwrap_or(DEFAULT_OWNER), &stored_key("host", key))
            .await?;
        Ok(found.map(|tree| self.chat(root_id(tree))))
    }

    /// A fork holds its whole log until it is stored, so only a few are made at once.
    pub(super) async fn fork(&self, from: ChatId, seq: Option<u64>) -> Result<Made, Error> {
        self.in_task(|runtime| async move {
            runtime.services().forks.run(runtime.user.as_ref(), runtime.fork_now(from, seq)).await
        })
        .await
    }

    async fn fork_now(&self, from: ChatId, seq: Option<u64>) -> Result<Made, Error> {
        let source = self.store()?.authorized_tree(from, self.user()).await;
        let owner = match &source {
            Ok(_) if from.is_helper() => {
                return Err(ErrorKind::Invalid.because("A helper cannot be forked; fork its chat."));
            }
            Ok(source) => source.owner.clone(),
            // The key may name a copy that has outlived its source.
            Err(_) => self.user().unwrap_or(DEFAULT_OWNER).into(),
        };
        let asked = self.key.as_ref().map(|_| format!("fork {from} at {seq:?}").into());
        let copy = async |id| {
            source?;
            self.services().check_quota_afresh(self.user.as_ref()).await?;
            Ok(Source::Fork(Box::new(Fork::read(&*self.services().store, from, seq, id).await?)))
        };
        self.create(&owner, None, asked, copy).await
    }

    /// The chat as it stood when the call was first answered.
    pub(super) async fn first_view(&self, Made { id, repeated }: Made) -> Result<ChatView, Error> {
        const PAGE: usize = 256;
        let Some(key) = repeated else { return self.chat(id).view().await };
        let mut state = State::new(id);
        loop {
            let page = self.store()?.events(id, state.seq(), PAGE).await?;
            if page.is_empty() {
                return Err(Error::no_such_chat());
            }
            for record in &page {
                state.apply(record);
                if key.is_recorded_by(&record.event) {
                    return Ok(Tree::restore(vec![state]).view(self.services().env().roster));
                }
            }
        }
    }

    /// A new tree with its first event staged, under its name among its owner's chats.
    fn new_ledger(
        &self,
        id: ChatId,
        source: Source,
        key: Option<Text>,
    ) -> Result<Box<Ledger>, Error> {
        let (env, first) = (self.services().env(), &mut Output::default());
        let (tree, copied) = match source {
            Source::New(opening, access) => (Tree::open(id, opening, access, env, first)?, None),
            Source::Fork(fork) => {
                (Tree::fork(fork.state, fork.from, env, first), Some((fork.records, fork.blobs)))
            }
        };
        Ok(Box::new(Ledger::create(tree, first, key, copied)))
    }

    /// Creates a chat, unless the host's key or the idempotency key names one already. `asked`
    /// describes the call, if it has an idempotency key.
    async fn create(
        &self,
        owner: &str,
        host_key: Option<&str>,
        asked: Option<Text>,
        source: impl AsyncFnOnce(ChatId) -> Result<Source, Error>,
    ) -> Result<Made, Error> {
        let once = self.key.as_deref().map(|key| stored_key("once", key));
        let key = host_key.map(|key| stored_key("host", key)).or(once);
        let asked = asked.map(Action::Reserve);
        let existing = async || match &key {
            Some(key) => Ok::<_, Error>(self.services().store.find(owner, key).await?.map(root_id)),
            None => Ok(None),
        };
        let found = match existing().await? {
            Some(found) => found,
            None => {
                let id = self.services().clock.new_chat_id();
                let _permit = self.admit(0)?;
                self.counted(self.services().check_quota(self.user.as_ref()).await)?;
                let source = self.counted(source(id).await)?;
                let _copy = match &source {
                    Source::Fork(fork) => Some(self.admit(fork.records.as_bytes().len())?),
                    Source::New(..) => None,
                };
                let ledger = self.new_ledger(id, source, key.clone());
                // The idempotency key is recorded in the commit that creates the chat.
                let kind = asked.clone().map_or(OperationKind::Load, |action| {
                    let key = self.idempotency_key(&action);
                    OperationKind::Act(action, key)
                });
                let (router, ledger) = (&self.running.dispatcher.router, self.counted(ledger)?);
                match self.counted(router.create(ledger, Operation::by_host(id, kind)).await) {
                    Ok(_) => return Ok(Made { id, repeated: None }),
                    Err(error) if error.kind() == ErrorKind::Conflict => {
                        existing().await?.ok_or(error)?
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        let repeated = asked.as_ref().and_then(|action| self.idempotency_key(action));
        if let Some(action) = asked {
            self.act(found, action).await?;
        }
        Ok(Made { id: found, repeated })
    }
}
