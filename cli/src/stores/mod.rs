//! Where chats are kept.
//!
//! A store serves one process, so without `--data` each terminal chat has a store of its own in the
//! data folder's `chats`. The data folder is itself a store too: that of `oda serve`, or of every
//! command that names it with `--data`. A database, named with `--store`, takes the place of both.

mod listing;
mod place;

use std::fs::{self, DirBuilder};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use oda::{Builder, ChatId, ChatSummary, Digest, ErrorKind, Store};

use self::place::Database;
pub(crate) use self::place::Place;
use crate::options::Options;

const OWN_STORES: &str = "chats";

/// A data folder, with all the stores in it.
pub(crate) struct Stores {
    root: PathBuf,
    named: bool,
    /// With one, the folder is not used.
    pub(crate) database: Option<Database>,
}

/// Makes a folder that only this user can enter.
pub(crate) fn make_private(folder: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
        .recursive(true)
        .create(folder)
        .with_context(|| format!("{} cannot be made", folder.display()))
}

/// The names in a folder, without hidden ones. A folder that is not there has none.
pub(crate) fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("{} cannot be read", folder.display()))?,
    };
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}

/// How the names of a workspace's stores end.
fn ending(workspace: &str) -> String {
    format!("-{:.16}", Digest::of(workspace.as_bytes()).to_string())
}

impl Stores {
    pub(crate) async fn of(options: &Options) -> Result<Self> {
        let Some(url) = options.database()? else { return Self::in_folder(options) };
        let database = Some(Database { store: Store::connect(&url).await?, url });
        Ok(Self { root: "the database".into(), named: true, database })
    }

    /// The data folder, even if a database is named.
    pub(crate) fn in_folder(options: &Options) -> Result<Self> {
        Ok(Self { root: options.server_data()?, named: options.data.is_some(), database: None })
    }

    /// Does `work` on the stores, and then leaves the database's nodes, if it joined them.
    pub(crate) async fn with<T>(
        options: &Options,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let stores = Self::of(options).await?;
        let outcome = work(&stores).await;
        stores.close().await;
        outcome
    }

    pub(crate) async fn close(&self) {
        if let Some(database) = &self.database {
            database.store.close().await;
        }
    }

    /// Gives a runtime its store, and keeps its tools from the others.
    pub(crate) fn attach(&self, place: &Place, builder: Builder) -> Builder {
        match &self.database {
            Some(database) => builder.store(database.store.clone()),
            None => builder.data(&place.folder).hide(&self.root),
        }
    }

    fn whole(&self) -> Place {
        Place { folder: self.root.clone(), own: false, database: self.database.clone() }
    }

    /// Only a terminal chat in the user's own data folder does. A store that was named may be
    /// anyone's, and must not choose where the user's key goes or what programs start.
    pub(crate) fn keeps_team_flags(&self, place: &Place) -> bool {
        place.own && !self.named
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The store that the data folder itself is, unless it has never been used as one.
    fn shared(&self) -> Result<Option<Place>> {
        if self.database.is_some() {
            return Ok(Some(self.whole()));
        }
        let names = names(&self.root)?;
        let unused = if names.is_empty() {
            !self.named || self.root.is_dir()
        } else {
            names == [OWN_STORES]
        };
        Ok((!unused).then(|| self.whole()))
    }

    /// The stores of single chats, newest first.
    fn own(&self, workspace: Option<&str>) -> Result<Vec<Place>> {
        if self.database.is_some() {
            return Ok(Vec::new());
        }
        let (parent, ending) =
            (self.root.join(OWN_STORES), workspace.map(ending).unwrap_or_default());
        let mut names = names(&parent)?;
        names.retain(|name| name.ends_with(&ending));
        names.sort_unstable_by(|a, b| b.cmp(a));
        Ok(names.iter().map(|name| Place::own(parent.join(name))).collect())
    }

    /// Every store that holds a chat or may, the shared one first.
    pub(crate) fn all(&self) -> Result<Vec<Place>> {
        let own = self.own(None)?.into_iter().filter(|place| place.chat().is_some());
        Ok(self.shared()?.into_iter().chain(own).collect())
    }

    /// Where a new chat goes.
    pub(crate) fn for_new_chat(&self, workspace: &str) -> Place {
        if self.named {
            return self.whole();
        }
        let name = format!("{}{}", uuid::Uuid::now_v7().simple(), ending(workspace));
        Place::own(self.root.join(OWN_STORES).join(name))
    }

    /// The store of a chat or helper.
    pub(crate) async fn find(&self, chat: ChatId) -> Result<Place> {
        let own = self.own(None)?.into_iter().find(|place| place.label_of(chat).exists());
        let missing = || anyhow!("There is no chat {chat} in {}.", self.root.display());
        if let Some(place) = own.clone().filter(|_| !chat.is_helper()) {
            return Ok(place);
        }
        let place = match own {
            Some(place) => place,
            None => self.shared()?.ok_or_else(missing)?,
        };
        match place.read()?.events(chat, 0, 1).await {
            Ok(events) if events.is_empty() => Err(missing()),
            Err(error) if error.kind() != ErrorKind::Damaged => Err(error.into()),
            _ => Ok(place),
        }
    }

    /// The chat that `--continue` means, passing over unattended ones if a person is `attending`.
    /// The chats of a server count only if `--data` names them. One that cannot be read may be the
    /// one that is meant, so it is an error.
    pub(crate) async fn newest(
        &self,
        workspace: &str,
        attending: bool,
    ) -> Result<Option<(Place, ChatId)>> {
        let suits = async |place: &Place, chat| {
            anyhow::Ok(!attending || place.listing(None)?.is_attended(chat).await?)
        };
        let mut found = Vec::new();
        for place in self.own(Some(workspace))? {
            let Some(chat) = place.chat() else { continue };
            let suits = suits(&place, chat).await;
            if !matches!(suits, Ok(false)) {
                found.push((chat, suits.map(|_| place)));
                break;
            }
        }
        if let Some(shared) = self.shared()?.filter(|_| self.named) {
            let mut listing = shared.listing(Some(workspace))?;
            while let Some((chat, summary)) = listing.next().await? {
                let suits = match summary {
                    Ok(_) if attending => listing.is_attended(chat).await,
                    other => other.map(|_| true),
                };
                if !matches!(suits, Ok(false)) {
                    found.push((chat, suits.map(|_| shared)));
                    break;
                }
            }
        }
        let newest = found.into_iter().max_by_key(|(chat, _)| *chat);
        newest.map(|(chat, place)| Ok((place?, chat))).transpose()
    }

    /// The newest chats of all stores, and why each chat or store that was left out cannot be read.
    pub(crate) async fn chats(
        &self,
        workspace: Option<&str>,
        limit: usize,
    ) -> Result<(Vec<ChatSummary>, Vec<anyhow::Error>)> {
        let own = self.own(workspace)?.into_iter().filter(|place| place.chat().is_some());
        let (mut chats, mut errors) = (Vec::new(), Vec::new());
        for place in self.shared()?.into_iter().chain(own.take(limit)) {
            let read = async {
                let (mut listing, enough) =
                    (place.listing(workspace)?, chats.len().saturating_add(limit));
                while chats.len() < enough
                    && let Some((_, summary)) = listing.next().await?
                {
                    match summary {
                        Ok(summary) => chats.push(summary),
                        Err(error) => errors.push(error),
                    }
                }
                anyhow::Ok(())
            };
            let failure = read.await.err();
            errors.extend(failure);
        }
        chats.sort_by_key(|chat| std::cmp::Reverse(chat.id));
        chats.truncate(limit);
        Ok((chats, errors))
    }
}
