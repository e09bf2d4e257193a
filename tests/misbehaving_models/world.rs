//! Runs one seed.
//!
//! The runtime works until it needs the model or the person. Only then is anything drawn, so a seed
//! repeats its run, and each change to a file has one possible author.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use oda::model::Retry;
use oda::provider::{Format, Provider};
use oda::{
    Access, Agent, Chat, ChatId, Decision, Delivery, Draft, Event, Mode, NewChat, Pause, Runtime,
    SharedModel, workspace,
};

use crate::Tally;
use crate::check::Checker;
use crate::model::Model;
use crate::person::Editor;
use crate::wire::{Request, Responder, Server};

/// How many times the model or the person acts before both start to behave.
const MOVES: usize = 90;
/// A chat that is not stuck needs far fewer moves to finish.
const MOVES_TO_FINISH: usize = 20;
/// Only a run that is failing takes this long.
const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) const ACTIONS: &[&str] = &[
    "an edit during a model request",
    "an edit during an approval",
    "an edit during a review",
    "a cancel",
    "an interrupt",
    "a restart",
    "a fork",
];

/// What the chat waits for.
enum Wait {
    Model(Request, Responder),
    Person(Pause),
}

struct World<'a> {
    rng: Rng,
    folder: &'a Path,
    format: Format,
    server: Server,
    oda: Runtime,
    chat: Chat,
    /// The `seq` of the last event that was read, for the chat and each of its helpers.
    cursors: BTreeMap<ChatId, u64>,
    messages: u32,
    model: Model,
    editor: Editor,
    checker: Checker,
    tally: Tally,
}

pub(crate) fn run(seed: u64, format: Format) -> Tally {
    let folder = tempfile::tempdir().unwrap();
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    executor.block_on(async {
        let world = World::new(Rng::with_seed(seed), format, folder.path()).await;
        tokio::time::timeout(PATIENCE, world.run()).await.expect("the chat is stuck")
    })
}

async fn start(folder: &Path, format: Format, server: &Server) -> Runtime {
    let provider = Provider::new(format, "mock").base_url(&server.url).api_key("mock-key");
    let model = SharedModel::new(provider).retry(Retry::new(3, Duration::from_millis(1)));
    let agent =
        |name| Agent::new(name, model.clone()).tools(workspace::tools()).access(Access::Full);
    let builder = Runtime::builder().agent(agent("main").helper(agent("helper"))).threads(1);
    builder.data(folder.join("store")).workspace(folder.join("work")).start().await.unwrap()
}

impl<'a> World<'a> {
    async fn new(mut rng: Rng, format: Format, folder: &'a Path) -> Self {
        let access = rng.choice([Access::Ask, Access::Workspace, Access::Full]).unwrap();
        let editor = Editor::new(folder.join("work"), rng.fork());
        let server = Server::start(format).await;
        let oda = start(folder, format, &server).await;
        let chat = oda.open(NewChat::new().access(access)).await.unwrap();
        Self {
            model: Model::new(rng.fork(), format, access == Access::Full),
            checker: Checker::new(access, editor.files()),
            cursors: BTreeMap::from([(chat.id(), 0)]),
            messages: 0,
            tally: Tally::default(),
            rng,
            folder,
            format,
            server,
            oda,
            chat,
            editor,
        }
    }

    async fn run(mut self) -> Tally {
        for _ in 0..MOVES {
            let wait = self.wait().await;
            self.maybe_edit(&wait);
            self.draw_move(wait).await;
        }
        self.finish_turn().await;
        self.send("", Delivery::Steer).await;
        self.finish_turn().await;
        self.oda.shutdown().await;
        self.tally.merge(self.checker.into_tally())
    }

