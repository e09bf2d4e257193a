//! `oda backup` and `oda store`.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Subcommand;
use oda::ChatId;
use oda::store::RedbStore;

use crate::options::Options;
use crate::show::{count, size};
use crate::stores::{self, Place, Stores};
use crate::{complain, safe};

#[derive(Subcommand)]
pub(crate) enum StoreCommand {
    /// Read everything that is stored, and name what is damaged
    Verify,
    /// Give free space back to the system. Nothing may be using the store
    Compact,
}

fn places(stores: &Stores) -> Result<Vec<Place>> {
    let places = stores.all()?;
    ensure!(!places.is_empty(), "Nothing is stored in {} yet.", stores.root().display());
    Ok(places)
}

/// Does `work` on each store. One that fails gets its line, and keeps none of the others from it.
async fn each(places: &[Place], mut work: impl AsyncFnMut(&Place) -> Result<()>) -> bool {
    let mut all_done = true;
    for place in places {
        all_done &= work(place).await.map_err(complain).is_ok();
    }
    all_done
}

fn finish(succeeded: bool, line: String) -> Result<ExitCode> {
    if !succeeded {
        return Ok(ExitCode::FAILURE);
    }
    writeln!(io::stdout(), "{}", safe::line(&line))?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn backup(options: &Options, to: &Path) -> Result<ExitCode> {
    let stores = Stores::of(options)?;
    let places = places(&stores)?;
    ensure!(stores::names(to)?.is_empty(), "{} is not empty; name a new folder.", to.display());
    let copied = each(&places, async |place| {
        let folder = to.join(place.folder.strip_prefix(stores.root())?);
        place.observe()?.backup(&folder).await.map_err(|error| place.explain(error))?;
        place.chat().map_or(Ok(()), |chat| Place { folder, own: true }.label(chat))
    });
    finish(copied.await, format!("Backed up. Open the copy with --data {}", to.display()))
}

pub(crate) async fn run(options: &Options, command: StoreCommand) -> Result<ExitCode> {
    let places = places(&Stores::of(options)?)?;
    match command {
        StoreCommand::Verify => verify(&places).await,
        StoreCommand::Compact => compact(&places).await,
    }
}

async fn verify(places: &[Place]) -> Result<ExitCode> {
    let (mut chats, mut events, mut sound) = (0, 0, true);
    let read = each(places, async |place| {
        let found = place.observe()?.verify().await.map_err(|error| place.explain(error))?;
        (chats, events) = (chats + found.trees, events + found.records);
        sound &= found.is_sound();
        for (tree, reason) in &found.damaged {
            complain(format!("Chat {} is damaged: {reason}", ChatId::from_parts(tree.0, 0)));
        }
        for problem in &found.problems {
            complain(format!("The store at {} is damaged: {problem}", place.folder.display()));
        }
        Ok(())
    })
    .await;
    let line = format!("Nothing is damaged: {}, {}.", count(chats, "chat"), count(events, "event"));
    finish(read && sound, line)
}

async fn compact(places: &[Place]) -> Result<ExitCode> {
    let bytes = || {
        let entries = places.iter().flat_map(|place| place.folder.read_dir()).flatten().flatten();
        let files = entries.flat_map(|entry| entry.metadata()).filter(|about| about.is_file());
        files.map(|file| file.len()).sum::<u64>()
    };
    let before = bytes();
    let done = each(places, async |place| {
        RedbStore::compact(&place.folder).map_err(|error| place.explain(error))
    })
    .await;
    finish(done, format!("Compacted from {} to {}.", size(before), size(bytes())))
}
