//! `oda migrate`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use oda::{Copied, Store};

use crate::options::Options;
use crate::show::{count, print_error};
use crate::stores::Stores;

pub(crate) async fn run(options: &Options) -> Result<ExitCode> {
    let url = options
        .database_url()?
        .context("Name the database to copy into, with --store postgres://… or ODA_STORE.")?;
    let stores = Stores::in_folder(options)?;
    let (terminal, shared): (Vec<_>, Vec<_>) = stores.all()?.into_iter().partition(|it| it.own);
    let shared = shared.first();
    let shared =
        shared.with_context(|| format!("{} has no server's store.", stores.root().display()))?;
    // Opening it to write keeps every other writer out, but would make a store that is not there.
    shared.read()?.close().await;
    let from = Store::open(&shared.folder)?;
    let to = Store::connect(&url).await?;
    let copied = from.copy_to(&to).await;
    tokio::join!(from.close(), to.close());
    let Copied { chats, events, requests, .. } = copied?;
    let (chats, events) = (count(chats, "chat"), count(events, "event"));
    let requests = count(requests, "open request");
    writeln!(io::stdout(), "Copied and verified {chats}, {events} and {requests}.")?;
    if !terminal.is_empty() {
        let left = count(terminal.len() as u64, "terminal chat");
        print_error(format!("Not copied: {left}. Without --data, each has a store of its own."));
    }
    Ok(ExitCode::SUCCESS)
}
