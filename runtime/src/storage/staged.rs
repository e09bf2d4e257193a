//! What a tree has yet to commit, and how that becomes an append.

use oda_chat::{ChatId, Event, Record};
use oda_persistence::{Append, Blob, Epoch, LogWrite, NewTree, Records, RequestChange, TreeId};

use super::encoding::{encode, encode_record, request_key};

/// Records share their texts with the tree. They are encoded only when their batch is taken, so a
/// long queue of trees holds no second copy.
#[derive(Debug, Default)]
pub(crate) struct Staged {
    pub(crate) records: Vec<(ChatId, Record)>,
    pub(crate) blobs: Vec<Blob>,
    /// For a tree that is not stored yet, with the records that a fork starts with.
    creation: Option<Box<(NewTree, Option<Records>)>>,
}

impl Staged {
    pub(crate) fn creating(new: NewTree, copied: Option<(Records, Vec<Blob>)>) -> Self {
        let (records, blobs) = copied.unzip();
        let creation = Some(Box::new((new, records)));
        Self { records: Vec::new(), blobs: blobs.unwrap_or_default(), creation }
    }

    pub(crate) fn into_append(self, tree: TreeId, epoch: Epoch) -> Append {
        let mut append = Append { tree, epoch, blobs: self.blobs, ..Append::default() };
        if let Some((new, copied)) = self.creation.map(|creation| *creation) {
            append.create = Some(new);
            append.logs.extend(copied.map(|records| LogWrite { records, ..LogWrite::default() }));
        }
        self.records.iter().for_each(|(chat, record)| write(&mut append, *chat, record));
        append
    }
}

/// Adds a record to its log, with what it changes in the store's indexes.
fn write(append: &mut Append, chat: ChatId, record: &Record) {
    const USUAL_BYTES: usize = 1_536;
    let number = chat.parts().1;
    let log = append.logs.iter().position(|log| log.number == number).unwrap_or_else(|| {
        let (position, records) = (record.seq - 1, Records::with_capacity(USUAL_BYTES));
        append.logs.push(LogWrite { number, position, records, snapshot: None });
        append.logs.len() - 1
    });
    append.logs[log].records.push_with(|bytes| encode_record(bytes, record));
    if let Some(usage) = record.event.usage() {
        append.spent += usage;
    }
    match &record.event {
        Event::RequestOpened { request, .. } if !chat.is_helper() => {
            let (key, decider) = (request_key(request.id), request.decider.clone());
            append.requests.push(RequestChange::Open { key, decider, body: encode(request) });
        }
        Event::RequestClosed { request, .. } if !chat.is_helper() => {
            append.requests.push(RequestChange::Close(request_key(*request)));
        }
        _ => {}
    }
}
