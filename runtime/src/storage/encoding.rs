//! How the rules' names and values appear to the store, which knows nothing of them.

use oda_chat::{CallId, CallRef, ChatId, ChatSummary, Event, Record, RequestId};
use oda_persistence::{
    Append, LogId, LogWrite, Records, RequestChange, RequestKey, StoredTree, TreeId,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind};

/// The tree that a chat or helper belongs to.
pub fn tree_id(chat: ChatId) -> TreeId {
    TreeId(chat.parts().0)
}

/// The log of a chat or helper.
pub fn log_id(chat: ChatId) -> LogId {
    LogId { tree: tree_id(chat), number: chat.parts().1 }
}

pub(crate) fn root_id(tree: TreeId) -> ChatId {
    ChatId::from_parts(tree.0, 0)
}

pub(crate) fn request_key(
    RequestId(CallRef { chat, call: CallId(call) }): RequestId,
) -> RequestKey {
    RequestKey { log: log_id(chat), call }
}

pub(crate) fn request_id(RequestKey { log, call }: RequestKey) -> RequestId {
    RequestId(CallRef { chat: ChatId::from_parts(log.tree.0, log.number), call: CallId(call) })
}

/// Writes MessagePack with the names and values that the value's JSON has.
fn encode_into(bytes: &mut Vec<u8>, value: &impl Serialize) {
    let mut to = rmp_serde::Serializer::new(bytes).with_struct_map().with_human_readable();
    value.serialize(&mut to).expect("stored values are plain data");
}

/// Adds a record to its log, with what it changes in the store's indexes, and gives its size.
pub(crate) fn write_record(append: &mut Append, chat: ChatId, record: &Record) -> usize {
    const USUAL_BYTES: usize = 1_536;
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
    let number = chat.parts().1;
    let log = append.logs.iter().position(|log| log.number == number).unwrap_or_else(|| {
        let (position, records) = (record.seq - 1, Records::with_capacity(USUAL_BYTES));
        append.logs.push(LogWrite { number, position, records, snapshot: None });
        append.logs.len() - 1
    });
    let records = &mut append.logs[log].records;
    let before = records.as_bytes().len();
    // It is stored as an array, so that its event is written and read without being buffered.
    records.push_with(|bytes| encode_into(bytes, &(record.seq, record.at_ms, &record.event)));
    records.as_bytes().len() - before
}

/// Reads a record of `chat`.
pub fn decode_record(chat: ChatId, bytes: &[u8]) -> Result<Record, Error> {
    let (seq, at_ms, event) = decode(chat, bytes)?;
    Ok(Record::new(seq, at_ms, event))
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    encode_into(&mut bytes, value);
    bytes
}

/// Reads a stored value of `chat`.
pub fn decode<T: DeserializeOwned>(chat: ChatId, bytes: &[u8]) -> Result<T, Error> {
    /// Well past what the rules let in, and well within a thread's stack.
    const MOST_LEVELS: usize = 128;
    let mut from = rmp_serde::Deserializer::from_read_ref(bytes);
    from.set_max_depth(MOST_LEVELS);
    T::deserialize(&mut from.with_human_readable()).map_err(|error| {
        ErrorKind::Damaged
            .because(format!("Chat {chat} has stored data that cannot be read: {error}."))
    })
}

/// A listed tree, with the requests that the store keeps beside its head.
pub(crate) fn summary(tree: &StoredTree) -> Result<ChatSummary, Error> {
    let chat = root_id(tree.id);
    let mut summary: ChatSummary = decode(chat, &tree.head.summary)?;
    let requests = tree.requests.iter().map(|request| decode(chat, &request.body));
    summary.requests = requests.collect::<Result<_, _>>()?;
    Ok(summary)
}
