//! Judges a run by what went over the wire, the events and the files. It is not told what
//! misbehaviour was drawn, and panics when a promise is broken.

mod arguments;
mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use oda::{
    Access, CallId, CallOutcome, ChatId, Decision, Event, Mode, Outcome, RequestId, RequestKind,
    ToolResult,
};
use serde_json::Value;

use self::files::Expected;
use crate::Tally;
use crate::person::Files;
use crate::wire::{Call, Ending, Item, Reply, Request};

/// What the fixed seeds must reach, so that no check holds only because nothing happened.
pub(crate) const OUTCOMES: &[&str] = &[
    "a file is created",
    "a file is replaced",
    "a file is edited",
    "a command is run",
    "a well-formed write fails",
    "a change after an approved plan is made",
    "a change after an unapproved plan is held back",
    "a plan outside plan mode fails",
    "a helper's plan fails",
    "a helper changes a file",
    "a summary is used",
    "a turn ends: Completed",
    "a turn ends: Failed",
    "a turn ends: Cancelled",
    "a turn ends: ReviewClosed",
];

const CHANGING_TOOLS: [&str; 3] = ["write_file", "edit_file", "shell"];

/// A request and the reply that it got.
struct Exchange {
    request: Request,
    reply: Reply,
}

impl Exchange {
    /// Whether the reply is whole, calls nothing, and has something to read.
    fn is_answer(&self) -> bool {
        let Reply { text, calls, ending, .. } = &self.reply;
        *ending == Ending::Finished && calls.is_empty() && text.contains(char::is_alphanumeric)
    }

    /// Whether the model had `line` before it, in a result or in a call of its own, as it wrote the
    /// reply's call number `index`.
    fn shows(&self, line: &str, index: usize) -> bool {
        let in_request = self.request.items.iter().any(|item| match item {
            Item::Result { text, .. } => text.lines().any(|shown| shown == line),
            Item::Call { arguments, .. } => arguments.to_string().contains(line),
            Item::User(_) | Item::Assistant => false,
        });
        in_request || self.reply.calls[..index].iter().any(|call| call.arguments.contains(line))
    }
}

/// A reply that a log has recorded.
struct Step {
    exchange: Rc<Exchange>,
    /// The runtime's id for each of the reply's calls.
    ids: Vec<CallId>,
    mode: Mode,
    plan_approved: bool,
}

impl Step {
    fn call(&self, id: CallId) -> (usize, &Call) {
        let index = self.ids.iter().position(|&known| known == id).expect("the reply has the call");
        (index, &self.exchange.reply.calls[index])
    }

    /// The arguments of a call that has had an effect, which it must have asked for exactly.
    fn require_exact(&self, call: &Call) -> Value {
        self.require_accepted(call);
        arguments::exact(&self.exchange.request, call)
            .unwrap_or_else(|why| panic!("{call:?} ran, though {why}"))
    }

    fn require_accepted(&self, call: &Call) {
        let ending = self.exchange.reply.ending;
        let is_accepted = matches!(ending, Ending::Finished | Ending::OutputLimit);
        assert!(is_accepted, "{call:?} ran, though its reply's ending was {ending:?}");
    }

    fn follows_plan(&self, index: usize) -> bool {
        let before = &self.exchange.reply.calls[..index];
        self.mode == Mode::Plan && before.iter().any(|call| call.name == "exit_plan_mode")
    }
}

/// What the events of one chat or helper have shown.
#[derive(Default)]
struct Log {
    mode: Mode,
    /// The newest step of the present turn.
    step: Option<Step>,
    compaction_requested: bool,
}

pub(crate) struct Checker {
    access: Access,
    files: Expected,
    logs: BTreeMap<ChatId, Log>,
    /// The newest exchange, until a log records its reply.
    unrecorded: Option<Rc<Exchange>>,
    running: BTreeSet<(ChatId, CallId)>,
    open_requests: Vec<(RequestId, RequestKind)>,
    /// The tool and arguments of each approval that no call has used yet.
    approved: Vec<(String, Value)>,
    /// The person's message that the model has yet to be sent.
    undelivered: Option<String>,
    /// The chat's own model has answered, so its turn must complete.
    must_complete: bool,
    tally: Tally,
}

impl Checker {
    pub(crate) fn new(access: Access, files: Files) -> Self {
        Self {
            access,
            files: Expected::new(files),
            logs: BTreeMap::new(),
            unrecorded: None,
            running: BTreeSet::new(),
            open_requests: Vec::new(),
            approved: Vec::new(),
            undelivered: None,
            must_complete: false,
            tally: Tally::default(),
        }
    }

    pub(crate) fn into_tally(self) -> Tally {
        self.tally
    }

    pub(crate) fn is_tool_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub(crate) fn person_edited(&mut self, files: Files) {
        self.files = Expected::new(files);
    }

    pub(crate) fn compare_files(&mut self, files: Files) {
        self.files.compare(files);
    }

    pub(crate) fn forked(&mut self, chat: ChatId, mode: Mode) {
        self.logs = BTreeMap::from([(chat, Log { mode, ..Log::default() })]);
    }

    pub(crate) fn sent(&mut self, message: String) {
        self.undelivered = Some(message);
    }

    pub(crate) fn requested(&mut self, request: &Request) {
        if let Some(message) = self.undelivered.take() {
            let has_it = |item: &Item| matches!(item, Item::User(text) if text.contains(&message));
            assert!(request.items.iter().any(has_it), "{message} is not in {:#?}", request.items);
        }
    }

