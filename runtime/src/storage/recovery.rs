//! Reading logs back into states: to load a tree, and to fork a chat. And what needs no loading.

use std::collections::BTreeSet;

use oda_chat::{ChatId, Event, Record, State, Text, Tree};
use oda_persistence::{Backend, Blob, Claim, Epoch, Records};

use super::encoding::{decode, decode_record, log_id, summary, tree_id};
use super::ledger::{HeadFields, Ledger};
use crate::{Error, ErrorKind};

const PAGE: usize = 4_096;

/// Passes each record of `chat` past `after` to `visit`, with its bytes, while that says to go on.
async fn scan(
    store: &dyn Backend,
    chat: ChatId,
    mut after: u64,
    mut visit: impl FnMut(&Record, &[u8]) -> bool,
) -> Result<(), Error> {
    loop {
        let page = store.read(log_id(chat), after, PAGE).await?;
        if page.count() == 0 {
            return Ok(());
        }
        for bytes in page.iter() {
            let record = decode_record(chat, bytes)?;
            after += 1;
            if record.seq != after {
                return Err(
                    ErrorKind::Damaged.because(format!("Chat {chat} lacks its event {after}."))
                );
            }
            if !visit(&record, bytes) {
                return Ok(());
            }
        }
    }
}

/// How much of the store a fold has read.
#[derive(Debug, Default)]
pub struct Read {
    /// The `seq` of the snapshot that it started from.
    snapshot_seq: u64,
    bytes: usize,
}

/// Folds one log. A snapshot that cannot be read is passed over, since the log has all that it had.
pub async fn fold(store: &dyn Backend, chat: ChatId) -> Result<(State, Read), Error> {
    let snapshot = store.snapshot(log_id(chat)).await.ok().flatten();
    let start = snapshot.and_then(|it| Some((decode(chat, &it.bytes).ok()?, it.bytes.len())));
    let (mut state, bytes) = start.unwrap_or_else(|| (State::new(chat), 0));
    let mut read = Read { snapshot_seq: state.seq(), bytes };
    scan(store, chat, state.seq(), |record, bytes| {
        state.apply(record);
        read.bytes += bytes.len();
        true
    })
    .await?;
    if state.seq() == 0 { Err(Error::no_such_chat()) } else { Ok((state, read)) }
}

/// The text of the message whose event has this `seq`.
pub async fn message_text(store: &dyn Backend, chat: ChatId, seq: u64) -> Result<Text, Error> {
    let page = store.read(log_id(chat), seq.saturating_sub(1), 1).await?;
    match decode_record(chat, page.iter().next().ok_or_else(Error::no_such_chat)?)?.event {
        Event::Message(message) => Ok(message.text),
        _ => Err(ErrorKind::Damaged.because(format!("Event {seq} of chat {chat} is no message."))),
    }
}

/// Loads a chat and the helpers that run below it, for the holder of the claim `epoch`.
pub(crate) async fn load(store: &dyn Backend, root: ChatId, epoch: Epoch) -> Result<Ledger, Error> {
    let stored = store.tree(tree_id(root)).await?.ok_or_else(Error::no_such_chat)?;
    let head = summary(&stored).ok().map(|shown| HeadFields {
        standing: shown.standing(),
        titled: !shown.title.is_empty(),
        resume_at_ms: stored.head.resume_at_ms,
    });
    let (mut states, mut snapshots, mut unread) = (Vec::new(), Vec::new(), vec![root]);
    let mut all_bytes = 0;
    while let Some(chat) = unread.pop() {
        let (state, Read { snapshot_seq, bytes }) =
            fold(store, chat).await.map_err(|error| match error.kind() {
                ErrorKind::NotFound => {
                    ErrorKind::Damaged.because(format!("The log of {chat} is missing."))
                }
                _ => error,
            })?;
        unread.extend(state.running_helpers());
        snapshots.extend((snapshot_seq > 0).then_some((chat, snapshot_seq)));
        states.push(state);
        all_bytes += bytes;
    }
    Ok(Ledger::new(Tree::restore(states), epoch, head, snapshots, all_bytes))
}

/// The start of one chat's log, copied for another.
#[derive(Debug)]
pub(crate) struct Fork {
    /// The chat that it was copied from.
    pub(crate) from: ChatId,
    /// The fold of the copy, under the new chat's id.
    pub(crate) state: State,
    /// The copy.
    pub(crate) records: Records,
    /// The content that it names.
    pub(crate) blobs: Vec<Blob>,
}

impl Fork {
    /// Copies `from` up to the last point between steps that is not past `seq`.
    pub(crate) async fn read(
        store: &dyn Backend,
        from: ChatId,
        seq: Option<u64>,
        to: ChatId,
    ) -> Result<Self, Error> {
        let (mut probe, mut cut) = (State::new(from), 0);
        scan(store, from, 0, |record, _| {
            probe.apply(record);
            cut = if probe.is_between_steps() { record.seq } else { cut };
            seq != Some(record.seq)
        })
        .await?;
        if seq.is_some_and(|seq| seq != probe.seq()) {
            let message = format!("The chat has events 1 to {}; fork at one of them.", probe.seq());
            return Err(ErrorKind::Invalid.because(message));
        }
        drop(probe);

        let (mut state, mut records, mut digests) =
            (State::new(to), Records::default(), BTreeSet::new());
        scan(store, from, 0, |record, bytes| {
            state.apply(record);
            records.push(bytes);
            digests.extend(record.event.digests());
            record.seq < cut
        })
        .await?;
        if cut == 0 || state.seq() != cut {
            return Err(Error::no_such_chat());
        }
        let blobs =
            digests.into_iter().map(|digest| Blob { digest: digest.0, bytes: None }).collect();
        Ok(Self { from, state, records, blobs })
    }
}

/// Whose chat it is, if there is one. Its log tells if its head is damaged.
pub(crate) async fn owner(store: &dyn Backend, root: ChatId) -> Result<Option<Text>, Error> {
    let unreadable = match store.tree(tree_id(root)).await {
        Ok(tree) => return Ok(tree.map(|tree| tree.owner)),
        Err(error) => error,
    };
    let first = store.read(log_id(root), 0, 1).await?;
    match first.iter().next().map(|record| decode_record(root, record)).transpose()? {
        Some(Record { event: Event::Opened(opening), .. }) => Ok(Some(opening.owner.clone())),
        _ => Err(unreadable.into()),
    }
}

/// Removes a tree that nobody has loaded, if it exists.
pub(crate) async fn delete(store: &dyn Backend, root: ChatId) -> Result<(), Error> {
    let id = tree_id(root);
    match store.claim(id).await? {
        Claim::Held(epoch) => {
            Ok(store.delete(id, epoch).await.inspect_err(|_| store.release(id, epoch))?)
        }
        Claim::Elsewhere(_) => Err(ErrorKind::Locked
            .because(format!("Another node holds chat {root}; delete it through a runtime."))),
        Claim::Missing => Ok(()),
    }
}
