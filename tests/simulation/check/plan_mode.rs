//! The mode changes when the specification says, and at no other time.

use oda_chat::{ChatId, Choice, Event, Mode, Record, RequestKind};

use super::Tree;

pub(super) const APPROVED: &str =
    "Plan approved — plan mode exited; carry out the plan starting with your next step.";

/// The mode of the step that follows these events, if no switch waits.
pub(super) fn after(records: &[Record]) -> Mode {
    let mode = |record: &Record| match &record.event {
        Event::ModeChanged { mode, .. } => Some(*mode),
        Event::CallFinished(result) if &*result.text == APPROVED => Some(Mode::Default),
        _ => None,
    };
    records.iter().rev().find_map(mode).unwrap_or_default()
}

#[derive(Debug, Default)]
struct Chat {
    mode: Mode,
    busy: bool,
    open_calls: usize,
    approved: bool,
    /// The newest switch that has not taken effect.
    switch: Option<Mode>,
    notice_due: Option<&'static str>,
}

impl Chat {
    fn pending(&self) -> Option<Mode> {
        self.switch.filter(|&to| to != if self.approved { Mode::Default } else { self.mode })
    }

    fn command(&mut self, to: Mode) -> &'static str {
        let reply = match (to, self.busy, self.mode) {
            (Mode::Plan, false, _) => "Plan mode on. Use /plan off to leave.",
            (Mode::Plan, true, _) => {
                "Entering plan mode (applies from the next step). Use /plan off to leave."
            }
            (_, false, Mode::Plan) => "Plan mode off.",
            (_, true, Mode::Plan) => "Leaving plan mode (applies from the next step).",
            _ if self.pending().is_some() => "Plan mode entry cancelled.",
            _ => "Plan mode is already inactive.",
        };
        self.switch = Some(to);
        reply
    }

    fn changed(&mut self, to: Mode) {
        assert_eq!(self.open_calls, 0, "the mode changed within a step");
        if self.approved {
            assert_eq!(to, Mode::Default, "an approval takes effect first");
        } else {
            assert_eq!(self.pending(), Some(to), "nobody asked for this mode");
            self.notice_due = self.busy.then_some(match to {
                Mode::Plan => "This session was switched to plan mode.",
                Mode::Default => "This session was switched back to the default mode.",
            });
        }
        (self.mode, self.approved) = (to, false);
    }
}

pub(super) fn check(tree: &Tree, root: ChatId) {
    let log = &tree.logs[&root];
    let Event::Opened(opening) = &log.records[0].event else { panic!("{root} was never opened") };
    let mut chat = Chat { mode: after(log.parts().0), ..Chat::default() };
    let (mut review, mut last_ms) = (None, 0);
    for moment in log.moments() {
        let since = std::mem::replace(&mut last_ms, moment[0].at_ms)..moment[0].at_ms;
        if tree.dropped_at_ms.iter().any(|at_ms| since.contains(at_ms)) {
            chat.switch = None;
        }
        let mut step_ended = false;
        for Record { seq, event, .. } in moment {
            match event {
                Event::Command { text, reply, .. } if text.starts_with("/plan") => {
                    let to = if &**text == "/plan" { Mode::Plan } else { Mode::Default };
                    assert_eq!(&**reply, chat.command(to), "event {seq} of {root}");
                    step_ended = false;
                }
                Event::ModeChanged { mode, .. } => chat.changed(*mode),
                Event::Notice { text, .. } if text.starts_with("This session") => {
                    assert_eq!(chat.notice_due.take(), Some(&**text));
                }
                Event::TurnStarted => chat.busy = true,
                Event::TurnEnded { .. } => (chat.busy, step_ended) = (false, true),
                Event::Reply(reply) => {
                    chat.open_calls = reply.calls.len();
                    step_ended = chat.open_calls == 0;
                }
                Event::CallFinished(_) => {
                    chat.open_calls -= 1;
                    step_ended = chat.open_calls == 0;
                }
                Event::RequestOpened { request, .. } => {
                    assert!(!opening.unattended, "an unattended chat asks");
                    if !matches!(request.kind, RequestKind::Approval { .. }) {
                        assert_eq!(request.id.0.chat, root, "a helper reviews or asks");
                    }
                    if matches!(request.kind, RequestKind::Review { .. }) {
                        assert_eq!((chat.mode, review.replace(request.id)), (Mode::Plan, None));
                    }
                }
                Event::RequestClosed { request, decision, .. } if review == Some(*request) => {
                    review = None;
                    if decision.as_ref().is_some_and(|it| it.choice == Some(Choice::Approve)) {
                        (chat.approved, chat.switch) = (true, None);
                    }
                }
                _ => {}
            }
            let joined = match event {
                Event::MessageJoined { message, .. } => &log.records[*message as usize - 1].event,
                Event::Message(message) if message.waiting.is_none() => event,
                _ => continue,
            };
            let planned = matches!(joined, Event::Message(message) if message.planned);
            assert!(!planned || chat.mode == Mode::Plan, "a task of /plan runs unplanned");
        }
        let settled = chat.pending().is_none() && !chat.approved;
        assert!(settled || (chat.busy && !step_ended), "a change outlives its step: {chat:?}");
        assert_eq!(chat.notice_due, None, "a switch has no notice");
        assert!(review.is_none() || chat.pending().is_none(), "/plan off left a review open");
    }
}
