//! `oda chats`.

mod export;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Subcommand, ValueEnum};
use oda::{ChatId, ChatSummary, Store};

use crate::open::chat_id;
use crate::options::Options;
use crate::show::{self, Audience, HelperTree, Paint, Tone, Transcript, print_error, safe};
use crate::stores::{Intent, Stores};

#[derive(Subcommand)]
pub(crate) enum Chats {
    /// List chats, newest first; with --workspace, only that one's
    List {
        /// How many to list
        #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
        limit: usize,
        /// List them all
        #[arg(long, conflicts_with = "limit")]
        all: bool,
        /// Print each as a line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the transcript of a chat or helper, and its helpers
    Show {
        /// The id of the chat or helper
        id: String,
    },
    /// Print a chat or helper with its tool results whole
    Export {
        /// The id of the chat or helper
        id: String,
        /// What to write
        #[arg(short, long, value_enum, default_value_t = Format::Markdown)]
        format: Format,
    },
    /// Remove chats for good, with their helpers and attachments
    Delete {
        /// The ids of the chats
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    /// A document for people, with the helpers' transcripts
    Markdown,
    /// The log as JSON Lines, one event a line
    Jsonl,
}

pub(crate) async fn run(options: &Options, command: Chats) -> Result<ExitCode> {
    let intent = if let Chats::Delete { .. } = command { Intent::Write } else { Intent::Read };
    Stores::with(options, intent, async |stores| run_on(stores, options, command).await).await
}

async fn run_on(stores: &Stores, options: &Options, command: Chats) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout());
    let read = async |id: &str| {
        let id = chat_id(id)?;
        anyhow::Ok((stores.find(id).await?.read()?, id))
    };
    let mut errors = Vec::new();
    match command {
        Chats::List { limit, all, json } => {
            let workspace =
                options.workspace.as_ref().map(|_| options.workspace_or_current()).transpose()?;
            let (chats, limit) = (&mut Vec::new(), if all { usize::MAX } else { limit });
            (*chats, errors) = stores.chats(workspace.as_deref(), limit.saturating_add(1)).await?;
            let is_cut = chats.len() > limit;
            chats.truncate(limit);
            list(chats, json, &mut out)?;
            out.flush()?;
            if is_cut {
                print_error("There are older chats; --all lists them.");
            } else if chats.is_empty() && errors.is_empty() && !json {
                print_error("There are no chats.");
            }
        }
        Chats::Show { id } => {
            let (store, id) = read(&id).await?;
            show(&store, id, &mut out).await?;
        }
        Chats::Export { id, format } => match (read(&id).await?, format) {
            ((store, id), Format::Markdown) => export::markdown(&store, id, &mut out).await?,
            ((store, id), Format::Jsonl) => export::jsonl(&store, id, &mut out).await?,
        },
        Chats::Delete { ids } => {
            for id in ids {
                match delete(stores, &id).await {
                    Ok(id) => writeln!(out, "Deleted {id}.")?,
                    Err(error) => errors.push(error),
                }
            }
        }
    }
    out.flush()?;
    errors.iter().for_each(print_error);
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn list(chats: &[ChatSummary], json: bool, out: &mut impl Write) -> io::Result<()> {
    if json {
        return chats.iter().try_for_each(|chat| writeln!(out, "{}", safe::json(chat)?));
    }
    let paint = Paint::of(&io::stdout());
    if !chats.is_empty() {
        let heading = format!("{:32}  {:16}  {:7}  {:7}  TITLE", "ID", "UPDATED", "STATUS", "MODE");
        writeln!(out, "{}", paint.tone(Tone::Faint, &heading))?;
    }
    for chat in chats {
        let ChatSummary { id, status, mode, .. } = chat;
        let (updated, title) = (show::time(chat.updated_at_ms), safe::line(&chat.title));
        write!(out, "{id}  {updated}  {status:7}  {mode:7}  {title}")?;
        let place = chat.workspace.as_ref().map(|folder| format!("  ({})", safe::line(folder)));
        writeln!(out, "{}", paint.tone(Tone::Faint, &place.unwrap_or_default()))?;
    }
    Ok(())
}

async fn show(store: &Store, id: ChatId, out: &mut impl Write) -> Result<()> {
    let (view, paint) = (store.view(id).await?, Paint::of(&io::stdout()));
    let mut transcript = Transcript::new(Audience::Reader, paint);
    transcript.say(Tone::Strong, &show::heading(&view));
    export::each_event(store, id, async |record| {
        transcript.event(&record);
        Ok(out.write_all(transcript.take().as_bytes())?)
    })
    .await?;
    transcript.list_open_requests();
    let tree = HelperTree::read(&view, async |helper| store.view(helper).await).await?;
    if !tree.0.is_empty() {
        transcript.gap();
        transcript.say(Tone::Plain, &tree.outline(true));
    }
    transcript.gap();
    transcript.say(Tone::Faint, &format!("Used {}.", show::usage(view.usage)));
    Ok(out.write_all(transcript.take().as_bytes())?)
}

async fn delete(stores: &Stores, id: &str) -> Result<ChatId> {
    let id = chat_id(id)?;
    ensure!(!id.is_helper(), "A helper is deleted only with its chat, {}.", id.root());
    stores.find(id).await?.delete(id).await?;
    Ok(id)
}