    /// Lets the runtime work until it needs someone, and has the checker judge what it did.
    async fn wait(&mut self) -> Wait {
        let wait = tokio::select! {
            (request, responder) = self.server.next() => Wait::Model(request, responder),
            pause = self.chat.paused() => Wait::Person(pause.unwrap()),
        };
        // Calls can still be running while a request is open.
        while self.read_events().await {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.checker.compare_files(self.editor.files());
        match &wait {
            Wait::Model(request, _) => self.checker.requested(request),
            Wait::Person(Pause::Ended(_) | Pause::New) => self.checker.idle(),
            Wait::Person(_) => {}
        }
        wait
    }

    /// Gives the checker the new events, and says whether a tool is still running.
    async fn read_events(&mut self) -> bool {
        // A model request does not wait for the events before it to be stored, but a view does.
        let view = self.chat.view().await.unwrap();
        let helpers = view.helpers.iter().map(|helper| helper.id);
        for id in [self.chat.id()].into_iter().chain(helpers) {
            // A fork lists helpers of the chat that it was made from.
            let Some(&(mut cursor)) = self.cursors.get(&id) else { continue };
            loop {
                let records = self.oda.chat(id).events(cursor, 1_000).await.unwrap();
                let Some(last) = records.last() else { break };
                cursor = last.seq;
                for record in records {
                    if let Event::HelperStarted { helper, .. } = record.event {
                        self.cursors.insert(helper, 0);
                    }
                    self.checker.event(id, &record.event);
                }
            }
            self.cursors.insert(id, cursor);
        }
        self.checker.is_tool_running()
    }

    fn maybe_edit(&mut self, wait: &Wait) {
        let (percent, moment) = match wait {
            Wait::Model(..) => (25, "an edit during a model request"),
            Wait::Person(Pause::Approval(_)) => (50, "an edit during an approval"),
            Wait::Person(Pause::Review(_)) => (50, "an edit during a review"),
            Wait::Person(_) => (25, "an edit between turns"),
        };
        if self.rng.u8(..100) < percent {
            self.tally.count(moment);
            self.editor.edit(&mut self.tally);
            self.checker.person_edited(self.editor.files());
        }
    }

    /// A request that is not answered keeps its connection until the runtime has given it up.
    async fn draw_move(&mut self, wait: Wait) {
        let draw = self.rng.u8(..100);
        match wait {
            _ if draw < 3 => self.restart().await,
            Wait::Person(Pause::Ended(_) | Pause::New) => match draw {
                ..15 => self.fork().await,
                15..30 => drop(self.chat.send("/compact").await.unwrap()),
                30..55 => self.send("/plan ", Delivery::Steer).await,
                _ => self.send("", Delivery::Steer).await,
            },
            _ if draw < 5 => {
                self.tally.count("a cancel");
                self.chat.cancel().await.unwrap();
            }
            _ if draw < 7 => {
                self.tally.count("an interrupt");
                self.send("", Delivery::Interrupt).await;
            }
            Wait::Model(request, responder) => {
                let planning = self.chat.view().await.unwrap().mode == Mode::Plan;
                let reply = self.model.reply(&request, planning, &mut self.tally);
                responder.send(&reply);
                self.checker.replied(request, reply);
            }
            Wait::Person(Pause::Review(review)) => match draw {
                ..20 => self.send("", Delivery::Steer).await,
                20..30 => self.oda.decide(review.id, Decision::close()).await.unwrap(),
                30..50 => self.oda.decide(review.id, Decision::keep_planning("")).await.unwrap(),
                _ => self.oda.decide(review.id, Decision::approve()).await.unwrap(),
            },
            Wait::Person(Pause::Approval(approval)) => {
                let decision = if draw < 25 { Decision::deny("") } else { Decision::approve() };
                self.oda.decide(approval.id, decision).await.unwrap();
            }
            Wait::Person(pause) => panic!("no reply asked for {pause:?}"),
        }
    }

    /// The model answers soundly and the person approves, until the chat is idle.
    async fn finish_turn(&mut self) {
        for _ in 0..MOVES_TO_FINISH {
            match self.wait().await {
                Wait::Model(request, responder) => {
                    let reply = self.model.answer();
                    responder.send(&reply);
                    self.checker.replied(request, reply);
                }
                Wait::Person(Pause::Review(request) | Pause::Approval(request)) => {
                    self.oda.decide(request.id, Decision::approve()).await.unwrap();
                }
                Wait::Person(_) => return,
            }
        }
        panic!("the turn does not end");
    }

    async fn send(&mut self, command: &str, delivery: Delivery) {
        self.messages += 1;
        let text = format!("Message {:04}", self.messages);
        self.chat.send(Draft::new(format!("{command}{text}")).delivery(delivery)).await.unwrap();
        self.checker.sent(text);
    }

    async fn restart(&mut self) {
        self.tally.count("a restart");
        self.oda.shutdown().await;
        self.oda = start(self.folder, self.format, &self.server).await;
        self.chat = self.oda.chat(self.chat.id());
    }

    /// Goes on in a copy of the chat as it is, or as it was at an earlier point.
    async fn fork(&mut self) {
        self.tally.count("a fork");
        let newest = self.cursors[&self.chat.id()];
        let seq = self.rng.bool().then(|| 1 + (newest as f64 * self.rng.f64()) as u64);
        self.chat = self.chat.fork(seq).await.unwrap();
        let view = self.chat.view().await.unwrap();
        self.cursors = BTreeMap::from([(view.id, view.seq)]);
        self.checker.forked(view.id, view.mode);
    }
}
