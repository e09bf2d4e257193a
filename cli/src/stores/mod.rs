//! Where chats are kept.
//!
//! A store serves one process, so without `--data` each terminal chat has a store of its own in the
//! data folder's `chats`. The data folder is itself a store too: that of `oda serve`, or of every
//! command that names it with `--data`. A database, named with `--store`, takes the place of both.

mod listing;
mod location;
pub(crate) mod team_flags;

use std::path::Path;

use anyhow::{Result, anyhow};
use oda::{Builder, ChatId, ChatSummary, Digest, ErrorKind, Store};

use self::listing::{find_map, is_attended};
use self::location::Database;
pub(crate) use self::location::Location;
use crate::options::Options;
use crate::system::folders::names;

const OWN_STORES: &str = "chats";

/// What a command does with a database. One that only reads leaves its format as it is.
#[derive(Clone, Copy)]
pub(crate) enum Intent {
    Read,
    Write,
}

/// A data folder, with all the stores in it.
pub(crate) struct Stores {
    /// The folder itself as a store, or the database that takes its place.
    pub(crate) whole: Location,
    /// Whether `--data` or `--store` named it.
    named: bool,
}

/// How the names of a workspace's stores end.
fn ending(workspace: &str) -> String {
    format!("-{:.16}", Digest::of(workspace.as_bytes()).to_string())
}

impl Stores {
    pub(crate) async fn of(options: &Options, intent: Intent) -> Result<Self> {
        let Some(url) = options.database()? else { return Self::in_folder(options) };
        let store = match intent {
            Intent::Read => Store::connect_read_only(&url).await?,
            Intent::Write => Store::connect(&url).await?,
        };
        let database = Some(Database { store, url });
        let whole = Location { folder: "the database".into(), own: false, database };
        Ok(Self { whole, named: true })
    }

    /// The data folder, even if a database is named.
    pub(crate) fn in_folder(options: &Options) -> Result<Self> {
        let whole = Location { folder: options.server_data()?, own: false, database: None };
        Ok(Self { whole, named: options.data.is_some() })
    }

    /// Does `work` on the stores, and then disconnects from the database, if there is one.
    pub(crate) async fn with<T>(
        options: &Options,
        intent: Intent,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let stores = Self::of(options, intent).await?;
        let outcome = work(&stores).await;
        if let Some(database) = &stores.whole.database {
            database.store.close().await;
        }
        outcome
    }

    /// Gives a runtime its store, and keeps its tools from the others.
    pub(crate) fn attach(&self, location: &Location, builder: Builder) -> Builder {
        match &self.whole.database {
            Some(database) => builder.store(database.store.clone()),
            None => builder.data(&location.folder).hide(self.root()),
        }
    }

    /// Whether `location` remembers its team's flags, as only a terminal chat in the user's own data
    /// folder does. A named store may be anyone's, and must not choose where the user's key goes or
    /// what programs start.
    pub(crate) fn keeps_team_flags(&self, location: &Location) -> bool {
        location.own && !self.named
    }

    pub(crate) fn root(&self) -> &Path {
        &self.whole.folder
    }

    /// The store that the data folder itself is, unless it has never been used as one.
    fn shared(&self) -> Result<Option<Location>> {
        if self.whole.database.is_some() {
            return Ok(Some(self.whole.clone()));
        }
        let names = names(self.root())?;
        let unused = if names.is_empty() {
            !self.named || self.root().is_dir()
        } else {
            names == [OWN_STORES]
        };
        Ok((!unused).then(|| self.whole.clone()))
    }

    /// The stores of single chats, newest first.
    fn own(&self, workspace: Option<&str>) -> Result<Vec<Location>> {
        if self.whole.database.is_some() {
            return Ok(Vec::new());
        }
        let (parent, ending) =
            (self.root().join(OWN_STORES), workspace.map(ending).unwrap_or_default());
        let mut names = names(&parent)?;
        names.retain(|name| name.ends_with(&ending));
        names.sort_unstable_by(|a, b| b.cmp(a));
        Ok(names.iter().map(|name| Location::own(parent.join(name))).collect())
    }

