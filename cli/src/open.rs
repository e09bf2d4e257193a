//! Starting a runtime for the one chat that `oda chat` or `oda run` works on.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use oda::{Access, Chat, ChatId, NewChat, Runtime};

use crate::complain;
use crate::options::Options;
use crate::stores::{Place, Stores};

/// Which chat to open. With neither flag it is a new one.
#[derive(Args)]
pub(crate) struct Which {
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

/// A running chat. [`Opened::close`] ends it well.
pub(crate) struct Opened {
    pub(crate) oda: Runtime,
    pub(crate) chat: Chat,
    /// The `seq` of its newest event before this process. 0 for a new chat.
    pub(crate) stored: u64,
    place: Place,
}

impl Opened {
    /// Opens the chat that `which` names, or else a new one. `attending` says whether anyone
    /// is there to answer its requests.
    pub(crate) async fn start(options: &Options, which: &Which, attending: bool) -> Result<Self> {
        let (team, stores) = (options.team(true)?, Stores::of(options).await?);
        let workspace = options.workspace_or_current()?;
        let (place, old) = if let Some(id) = &which.resume {
            let id = chat_id(id)?;
            ensure!(!id.is_helper(), "{id} is a helper; its chat is {}.", id.root());
            (stores.find(id).await?, Some(id))
        } else if which.newest {
            let hint = if attending { " One from `oda run` opens only with --resume." } else { "" };
            let (place, id) = stores
                .newest(&workspace, attending)
                .await?
                .with_context(|| format!("There is no chat to continue in {workspace}.{hint}"))?;
            (place, Some(id))
        } else {
            (stores.for_new_chat(&workspace), None)
        };
        let old = match old {
            Some(id) => Some(place.read()?.view(id).await?),
            None => None,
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

        let builder = options.builder(&team).await?.resume_on_demand().threads(1);
        let oda = match stores.attach(&place, builder).start().await {
            Ok(oda) => oda,
            Err(error) if old.is_some() => return Err(place.explain(error)),
            Err(error) => {
                let _ = place.remove();
                return Err(error.into());
            }
        };
        let stored = old.as_ref().map_or(0, |view| view.seq);
        let chat = async {
            let Some(old) = old else {
                let new = if attending { NewChat::new() } else { NewChat::new().unattended() };
                let new =
                    options.access.into_iter().fold(new.workspace(&workspace), NewChat::access);
                let chat = oda.open(new).await?;
                return place.label(chat.id()).map(|()| chat);
            };
            let chat = oda.chat(old.id);
            if let Some(access) = options.access.filter(|access| *access != old.access) {
                chat.send(format!("/access {access}")).await?;
            } else if old.access != Access::default() {
                let (was, now) = (old.access, chat.view().await?.access);
                if now != was {
                    complain(format!(
                        "This chat had {was} access and now has {now}, the most that its team \
                         allows. With the built-in team, add --access {was}."
                    ));
                }
            }
            if attending && !old.attended {
                complain(
                    "This chat is unattended: its reviews, approvals and questions fail at once.",
                );
            }
            Ok(chat)
        };
        match chat.await {
            Ok(chat) => Ok(Self { oda, chat, stored, place }),
            Err(error) => {
                oda.shutdown().await;
                if stored == 0 {
                    place.remove()?;
                }
                Err(error)
            }
        }
    }

    /// Shuts down, and says whether the chat is kept. A new one in which nothing happened is not,
    /// so that it never hides the chat that `--continue` should find.
    pub(crate) async fn close(self) -> Result<bool> {
        let unused =
            self.stored == 0 && self.chat.events(1, 1).await.is_ok_and(|more| more.is_empty());
        let deleted = unused && self.chat.delete().await.is_ok();
        self.oda.shutdown().await;
        if deleted {
            self.place.remove()?;
        }
        Ok(!deleted)
    }
}
