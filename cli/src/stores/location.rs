//! One store: a folder, or the database.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use oda::model::DemoModel;
use oda::{Agent, ChatId, ErrorKind, Runtime, Store};

use crate::stores::team_flags::TeamFlags;
use crate::system::folders::names;

const LABEL: &str = "chat-";
const TEAM_FLAGS: &str = "flags.json";

/// A store in PostgreSQL, of which this process is a node.
#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) store: Store,
    pub(super) url: String,
}

/// One store.
#[derive(Clone)]
pub(crate) struct Location {
    pub(crate) folder: PathBuf,
    /// Whether it holds one chat and no other.
    pub(crate) own: bool,
    /// With one, the folder is not used.
    pub(crate) database: Option<Database>,
}

/// Makes or empties a file that only this user can read.
fn create_private(path: &Path) -> io::Result<File> {
    File::options().mode(0o600).write(true).create(true).truncate(true).open(path)
}

impl Location {
    pub(crate) fn own(folder: PathBuf) -> Self {
        Self { folder, own: true, database: None }
    }

    /// A file whose name says which chat a store of its own holds, so that none is opened to find it.
    pub(super) fn label_of(&self, chat: ChatId) -> PathBuf {
        self.folder.join(format!("{LABEL}{}", chat.root()))
    }

    /// The chat of a store of its own, once that chat has been opened.
    pub(crate) fn chat(&self) -> Option<ChatId> {
        let names = names(&self.folder).ok().filter(|_| self.own)?;
        names.iter().find_map(|name| name.strip_prefix(LABEL)?.parse().ok())
    }

    /// Makes a new chat one that can be found again.
    pub(crate) fn label(&self, chat: ChatId) -> Result<()> {
        if self.own {
            create_private(&self.label_of(chat))?;
            File::open(&self.folder)?.sync_all()?;
        }
        Ok(())
    }

    /// The flags that gave its chat a team last time. A backup leaves them out.
    pub(crate) fn team_flags(&self) -> Option<TeamFlags> {
        serde_json::from_slice(&fs::read(self.folder.join(TEAM_FLAGS)).ok()?).ok()
    }

    pub(crate) fn keep_team_flags(&self, flags: &TeamFlags) -> Result<()> {
        if self.team_flags().as_ref() != Some(flags) {
            let json = serde_json::to_vec(flags)?;
            create_private(&self.folder.join(TEAM_FLAGS))?.write_all(&json)?;
        }
        Ok(())
    }

    /// Says which chat an error of a store of its own is about.
    pub(crate) fn explain(&self, error: oda::Error) -> anyhow::Error {
        match self.chat() {
            Some(chat) if error.kind() == ErrorKind::Locked => {
                anyhow!("Chat {chat} is in use by another process; leave it there first.")
            }
            Some(chat) => anyhow!("Chat {chat}: {error}"),
            None => error.into(),
        }
    }

    /// The store as it is now, whether or not another process writes it.
    pub(crate) fn read(&self) -> Result<Store> {
        match &self.database {
            Some(database) => Ok(database.store.clone()),
            None => Store::open_read_only(&self.folder).map_err(|error| self.explain(error)),
        }
    }

    /// Removes a chat without loading it, so that none of its unfinished work runs.
    pub(crate) async fn delete(&self, chat: ChatId) -> Result<()> {
        if let Some(database) = &self.database {
            return match database.store.delete(chat).await {
                Err(error) if error.kind() == ErrorKind::Locked => {
                    delete_through_holder(&database.url, chat).await
                }
                deleted => Ok(deleted?),
            };
        }
        match Store::open(&self.folder) {
            Err(error) if !self.own || error.kind() != ErrorKind::Damaged => {
                Err(self.explain(error))
            }
            Ok(store) if !self.own => {
                let deleted = store.delete(chat).await;
                store.close().await;
                Ok(deleted?)
            }
            held => {
                // With its label gone, no other process finds the store once it is unlocked.
                fs::remove_file(self.label_of(chat))?;
                drop(held);
                self.remove()
            }
        }
    }

    /// Removes a store of its own, which nothing has open.
    pub(crate) fn remove(&self) -> Result<()> {
        if !self.own {
            return Ok(());
        }
        fs::remove_dir_all(&self.folder)
            .with_context(|| format!("{} cannot be removed", self.folder.display()))
    }
}

/// Only a runtime can reach the node that holds a chat. This one has no tools and resumes nothing.
async fn delete_through_holder(url: &str, chat: ChatId) -> Result<()> {
    let team = Runtime::builder().agent(Agent::new("deleter", DemoModel));
    let oda = team.postgres(url).resume_on_demand().threads(1).start().await?;
    let deleted = oda.chat(chat).delete().await;
    oda.shutdown().await;
    Ok(deleted?)
}