    /// Every store that holds a chat or may, the shared one first.
    pub(crate) fn all(&self) -> Result<Vec<Location>> {
        let own = self.own(None)?.into_iter().filter(|location| location.chat().is_some());
        Ok(self.shared()?.into_iter().chain(own).collect())
    }

    /// Where a new chat goes.
    pub(crate) fn for_new_chat(&self, workspace: &str) -> Location {
        if self.named {
            return self.whole.clone();
        }
        let name = format!("{}{}", uuid::Uuid::now_v7().simple(), ending(workspace));
        Location::own(self.root().join(OWN_STORES).join(name))
    }

    /// The store of a chat or helper.
    pub(crate) async fn find(&self, chat: ChatId) -> Result<Location> {
        let own = self.own(None)?.into_iter().find(|location| location.label_of(chat).exists());
        let missing = || anyhow!("There is no chat {chat} in {}.", self.root().display());
        if let Some(location) = own.clone().filter(|_| !chat.is_helper()) {
            return Ok(location);
        }
        let location = match own {
            Some(location) => location,
            None => self.shared()?.ok_or_else(missing)?,
        };
        match location.read()?.events(chat, 0, 1).await {
            Ok(events) if events.is_empty() => Err(missing()),
            Err(error) if error.kind() != ErrorKind::Damaged => Err(error.into()),
            _ => Ok(location),
        }
    }

    /// The chat that `--continue` means, passing over unattended ones if a person is `attending`.
    /// The chats of a server count only if `--data` names them. One that cannot be read may be the
    /// one that is meant, so it is an error.
    pub(crate) async fn newest(
        &self,
        workspace: &str,
        attending: bool,
    ) -> Result<Option<(Location, ChatId)>> {
        let mut found = Vec::new();
        for location in self.own(Some(workspace))? {
            let Some(chat) = location.chat() else { continue };
            let suits =
                async { Ok(!attending || is_attended(&location.read()?, chat).await?) }.await;
            if !matches!(suits, Ok(false)) {
                found.push((chat, suits.map(|_| location)));
                break;
            }
        }
        if let Some(shared) = self.shared()?.filter(|_| self.named) {
            let store = shared.read()?;
            let newest = find_map(&store, Some(workspace), async |chat, summary| {
                let suits = match summary {
                    Ok(_) if attending => is_attended(&store, chat).await,
                    other => other.map(|_| true),
                };
                (!matches!(suits, Ok(false))).then(|| (chat, suits.map(|_| shared.clone())))
            });
            found.extend(newest.await?);
        }
        let newest = found.into_iter().max_by_key(|(chat, _)| *chat);
        newest.map(|(chat, location)| Ok((location?, chat))).transpose()
    }

    /// The newest chats of all stores, and why each chat or store that was left out cannot be read.
    pub(crate) async fn chats(
        &self,
        workspace: Option<&str>,
        limit: usize,
    ) -> Result<(Vec<ChatSummary>, Vec<anyhow::Error>)> {
        let own = self.own(workspace)?.into_iter().filter(|location| location.chat().is_some());
        let (mut chats, mut errors) = (Vec::new(), Vec::new());
        for location in self.shared()?.into_iter().chain(own.take(limit)) {
            let enough = chats.len().saturating_add(limit);
            let add = async |_, summary: Result<_>| {
                chats.extend(summary.map_err(|error| errors.push(error)));
                (chats.len() >= enough).then_some(())
            };
            let read = async { find_map(&location.read()?, workspace, add).await }.await;
            errors.extend(read.err());
        }
        chats.sort_by_key(|chat| std::cmp::Reverse(chat.id));
        chats.truncate(limit);
        Ok((chats, errors))
    }
}
