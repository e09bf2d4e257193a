//! `oda migrate`, and the upkeep of a store in PostgreSQL.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use oda::ChatId;
use oda::store::{
    Copied, CopyError, Inventory, LogId, PostgresStore, RedbStore, Store, StoreError, TreeId,
    copy_store,
};

use crate::complain;
use crate::options::Options;
use crate::show::count;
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
    shared.observe()?.close().await;
    let from = RedbStore::open(&shared.folder)?;
    let to = PostgresStore::connect(&url).await?;
    let copied = async {
        ensure!(
            is_unused(&to).await?,
            "Other nodes are using this database; stop them first. One that was killed counts \
             for 8 seconds more."
        );
        copy_store(&from, &to).await.map_err(|error| match error {
            CopyError::Differs(_) => error.into(),
            _ => anyhow!(
                "The database may hold a partial copy, so start no node on it. Running \
                 `oda migrate` again resumes the copy, which stopped because {error}"
            ),
        })
    };
    let copied = copied.await;
    tokio::join!(from.close(), to.close());
    let Copied { trees, records, requests, .. } = copied?;
    let (chats, events) = (count(trees, "chat"), count(records, "event"));
    let requests = count(requests, "open request");
    writeln!(io::stdout(), "Copied and verified {chats}, {events} and {requests}.")?;
    if !terminal.is_empty() {
        let left = count(terminal.len() as u64, "terminal chat");
        complain(format!("Not copied: {left}. Without --data, each has a store of its own."));
    }
    Ok(ExitCode::SUCCESS)
}

async fn is_unused(database: &PostgresStore) -> Result<bool> {
    Ok(database.peers().context("The store is not shared.")?.others().await?.is_empty())
}

/// Copies the database into an embedded store.
pub(crate) async fn back_up(database: &PostgresStore, to: &Path) -> Result<()> {
    ensure!(
        is_unused(database).await?,
        "Nodes are using this database. Back it up with pg_dump, or stop them first."
    );
    let copy = RedbStore::open(to)?;
    let copied = copy_store(database, &copy).await;
    copy.close().await;
    copied.map(drop).with_context(|| format!("The copy in {} is incomplete", to.display()))
}

/// Reads all that the database holds, and gives its chats and events, unless some are damaged.
pub(crate) async fn verify(database: &PostgresStore) -> Result<Option<(u64, u64)>> {
    const PAGE: usize = 1_000;
    let (mut chats, mut events, mut sound, mut before) = (0, 0, true, None);
    loop {
        let page = database.tree_ids(before, PAGE).await?;
        let Some(&last) = page.last() else { return Ok(sound.then_some((chats, events))) };
        before = Some(last);
        for tree in page {
            match read_tree(database, tree).await {
                Ok(records) => (chats, events) = (chats + 1, events + records),
                Err(StoreError::Damaged(reason)) => {
                    sound = false;
                    complain(format!(
                        "Chat {} is damaged: {reason}",
                        ChatId::from_parts(tree.0, 0)
                    ));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

async fn read_tree(database: &PostgresStore, tree: TreeId) -> Result<u64, StoreError> {
    let (contents, mut records) = (database.contents(tree).await?, 0);
    for node in contents.nodes {
        let (log, mut read) = (LogId { tree, node }, 0);
        database.snapshot(log).await?;
        while let more @ 1.. = database.read(log, read, usize::MAX).await?.count() {
            read += more;
        }
        records += read;
    }
    for digest in contents.blobs {
        let content = database.blob(tree, digest).await?;
        let is_whole = content.is_some_and(|content| oda::Digest::of(&content).0 == digest);
        // A chat may be deleted while it is read.
        if !is_whole && database.tree(tree).await?.is_some() {
            return Err(StoreError::Damaged(
                "an attachment or output is missing or altered".into(),
            ));
        }
    }
    Ok(records)
}
