//! `oda backup` and `oda store`.

use std::io::{self, Write};
use std::panic::resume_unwind;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use oda::{ErrorKind, Store, Verification};

use crate::options::Options;
use crate::show::{count, print_error, safe, size};
use crate::stores::{Intent, Location, Stores};
use crate::system::folders;

/// A small store's time goes to waiting for the disk.
const STORES_AT_ONCE: usize = 16;

#[derive(Subcommand)]
pub(crate) enum StoreCommand {
    /// Read everything that is stored, and name what is damaged
    Verify,
    /// Give free space back to the system. Nothing may be using the store
    Compact,
}

fn locations(stores: &Stores) -> Result<Vec<Location>> {
    let locations = stores.all()?;
    ensure!(!locations.is_empty(), "Nothing is stored in {} yet.", stores.root().display());
    Ok(locations)
}

/// Does `work` on each store, and gives the results unless one failed. A failure is printed, and
/// does not stop the work on the other stores.
fn each<T: Send>(
    locations: &[Location],
    work: impl AsyncFn(&Location) -> Result<T> + Sync,
) -> Option<Vec<T>> {
    let tokio = tokio::runtime::Handle::current();
    let in_turn = |locations: &[Location]| -> Vec<_> {
        locations
            .iter()
            .map(|location| tokio.block_on(work(location)).map_err(print_error).ok())
            .collect()
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let shares = locations.chunks(locations.len().div_ceil(STORES_AT_ONCE).max(1));
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| in_turn(share))).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    });
    results.into_iter().collect()
}

fn finish(succeeded: bool, line: String) -> Result<ExitCode> {
    if !succeeded {
        return Ok(ExitCode::FAILURE);
    }
    writeln!(io::stdout(), "{}", safe::line(&line))?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn backup(options: &Options, to: &Path) -> Result<ExitCode> {
    ensure!(folders::names(to)?.is_empty(), "{} is not empty; name a new folder.", to.display());
    let copied = Stores::with(options, Intent::Read, async |stores| match &stores.whole.database {
        Some(database) => Ok(database.store.backup(to).await.map(|()| true)?),
        None => copy_folder(stores, to),
    });
    finish(copied.await?, format!("Backed up. Open the copy with --data {}", to.display()))
}

fn copy_folder(stores: &Stores, to: &Path) -> Result<bool> {
    let locations = locations(stores)?;
    let copy = async |location: &Location| {
        let folder = to.join(location.folder.strip_prefix(stores.root())?);
        let saved = match Store::open_read_only(&location.folder) {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                Store::salvage(&location.folder, &folder)
            }
            store => async { store?.backup(&folder).await.map(|()| None) }.await,
        };
        let unread = saved.map_err(|error| location.explain(error))?;
        location.chat().map_or(Ok(()), |chat| Location::own(folder.clone()).label(chat))?;
        let copy = Store::open_read_only(&folder).map_err(|error| location.explain(error))?;
        let is_sound = check(location, &copy).await?.is_sound();
        let made = format!("The copy in {} was made", folder.display());
        if let Some(error) = unread {
            print_error(location.explain(error));
            bail!("{made} without the journal, so it may lack the last moments' writes.");
        }
        ensure!(is_sound, "{made} with every sound chat. Those named are damaged in it too.");
        Ok(())
    };
    // The shared store goes first, while the folder is still empty.
    let (shared, own) = locations.split_at(usize::from(!locations[0].own));
    let copied = [shared, own].map(|locations| each(locations, copy).is_some());
    Ok(copied == [true; 2])
}

pub(crate) async fn run(options: &Options, command: StoreCommand) -> Result<ExitCode> {
    Stores::with(options, Intent::Read, async |stores| match (command, &stores.whole.database) {
        (StoreCommand::Verify, _) => verify(&locations(stores)?),
        (StoreCommand::Compact, None) => compact(&locations(stores)?),
        (StoreCommand::Compact, Some(_)) => {
            bail!("PostgreSQL reuses free space by itself, and VACUUM FULL gives it back.")
        }
    })
    .await
}

/// Reads all of `store`, which is that of `location` or its copy, and names what is damaged.
async fn check(location: &Location, store: &Store) -> Result<Verification> {
    let found = store.verify().await.map_err(|error| location.explain(error))?;
    for (_, error) in &found.damaged {
        print_error(error.to_string());
    }
    for problem in &found.problems {
        print_error(format!("The store at {} is damaged: {problem}", location.folder.display()));
    }
    Ok(found)
}

fn verify(locations: &[Location]) -> Result<ExitCode> {
    let found = each(locations, async |location| check(location, &location.read()?).await);
    let sound = found.as_ref().is_some_and(|found| found.iter().all(|found| found.is_sound()));
    let chats = count(found.iter().flatten().map(|found| found.chats).sum(), "chat");
    let events = count(found.iter().flatten().map(|found| found.events).sum(), "event");
    finish(sound, format!("Nothing is damaged: {chats}, {events}."))
}

fn compact(locations: &[Location]) -> Result<ExitCode> {
    let bytes = || {
        let entries =
            locations.iter().flat_map(|location| location.folder.read_dir()).flatten().flatten();
        let files = entries.flat_map(|entry| entry.metadata()).filter(|about| about.is_file());
        files.map(|file| file.len()).sum::<u64>()
    };
    let before = bytes();
    let done = each(locations, async |location| {
        Store::compact(&location.folder).map_err(|error| location.explain(error))?;
        let is_sound = check(location, &location.read()?).await?.is_sound();
        ensure!(
            is_sound,
            "{} was compacted, and still has that damage.",
            location.folder.display()
        );
        Ok(())
    });
    finish(done.is_some(), format!("Compacted from {} to {}.", size(before), size(bytes())))
}
