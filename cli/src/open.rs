//! Starting a runtime for the one chat that `oda chat` or `oda run` works on.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use oda::team::Team;
use oda::{Access, Chat, ChatId, ChatView, NewChat, Runtime};

use crate::options::Options;
use crate::show::print_error;
use crate::stores::team_flags::TeamFlags;
use crate::stores::{Intent, Location, Stores};

/// Which chat to open. With neither flag it is a new one.
#[derive(Args)]
pub(crate) struct ChatChoice {
    /// Reopen the newest chat of this workspace
    #[arg(short = 'c', long = "continue", conflicts_with = "resume")]
    newest: bool,
    /// Reopen the chat with this id, in the workspace that it was opened in
    #[arg(short, long, value_name = "ID")]
    resume: Option<String>,
}

pub(crate) fn chat_id(text: &str) -> Result<ChatId> {
    let id = text.trim().parse().ok();
    id.with_context(|| format!("{text:?} is not a chat's id; `oda chats list` shows them."))
}

impl ChatChoice {
    /// Finds the chat that this names, or else a location for a new one. `attending` says whether
    /// anyone is there to answer its requests.
    pub(crate) async fn find(&self, options: &Options, attending: bool) -> Result<Unopened> {
        let (stores, workspace) =
            (Stores::of(options, Intent::Write).await?, options.workspace_or_current()?);
        let (location, old) = match self.stored(&stores, &workspace, attending).await? {
            Some((location, id)) => {
                let view = location.read()?.view(id).await?;
                (location, Some(view))
            }
            None => (stores.for_new_chat(&workspace), None),
        };
        if let Some(recorded) = old.as_ref().and_then(|view| view.workspace.as_deref()) {
            if options.workspace.is_some() && recorded != workspace {
                bail!("This chat runs only in {recorded}; leave out --workspace.");
            }
            ensure!(
                Path::new(recorded).is_dir(),
                "This chat runs only in {recorded}, which is gone."
            );
        }
        let earlier = stores.keeps_team_flags(&location).then(|| location.team_flags()).flatten();
        let options = earlier.map_or_else(|| options.clone(), |flags| flags.complete(options));
        let team = options.team(true)?;
        Ok(Unopened { team, options, stores, location, workspace, attending, old })
    }

    async fn stored(
        &self,
        stores: &Stores,
        workspace: &str,
        attending: bool,
    ) -> Result<Option<(Location, ChatId)>> {
        if let Some(id) = &self.resume {
            let id = chat_id(id)?;
            ensure!(!id.is_helper(), "{id} is a helper; its chat is {}.", id.root());
            return Ok(Some((stores.find(id).await?, id)));
        }
        if !self.newest {
            return Ok(None);
        }
        let hint = if attending { " One from `oda run` opens only with --resume." } else { "" };
        let newest = stores.newest(workspace, attending).await?;
        newest
            .map(Some)
            .with_context(|| format!("There is no chat to continue in {workspace}.{hint}"))
    }
}

/// A chat that is yet to be opened, with its team. Nothing runs so far.
pub(crate) struct Unopened {
    pub(crate) team: Team,
    options: Options,
    stores: Stores,
    location: Location,
    workspace: String,
    attending: bool,
    /// None for a new chat.
    old: Option<ChatView>,
}

impl Unopened {
    pub(crate) async fn open(self) -> Result<Opened> {
        let builder = self.options.builder(&self.team).await?.resume_on_demand().threads(1);
        let oda = match self.stores.attach(&self.location, builder).start().await {
            Ok(oda) => oda,
            Err(error) if self.old.is_some() => return Err(self.location.explain(error)),
            Err(error) => {
                let _ = self.location.remove();
                return Err(error.into());
            }
        };
        let stored = self.old.as_ref().map_or(0, |view| view.seq);
        match self.chat(&oda).await {
            Ok(chat) => Ok(Opened { oda, chat, stored, location: self.location }),
            Err(error) => {
                oda.shutdown().await;
                if stored == 0 {
                    self.location.remove()?;
                }
                Err(error)
            }
        }
    }

    async fn chat(&self, oda: &Runtime) -> Result<Chat> {
        if self.stores.keeps_team_flags(&self.location) {
            self.location.keep_team_flags(&TeamFlags::of(&self.options))?;
        }
        let Some(old) = &self.old else {
            let new = if self.attending { NewChat::new() } else { NewChat::new().unattended() };
            let mut new = new.workspace(&self.workspace);
            if let Some(access) = self.options.access {
                new = new.access(access);
            }
            let chat = oda.open(new).await?;
            return self.location.label(chat.id()).map(|()| chat);
        };
        let chat = oda.chat(old.id);
        if let Some(access) = self.options.access.filter(|access| *access != old.access) {
            chat.send(format!("/access {access}")).await?;
        } else if old.access != Access::default() {
            let (was, now) = (old.access, chat.view().await?.access);
            if now != was {
                print_error(format!(
                    "This chat had {was} access and now has {now}, the most that its team allows. \
                     With the built-in team, add --access {was}."
                ));
            }
        }
        if self.attending && !old.attended {
            print_error(
                "This chat is unattended: its reviews, approvals and questions fail at once.",
            );
        }
        Ok(chat)
    }
}

/// A running chat. [`Opened::close`] ends it well.
pub(crate) struct Opened {
    pub(crate) oda: Runtime,
    pub(crate) chat: Chat,
    /// The `seq` of its newest event before this process. 0 for a new chat.
    pub(crate) stored: u64,
    location: Location,
}

impl Opened {
    /// Shuts down, and says whether the chat is kept. A new one in which nothing happened is not,
    /// so that it never hides the chat that `--continue` should find.
    pub(crate) async fn close(self) -> Result<bool> {
        let unused =
            self.stored == 0 && self.chat.events(1, 1).await.is_ok_and(|more| more.is_empty());
        let deleted = unused && self.chat.delete().await.is_ok();
        self.oda.shutdown().await;
        if deleted {
            self.location.remove()?;
        }
        Ok(!deleted)
    }
}
