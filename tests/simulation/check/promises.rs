//! Whatever the outside saw happen is in the store, whenever the crash came.

use std::collections::{BTreeMap, VecDeque};

use oda_chat::{ChatId, Entry, Event, History, Mode, Record};

use super::{Log, Tree, plan_mode};
use crate::seen::{Order, Seen, Wish};

pub(super) fn check(trees: &mut BTreeMap<ChatId, Tree>, promise: Seen) {
    let chat = match &promise {
        Seen::Acknowledged(Order { chat, wish: Wish::Cancel, .. }, ..) => chat.root(),
        Seen::Acknowledged(order, ..) => order.chat,
        Seen::ToolRan(call) => call.chat,
        Seen::Published(chat, _) | Seen::HostTold(chat, _) | Seen::ModelAsked { chat, .. } => *chat,
        _ => unreachable!("{promise:?} promises nothing"),
    };
    let tree = trees.entry(chat.root()).or_default();
    let kept = match (&promise, tree.logs.get_mut(&chat)) {
        (Seen::ModelAsked { seq, at_ms, history, .. }, log) => {
            check_results(history);
            // A request may run ahead of its commit, and so continue events that were never kept.
            let is_kept = |log: &&mut Log| {
                at(log, *seq).is_some_and(|last| at_ms.is_none_or(|at_ms| last.at_ms == at_ms))
            };
            log.filter(is_kept)
                .into_iter()
                .for_each(|log| check_request(log, *seq as usize, history));
            true
        }
        _ if tree.deleted => true,
        (_, None) => false,
        (Seen::Published(_, record), Some(log)) => {
            as_read(log, record.seq).as_ref() == Some(record)
        }
        (Seen::HostTold(_, seq), Some(log)) => at(log, *seq).is_some_and(super::inbox::notifies),
        (Seen::ToolRan(ran), Some(log)) => {
            let starts =
                |e: &&Event| matches!(e, Event::CallStarted { call, .. } if *call == ran.call);
            log.events().filter(starts).count() >= tree.runs[ran]
        }
        (Seen::Acknowledged(order, within_ms, reply), Some(log)) => {
            let (own, later) = (log.own(), log.own().iter().map(|record| record.at_ms));
            let mut times =
                later.filter(|at_ms| within_ms.contains(at_ms)).chain([*within_ms.start()]);
            times.any(|at_ms| {
                let then = &own[..own.partition_point(|record| record.at_ms <= at_ms)];
                is_carried_out(order, reply.as_deref(), then)
            })
        }
        _ => unreachable!(),
    };
    assert!(kept, "the store lacks what was seen: {promise:?}");
}

fn at(log: &Log, seq: u64) -> Option<&Record> {
    log.records.get(seq as usize - 1)
}

/// An event as a reader must get it, with the text of a returned message whether or not it was loaded.
fn as_read(log: &Log, seq: u64) -> Option<Record> {
    let mut record = at(log, seq)?.clone();
    if let Event::MessageReturned { message, text, .. } = &mut record.event
        && let Event::Message(sent) = &at(log, *message)?.event
    {
        *text = sent.text.clone();
    }
    Some(record)
}

fn is_carried_out(order: &Order, answer: Option<&str>, log: &[Record]) -> bool {
    let mut events = log.iter().rev().map(|record| &record.event);
    match &order.wish {
        Wish::Create => true,
        Wish::Send { words, .. } | Wish::AddContext(words) => {
            events.any(|event| matches!(event, Event::Message(it) if *it.text == **words))
        }
        Wish::Command(command) => events.any(|event| {
            matches!(event, Event::Command { text, reply, .. }
                if (&**text, Some(&**reply)) == (*command, answer))
        }),
        Wish::Cancel if order.chat.is_helper() => true,
        Wish::Cancel => {
            let turn = events.find(|e| matches!(e, Event::TurnStarted | Event::TurnEnded { .. }));
            turn != Some(&Event::TurnStarted)
        }
        Wish::Decide(id, made) => events.any(|event| {
            matches!(event, Event::RequestClosed { request, decision: Some(decision), .. }
                if request == id && decision == made)
        }),
        Wish::FinishCall(call) => {
            events.any(|event| matches!(event, Event::CallFinished(it) if it.call == *call))
        }
        Wish::DeclareTools => events.any(|event| matches!(event, Event::ToolsDeclared { .. })),
    }
}

fn check_results(history: &History) {
    let mut owed = VecDeque::new();
    for entry in history.iter() {
        let lacks_text = matches!(entry, Entry::User { text, .. } if text.is_empty() || text.contains(">\n\n</context>"));
        assert!(!lacks_text, "a request has a message without its text");
        let result = if let Entry::Result(result) = entry { Some(result.call) } else { None };
        assert_eq!(result, owed.pop_front(), "a request parts a call from its result");
        if let Entry::Reply(reply) = entry {
            owed.extend(reply.calls.iter().map(|call| call.id));
        }
    }
    assert!(owed.is_empty(), "a request has a call with no result");
}

fn check_request(log: &mut Log, seq: usize, history: &History) {
    let word = |entry: &Entry| match entry.text() {
        text if text.starts_with("Plan mode is on") => Some(Mode::Plan),
        text if text.starts_with("Plan mode is off") => Some(Mode::Default),
        text => (text == plan_mode::APPROVED).then_some(Mode::Default),
    };
    let told = history.iter().rev().find_map(word).unwrap_or_default();
    assert_eq!(told, plan_mode::after(&log.records[..seq]), "the model is told the wrong mode");

    if let Some((last_seq, last)) = log.last_request.replace((seq, history.clone())) {
        let compacts =
            |r: &Record| matches!(r.event, Event::Trimmed { .. } | Event::Compacted { .. });
        let compacted = log.records[last_seq..seq].iter().any(compacts);
        assert!(compacted || history.starts_with(&last), "a request does not extend the last");
    }
}