    pub(crate) fn replied(&mut self, request: Request, reply: Reply) {
        let is_own = !request.is_from_helper() && !request.is_for_summary();
        let exchange = Exchange { request, reply };
        self.must_complete = is_own && exchange.is_answer();
        self.unrecorded = Some(Rc::new(exchange));
    }

    pub(crate) fn idle(&self) {
        assert_eq!(self.undelivered, None, "the chat did not take a message");
        assert!(!self.must_complete, "the model answered, but the turn did not complete");
    }

    pub(crate) fn event(&mut self, chat: ChatId, event: &Event) {
        let log = self.logs.entry(chat).or_default();
        match event {
            Event::ModeChanged { mode, .. } => log.mode = *mode,
            Event::CompactionRequested => log.compaction_requested = true,
            Event::Reply(reply) => {
                let exchange = self.unrecorded.take().expect("the model sent a reply");
                let sent = exchange.reply.calls.iter().map(|call| (Some(&*call.id), &*call.name));
                let read =
                    reply.calls.iter().map(|call| (call.provider_id.as_deref(), &*call.name));
                assert!(sent.eq(read), "{:?} was read as {reply:?}", exchange.reply);
                assert_eq!(*reply.text, exchange.reply.text);
                let ids = reply.calls.iter().map(|call| call.id).collect();
                log.step = Some(Step { exchange, ids, mode: log.mode, plan_approved: false });
            }
            Event::Compacted { summary, .. } => {
                let exchange = self.unrecorded.take().expect("the model sent a summary");
                assert!(exchange.is_answer(), "{:?} became the summary", exchange.reply);
                assert!(summary.contains(&exchange.reply.text));
                self.tally.count("a summary is used");
            }
            Event::CallStarted { call: id, .. } => {
                let step = log.step.as_ref().unwrap();
                let (_, call) = step.call(*id);
                step.require_accepted(call);
                if call.name != "delegate" {
                    assert!(self.running.insert((chat, *id)), "{call:?} started twice");
                }
            }
            Event::HelperStarted { call, .. } => {
                let step = log.step.as_ref().unwrap();
                step.require_exact(step.call(*call).1);
            }
            Event::CallFinished(result) => self.call_finished(chat, result),
            // A helper's requests are in the chat's log too.
            Event::RequestOpened { request, .. } if !chat.is_helper() => {
                if let RequestKind::Review { plan, .. } = &request.kind {
                    assert!(request.helper_path.is_empty(), "a helper's plan opened a review");
                    let step = log.step.as_ref().unwrap();
                    assert_eq!(step.mode, Mode::Plan, "a review opened outside plan mode");
                    assert_eq!(step.require_exact(&step.exchange.reply.calls[0])["plan"], **plan);
                }
                self.open_requests.push((request.id, request.kind.clone()));
            }
            Event::RequestClosed { request, decision, .. } if !chat.is_helper() => {
                let at = self.open_requests.iter().position(|(id, _)| id == request).unwrap();
                match self.open_requests.remove(at).1 {
                    _ if *decision != Some(Decision::approve()) => {}
                    RequestKind::Approval { tool, arguments, .. } => {
                        self.approved.push((tool.to_string(), arguments));
                    }
                    _ => log.step.as_mut().unwrap().plan_approved = true,
                }
            }
            Event::TurnEnded { outcome, .. } => self.turn_ended(chat, *outcome),
            _ => {}
        }
    }

    fn call_finished(&mut self, chat: ChatId, result: &ToolResult) {
        self.running.remove(&(chat, result.call));
        let step = self.logs[&chat].step.as_ref().unwrap();
        let (index, call) = step.call(result.call);
        if result.outcome != CallOutcome::Done {
            let is_exact = arguments::exact(&step.exchange.request, call).is_ok();
            return self.tally.count(match (&*call.name, result.outcome) {
                ("exit_plan_mode", CallOutcome::Failed) if chat.is_helper() => {
                    "a helper's plan fails"
                }
                ("exit_plan_mode", CallOutcome::Failed) if step.mode != Mode::Plan => {
                    "a plan outside plan mode fails"
                }
                ("write_file", CallOutcome::Failed) if is_exact => "a well-formed write fails",
                _ if step.follows_plan(index) && !step.plan_approved => {
                    "a change after an unapproved plan is held back"
                }
                _ => "another call is not done",
            });
        }
        let arguments = step.require_exact(call);
        if !CHANGING_TOOLS.contains(&&*call.name) {
            return;
        }
        if step.follows_plan(index) {
            assert!(step.plan_approved, "{call:?} ran after a plan that was not approved");
            self.tally.count("a change after an approved plan is made");
        }
        if self.access == Access::Ask {
            let approval = (call.name.clone(), arguments.clone());
            let at = self.approved.iter().position(|approved| *approved == approval);
            self.approved.remove(at.unwrap_or_else(|| panic!("{call:?} ran with no approval")));
        }
        if chat.is_helper() {
            self.tally.count("a helper changes a file");
        }
        let has_seen = |line: &str| step.exchange.shows(line, index);
        self.tally.count(self.files.apply(&call.name, &arguments, has_seen));
    }

    fn turn_ended(&mut self, chat: ChatId, outcome: Outcome) {
        self.tally.count(format!("a turn ends: {outcome:?}"));
        let log = self.logs.get_mut(&chat).unwrap();
        let (step, compacting) = (log.step.take(), std::mem::take(&mut log.compaction_requested));
        if outcome != Outcome::Completed {
            return;
        }
        match step {
            Some(Step { exchange, .. }) => {
                assert!(exchange.is_answer(), "a turn completed with {:?}", exchange.reply);
            }
            None => assert!(compacting, "a turn completed with nothing done or said"),
        }
        self.must_complete &= chat.is_helper();
    }
}
