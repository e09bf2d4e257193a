//! Logs only grow, and all else in the store follows from them.

use std::collections::{BTreeMap, BTreeSet};

use oda::testing::{decode, decode_record, fold, log_id, tree_id};
use oda_chat::{ChatId, ChatSummary, Digest, Event, Request, RequestId, State};
use oda_persistence::{Backend, Inventory, Records, RedbStore};

use super::{Log, Tree};
use crate::now;

/// Brings `trees` up to date with the store, and gives those that have grown.
pub(super) fn read(store: &RedbStore, trees: &mut BTreeMap<ChatId, Tree>) -> Vec<ChatId> {
    let stored = now(store.tree_ids(None, usize::MAX)).unwrap();
    for id in &stored {
        trees.entry(ChatId::from_parts(id.0, 0)).or_default();
    }
    let mut grown = Vec::new();
    for (&root, tree) in trees {
        let numbers = now(store.contents(tree_id(root))).unwrap().numbers;
        if !stored.contains(&tree_id(root)) {
            assert!(tree.logs.is_empty() || tree.may_be_deleted, "chat {root} is lost");
            assert!(numbers.is_empty(), "logs outlive chat {root}");
            tree.deleted = tree.may_be_deleted;
            continue;
        }
        assert!(!tree.deleted, "the deleted chat {root} is back");
        tree.may_be_deleted = false;
        let chats = numbers.iter().map(|&number| ChatId::from_parts(root.parts().0, number));
        let chats: BTreeSet<_> = chats.chain(tree.logs.keys().copied()).collect();
        let read = |chat: &&ChatId| read_log(store, **chat, tree.logs.entry(**chat).or_default());
        grown.extend((chats.iter().filter(read).count() > 0).then_some(root));
    }
    grown
}

fn read_log(store: &RedbStore, chat: ChatId, log: &mut Log) -> bool {
    let mut bytes = Records::default();
    loop {
        let page = now(store.read(log_id(chat), bytes.count(), usize::MAX)).unwrap();
        if page.count() == 0 {
            break;
        }
        page.iter().for_each(|record| bytes.push(record));
    }
    assert!(bytes.as_bytes().starts_with(log.bytes.as_bytes()), "{chat} lost or changed events");
    if bytes == log.bytes {
        return false;
    }
    for record in bytes.iter().skip(log.records.len()) {
        let record = decode_record(ChatId::default(), record).unwrap();
        assert_eq!(record.seq, log.records.len() as u64 + 1, "{chat} has a gap");
        log.records.push(record);
    }
    log.bytes = bytes;

    let mut folded = State::new(chat);
    log.records.iter().for_each(|record| folded.apply(record));
    assert_eq!(now(fold(store, chat)).unwrap().0, folded, "a snapshot differs from its log");
    true
}

pub(super) fn check_fork(trees: &BTreeMap<ChatId, Tree>, root: ChatId) {
    let (copied, own) = trees[&root].logs[&root].parts();
    if let Event::Forked { from, .. } = &own[0].event
        && !trees[from].deleted
    {
        assert!(trees[from].logs[from].records.starts_with(copied), "{root} is no copy of {from}");
    }
}

fn open_requests(log: &Log) -> BTreeMap<RequestId, Request> {
    let mut open = BTreeMap::new();
    for event in log.events() {
        match event {
            Event::RequestOpened { request, .. } => {
                assert_eq!(open.insert(request.id, Request::clone(request)), None);
            }
            Event::RequestClosed { request, .. } => {
                assert!(open.remove(request).is_some(), "{request} was closed twice");
            }
            _ => {}
        }
    }
    open
}

pub(super) fn check_indexes(store: &RedbStore, trees: &BTreeMap<ChatId, Tree>) {
    let (mut open, mut waiting, mut tokens) = (BTreeMap::new(), 0, 0);
    for (&root, tree) in trees.iter().filter(|(_, tree)| !tree.logs.is_empty() && !tree.deleted) {
        let requests = open_requests(&tree.logs[&root]);
        for (chat, log) in tree.logs.iter().skip(1) {
            let shown = requests.keys().filter(|id| id.0.chat == *chat);
            assert!(open_requests(log).keys().eq(shown), "the root hides a request of {chat}");
        }
        waiting += u64::from(!requests.is_empty());
        open.extend(requests);

        let head = now(store.tree(tree_id(root))).unwrap().unwrap().head;
        let listed: ChatSummary = decode(ChatId::default(), &head.summary).unwrap();
        let folded = now(fold(store, root)).unwrap().0.standing();
        assert_eq!(
            (listed.status, listed.mode),
            (folded.status, folded.mode),
            "{root} is mislisted"
        );

        let records = tree.logs.values().flat_map(|log| &log.records);
        for digest in records.flat_map(|record| record.event.digests()).collect::<BTreeSet<_>>() {
            let content = now(store.blob(tree_id(root), digest.0)).unwrap();
            assert_eq!(content.map(|bytes| Digest::of(&bytes)), Some(digest), "{root} lost a file");
        }
    }
    let inbox = now(store.requests(None, None, usize::MAX)).unwrap();
    let inbox = inbox.iter().map(|open| decode::<Request>(ChatId::default(), &open.body).unwrap());
    assert!(inbox.eq(open.into_values()), "the inbox differs from the logs");
    assert_eq!(now(store.waiting()).unwrap(), waiting);

    for event in trees.values().flat_map(|tree| tree.logs.values()).flat_map(Log::events) {
        tokens += match event {
            Event::Reply(reply) => reply.usage.output_tokens,
            Event::Compacted { usage, .. } | Event::UsageCounted { usage, .. } => {
                usage.output_tokens
            }
            _ => 0,
        };
    }
    // A chat may have spent more between its last audit and its deletion.
    let counted = now(store.totals("default")).unwrap().output_tokens;
    let any_deleted = trees.values().any(|tree| tree.deleted);
    assert!(counted == tokens || (any_deleted && counted > tokens), "{counted} of {tokens} tokens");
}
