//! A helper starts once and reports once for each piece of work, and none outlives its caller.

use oda_chat::{ChatId, Event, HelperStatus, Limits, Mode, Outcome, Record};

use super::{Log, Tree};

fn is_running(log: &Log) -> bool {
    log.events().next_back() != Some(&Event::Reported)
}

pub(super) fn running(tree: &Tree) -> Vec<ChatId> {
    let helpers = tree.logs.iter().filter(|(chat, log)| chat.is_helper() && is_running(log));
    helpers.map(|(chat, _)| *chat).collect()
}

fn caller(tree: &Tree, chat: ChatId) -> Option<ChatId> {
    match &tree.logs[&chat].records[0].event {
        Event::Opened(opening) => opening.caller,
        other => panic!("{chat} starts with {other:?}"),
    }
}

fn settled_mode(records: &[Record]) -> Mode {
    let mode = |record: &Record| match record.event {
        Event::ModeChanged { mode, .. } => Some(mode),
        _ => None,
    };
    records.iter().rev().find_map(mode).unwrap_or_default()
}

pub(super) fn check(tree: &Tree, root: ChatId, limits: &Limits) {
    assert!(running(tree).len() <= limits.running_helpers, "too many helpers run");
    for event in tree.logs.values().flat_map(Log::events) {
        if let Event::HelperStarted { helper, .. } = event {
            assert!(tree.logs.contains_key(helper), "{helper} was started and has no log");
        }
    }
    for (&helper, log) in tree.logs.iter().filter(|(chat, _)| chat.is_helper()) {
        let callers: Vec<_> =
            std::iter::successors(caller(tree, helper), |&c| caller(tree, c)).collect();
        assert!(callers.len() <= limits.helper_depth, "{helper} is too deep");
        let above = &tree.logs[&callers[0]];
        assert!(!is_running(log) || is_running(above), "{helper} outlives its caller");

        let starts = above.own().iter().filter(
            |record| matches!(record.event, Event::HelperStarted { helper: it, .. } if it == helper),
        );
        let mut ends = above.own().iter().filter_map(|record| match record.event {
            Event::HelperEnded { helper: it, status, .. } if it == helper => {
                Some((record.at_ms, status))
            }
            _ => None,
        });
        let pieces: Vec<_> = log.own().split_inclusive(|r| r.event == Event::Reported).collect();
        assert_eq!(starts.clone().count(), pieces.len(), "{helper} was not started once");
        for (start, piece) in starts.zip(pieces) {
            let (first, last) = (&piece[0], &piece[piece.len() - 1]);
            assert_eq!(start.at_ms, first.at_ms, "{helper} started apart from its caller");
            let given = piece.iter().find(|r| matches!(r.event, Event::Message(_))).unwrap();
            if above.parts().0.is_empty() {
                let wanted = settled_mode(&above.records[..start.seq as usize]);
                assert_eq!(settled_mode(&log.records[..given.seq as usize]), wanted, "{helper}");
            }
            check_not_cancelled(&tree.logs[&root], piece);
            if last.event == Event::Reported {
                let (at_ms, status) = ends.next().expect("its caller hears that a helper ended");
                assert_eq!(at_ms, last.at_ms, "{helper} ended apart from its caller");
                if status == HelperStatus::Done {
                    check_report(piece, above);
                }
            }
        }
        assert_eq!(ends.next(), None, "{helper} ended twice");
    }
}

fn check_not_cancelled(root: &Log, piece: &[Record]) {
    let last = &piece[piece.len() - 1];
    let ended_ms = if last.event == Event::Reported { last.at_ms } else { u64::MAX };
    let cancels = |record: &Record| {
        matches!(record.event, Event::TurnEnded { outcome: Outcome::Cancelled, .. })
            && (piece[0].at_ms..ended_ms).contains(&record.at_ms)
    };
    assert!(!root.own().iter().any(cancels), "a helper outlives a cancel");
}

fn check_report(piece: &[Record], caller: &Log) {
    const OWN_BYTES: usize = "answer 0123456789abcdef".len();
    let answer = piece.iter().rev().find_map(|record| match &record.event {
        Event::Reply(reply) => reply.text.get(..OWN_BYTES),
        _ => None,
    });
    let answer = answer.expect("a helper that is done has answered");
    let reports = caller.events().filter(|event| match event {
        Event::CallFinished(result) => result.text.starts_with(answer),
        Event::Message(message) => message.text.starts_with(answer),
        _ => false,
    });
    assert_eq!(reports.count(), 1, "a report arrives once");
}
