//! Each message is stored once, and then answered or returned. Each turn ends.

use std::collections::{BTreeMap, BTreeSet};

use oda_chat::{Author, ChatId, Event, Message, Record};

use super::{Log, Tree};
use crate::seen::Wish;

pub(super) fn notifies(record: &Record) -> bool {
    matches!(
        record.event,
        Event::RequestOpened { notify: true, .. } | Event::TurnEnded { notify: true, .. }
    )
}

/// Gives whether a turn is running.
pub(super) fn check(tree: &Tree, log: &Log) -> bool {
    let (mut waiting, mut stored) = (BTreeMap::<u64, &Message>::new(), BTreeSet::new());
    let (mut running, mut unanswered) = (false, false);
    for moment in log.moments() {
        for Record { seq, event, .. } in moment {
            let mut joined = None;
            match event {
                Event::Message(message) => {
                    if matches!(message.from, Author::Person | Author::Host) {
                        let carries = |wish: &Wish| matches!(wish, Wish::Send { words, .. } | Wish::AddContext(words) if **words == *message.text);
                        assert!(
                            tree.sent.iter().any(|order| carries(&order.wish)),
                            "nobody sent {message:?}"
                        );
                        assert!(stored.insert(&message.text), "{message:?} is stored twice");
                    }
                    match message.waiting {
                        Some(_) => drop(waiting.insert(*seq, message)),
                        None => joined = Some(message),
                    }
                }
                Event::MessageJoined { message, .. } => {
                    joined = Some(waiting.remove(message).expect("only a waiting message joins"));
                }
                Event::MessageReturned { message, .. } => {
                    let message = waiting.remove(message).expect("only a waiting message returns");
                    // Its key went with its switch, so a retry may send it again.
                    stored.retain(|text| !(message.planned && **text == message.text));
                }
                Event::TurnStarted | Event::TurnEnded { .. } => {
                    assert_eq!(running, *event != Event::TurnStarted, "turns overlap at {seq}");
                    (running, unanswered) = (!running, false);
                }
                _ => {}
            }
            unanswered |= !running && joined.is_some_and(|message| message.from == Author::Person);
        }
        assert!(running || (waiting.is_empty() && !unanswered), "an idle chat ignores a message");
    }
    running
}

pub(super) fn check_finished(tree: &Tree, chat: ChatId, log: &Log) {
    assert!(!check(tree, log), "{chat} is stuck in a turn");
    for record in log.own().iter().filter(|record| notifies(record)) {
        assert!(tree.told.contains(&record.seq), "the host was never told of {record:?}");
    }
}
