//! Making chats: new ones and forks, once for each key.

use std::path::{Path, PathBuf};

use oda_chat::{Access, Action, ChatId, Digest, Opening, Text};
use serde::Serialize;

use super::runtime::DEFAULT_OWNER;
use crate::actors::{Create, Seed};
use crate::lifecycle::workspace_text;
use crate::recovery::Fork;
use crate::stored::{encode, root_id};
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

/// Ids rise with time, which keeps the store's writes close together and its listings in order.
fn mint() -> ChatId {
    ChatId::from_parts(uuid::Uuid::now_v7().as_u128(), 0)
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
        let shared = self.shared();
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
        let asked = self.key.as_ref().map(|_| String::from_utf8_lossy(&encode(&new)).into());
        let opening = Opening {
            agent: new.agent.unwrap_or_else(|| shared.members.main.clone()),
            owner: owner.clone(),
            unattended: new.unattended,
            decider: new.decider,
            workspace: workspace.or_else(|| shared.workspace.clone()),
            metadata: new.metadata,
            ..Opening::default()
        };
        self.create(&owner, new.key.as_deref(), asked, async |_| Ok(Seed::New(opening, new.access)))
            .await
    }

    /// The chat that this user, or for the host the user `default`, opened under `key`.
    pub async fn find(&self, key: &str) -> Result<Option<Chat>, Error> {
        self.archive()?;
        let found = self
            .shared()
            .store
            .find(self.user().unwrap_or(DEFAULT_OWNER), &stored_key("host", key))
            .await?;
        Ok(found.map(|tree| self.chat(root_id(tree))))
    }

    pub(super) async fn fork(&self, from: ChatId, seq: Option<u64>) -> Result<Chat, Error> {
        let owner = self.archive()?.reach(from, self.user()).await?.owner;
        if from.is_helper() {
            return Err(ErrorKind::Invalid.because("A helper cannot be forked; fork its chat."));
        }
        let asked = self.key.as_ref().map(|_| format!("fork {from} at {seq:?}").into());
        let copy = async |id| {
            Ok(Seed::Fork(Box::new(Fork::read(&*self.shared().store, from, seq, id).await?)))
        };
        self.create(&owner, None, asked, copy).await
    }

    /// Creates a chat, unless the host's key or the idempotency key names one already. `asked`
    /// describes the call, if it has an idempotency key.
    async fn create(
        &self,
        owner: &str,
        host_key: Option<&str>,
        asked: Option<Text>,
        seed: impl AsyncFnOnce(ChatId) -> Result<Seed, Error>,
    ) -> Result<Chat, Error> {
        let once = self.key.as_deref().map(|key| stored_key("once", key));
        let key = host_key.map(|key| stored_key("host", key)).or(once);
        let asked = asked.map(Action::Create);
        let existing = async || match &key {
            Some(key) => Ok::<_, Error>(self.shared().store.find(owner, key).await?.map(root_id)),
            None => Ok(None),
        };
        let found = match existing().await? {
            Some(found) => found,
            None => {
                let id = mint();
                let origin = asked
                    .clone()
                    .and_then(|action| self.idempotency_key(&action).map(|key| (action, key)));
                let create = async {
                    self.running
                        .router
                        .create(Create { id, key: key.clone(), seed: seed(id).await?, origin })
                        .await
                };
                match self.write(0, create).await {
                    Ok(_) => return Ok(self.chat(id)),
                    Err(error) if error.kind() == ErrorKind::Conflict => {
                        existing().await?.ok_or(error)?
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        if let Some(action) = asked {
            self.act(found, action).await?;
        }
        Ok(self.chat(found))
    }
}
