//! A chat tree with its logs, whose jobs a test ends by hand.
//!
//! Every test also checks that states equal the folds of their logs' JSON, that each call in a
//! model request has its result, and that outside compaction a request extends the one before.

mod cast;
mod reading;

use std::collections::BTreeMap;

use oda_chat::*;
use serde_json::json;

pub(crate) use cast::*;

struct Log {
    json: Vec<String>,
    fold: State,
    last_request: History,
}

pub(crate) struct Chat {
    pub(crate) id: ChatId,
    pub(crate) tree: Tree,
    pub(crate) roster: Roster,
    pub(crate) now_ms: u64,
    pub(crate) draining: bool,
    pub(crate) setup_tokens: u64,
    pub(crate) at_capacity: Option<&'static str>,
    /// What a precheck finds. It and loading a helper end at once.
    pub(crate) precheck: fn(&ToolCall) -> Precheck,
    pub(crate) jobs: Vec<(ChatId, Job)>,
    /// Every start of a tool.
    pub(crate) runs: Vec<CallRef>,
    pub(crate) model_requests: usize,
    pub(crate) blobs: BTreeMap<Digest, Vec<u8>>,
    /// In the order in which they were opened.
    pub(crate) helpers: Vec<ChatId>,
    logs: BTreeMap<ChatId, Log>,
}

impl Chat {
    /// An idle chat with full access.
    pub(crate) fn new() -> Self {
        Self::opened(|_| {})
    }

    pub(crate) fn opened(change: impl FnOnce(&mut Opening)) -> Self {
        let mut opening = Opening::new("main", "ana");
        change(&mut opening);
        let mut chat = Self::empty(ChatId::from_parts(1, 0), team());
        let id = chat.id;
        chat.commit(|tree, env, out| *tree = Tree::open(id, opening, None, env, out).unwrap());
        chat
    }

    /// A chat whose first model request is in flight, after these commands.
    pub(crate) fn after(commands: &[&str]) -> Self {
        let mut chat = Self::new();
        for command in commands.iter().chain(&["the task"]) {
            chat.send(*command);
        }
        chat
    }

    pub(crate) fn busy() -> Self {
        Self::after(&[])
    }

    pub(crate) fn planning() -> Self {
        Self::after(&["/plan"])
    }

    pub(crate) fn reviewing() -> Self {
        let mut chat = Self::planning();
        chat.reply(present(PLAN));
        chat
    }

    fn empty(id: ChatId, roster: Roster) -> Self {
        Self {
            id,
            tree: Tree::restore(vec![State::new(id)]),
            roster,
            now_ms: 1_000,
            draining: false,
            setup_tokens: 0,
            at_capacity: None,
            precheck: |_| Precheck::default(),
            jobs: Vec::new(),
            runs: Vec::new(),
            model_requests: 0,
            blobs: BTreeMap::new(),
            helpers: Vec::new(),
            logs: BTreeMap::new(),
        }
    }

    fn commit<T>(&mut self, change: impl FnOnce(&mut Tree, Env<'_>, &mut Output) -> T) -> T {
        let Self { now_ms, draining, at_capacity, .. } = *self;
        let mut out = Output::default();
        let env = Env { roster: &self.roster, now_ms, draining, at_capacity };
        let answer = change(&mut self.tree, env, &mut out);
        self.blobs.extend(out.blobs.into_iter().map(|(digest, bytes)| (digest, bytes.to_vec())));
        for (chat, record) in out.records {
            self.append(chat, serde_json::to_string(&record).unwrap());
        }
        for (chat, log) in &self.logs {
            if let Some(state) = self.tree.state(*chat) {
                let snapshot: State = serde_json::from_slice(&serde_json::to_vec(state).unwrap())
                    .expect("a snapshot can be read back");
                assert_eq!(snapshot, log.fold, "a snapshot equals the fold of its log");
            }
        }
        let mut answered = Vec::new();
        for (chat, effect) in out.effects {
            match effect {
                Effect::Start(job) => answered.extend(self.start(chat, job).map(|i| (chat, i))),
                Effect::Abort(job) => self.jobs.retain(|running| *running != (chat, job)),
                Effect::StopHelper(helper) => {
                    assert!(self.jobs.iter().all(|(of, _)| *of != helper))
                }
            }
        }
        answered.into_iter().for_each(|(chat, input)| self.input(chat, input));
        answer
    }

    fn append(&mut self, chat: ChatId, json: String) {
        let record: Record = serde_json::from_str(&json).expect("an event can be read back");
        let log = self.logs.entry(chat).or_insert_with(|| {
            self.helpers.extend(chat.is_helper().then_some(chat));
            Log { json: Vec::new(), fold: State::new(chat), last_request: History::default() }
        });
        log.json.push(json);
        log.fold.apply(&record);
        assert_eq!(record.seq, log.json.len() as u64);
        if matches!(record.event, Event::Trimmed { .. } | Event::Compacted { .. }) {
            log.last_request = History::default();
        }
    }

    fn start(&mut self, chat: ChatId, job: Job) -> Option<Input> {
        match self.tree.work(chat, job, &self.roster)? {
            Work::Precheck(work) => {
                let call = work.call();
                let found = Precheck { access: work.access, ..(self.precheck)(call) };
                return Some(Input::Prechecked(call.id, Box::new(found)));
            }
            Work::Load(call, helper) => {
                return Some(Input::Loaded(call, Ok(Box::new(self.logs[&helper].fold.clone()))));
            }
            Work::Tool(work, _) => self.runs.push(CallRef { chat, call: work.call().id }),
            Work::Model(ModelWork { purpose: Purpose::Reply, .. }) => {
                let log = self.logs.get_mut(&chat).unwrap();
                let request = log.fold.history().clone();
                assert_calls_have_results(&request);
                assert!(request.starts_with(&log.last_request), "a request only grows");
                log.last_request = request;
                self.model_requests += 1;
            }
            Work::Model(ModelWork { purpose: Purpose::Summary { entries }, .. }) => {
                assert_calls_have_results(&self.history_of(chat)[..entries])
            }
            Work::ReadMessage(attempt, seq) => {
                let event: serde_json::Value =
                    serde_json::from_str(&self.logs[&chat].json[seq as usize - 1]).unwrap();
                return Some(Input::MessageRead(
                    attempt,
                    Ok(event["text"].as_str().unwrap().into()),
                ));
            }
            Work::Notify(..) => {}
        }
        self.jobs.push((chat, job));
        None
    }

    /// Forgets all that is not in the logs, and resumes.
    pub(crate) fn restart(&mut self) {
        let mut states = vec![self.logs[&self.id].fold.clone()];
        let mut next = 0;
        while let Some(state) = states.get(next) {
            let below: Vec<_> = state.running_helpers().collect();
            states.extend(below.iter().map(|helper| self.logs[helper].fold.clone()));
            next += 1;
        }
        (self.tree, self.draining) = (Tree::restore(states), false);
        self.jobs.clear();
        self.input(self.id, Input::Tick);
    }

    /// A new chat from the first `seq` events of this one.
    pub(crate) fn fork(&self, seq: u64) -> Self {
        let mut fork =
            Self::empty(ChatId::from_parts(self.id.parts().0 + 1, 0), self.roster.clone());
        for json in &self.logs[&self.id].json[..seq as usize] {
            fork.append(fork.id, json.clone());
        }
        let copy = fork.logs[&fork.id].fold.clone();
        assert!(copy.is_between_steps());
        fork.commit(|tree, env, out| *tree = Tree::fork(copy, self.id, env, out));
        fork
    }

    pub(crate) fn input(&mut self, chat: ChatId, input: Input) {
        self.commit(|tree, env, out| tree.handle(chat, input, env, out));
    }

    pub(crate) fn pass_ms(&mut self, ms: u64) {
        self.now_ms += ms;
        self.input(self.id, Input::Tick);
    }

    pub(crate) fn act_on(&mut self, chat: ChatId, action: Action) -> Result<Option<Text>, Error> {
        self.commit(|tree, env, out| tree.act(chat, action, None, env, out))
    }

    pub(crate) fn act(&mut self, action: Action) -> Result<Option<Text>, Error> {
        self.act_on(self.id, action)
    }

    pub(crate) fn keyed(&mut self, key: &str, action: Action) -> Result<Option<Text>, Error> {
        let (id, key) = (self.id, IdempotencyKey::new("ana", key, &action));
        self.commit(|tree, env, out| tree.act(id, action, Some(key), env, out))
    }

    /// Gives a command's reply, and nothing for a message.
    #[track_caller]
    pub(crate) fn send(&mut self, draft: impl Into<Draft>) -> String {
        self.act(Action::Send(draft.into())).unwrap().as_deref().unwrap_or_default().to_owned()
    }

    /// Gives the refusal of an action, which must have stored nothing.
    #[track_caller]
    pub(crate) fn refuse(&mut self, action: Action) -> Error {
        let stored = |chat: &Self| (chat.view(), chat.blobs.len());
        let before = stored(self);
        let refusal = self.act(action).unwrap_err();
        assert_eq!(stored(self), before);
        refusal
    }

    #[track_caller]
    pub(crate) fn refuse_send(&mut self, draft: impl Into<Draft>) -> Error {
        self.refuse(Action::Send(draft.into()))
    }

    pub(crate) fn cancel(&mut self) {
        self.act(Action::Cancel).unwrap();
    }

    pub(crate) fn decide_as(
        &mut self,
        user: &str,
        request: RequestId,
        decision: Decision,
    ) -> Result<(), ErrorKind> {
        let action = Action::Decide { request, decision, by: Some(user.into()) };
        self.act(action).map(drop).map_err(|refusal| refusal.kind())
    }

    /// Answers the oldest open request.
    #[track_caller]
    pub(crate) fn decide(&mut self, decision: Decision) {
        self.decide_as("ana", self.request().id, decision).unwrap();
    }

    /// The model request that `chat` has in flight.
    pub(crate) fn asking(&self, chat: ChatId) -> Option<Attempt> {
        self.jobs.iter().find_map(|(of, job)| match job {
            Job::Model(attempt) if *of == chat => Some(*attempt),
            _ => None,
        })
    }

    /// How many entries the root's request in flight summarises, if it does.
    pub(crate) fn summarising(&self) -> Option<usize> {
        match self.tree.work(self.id, Job::Model(self.asking(self.id)?), &self.roster)? {
            Work::Model(ModelWork { purpose: Purpose::Summary { entries }, .. }) => Some(entries),
            _ => None,
        }
    }

    #[track_caller]
    pub(crate) fn end_request(&mut self, chat: ChatId, input: impl FnOnce(Attempt) -> Input) {
        let attempt = self.asking(chat).expect("a model request is in flight");
        self.end_job(chat, Job::Model(attempt), input(attempt));
    }

    #[track_caller]
    pub(crate) fn end_job(&mut self, chat: ChatId, job: Job, input: Input) {
        let running = self.jobs.iter().position(|running| *running == (chat, job));
        self.jobs.remove(running.expect("the job is running"));
        self.input(chat, input);
    }

    #[track_caller]
    pub(crate) fn reply_as(&mut self, chat: ChatId, reply: Reply) {
        assert!(chat != self.id || self.summarising().is_none(), "a summary is wanted");
        let setup = SetupUsed { tokens: self.setup_tokens, ..SetupUsed::default() };
        self.end_request(chat, |attempt| Input::Replied { attempt, setup, reply, answer: None });
    }

    #[track_caller]
    pub(crate) fn reply(&mut self, reply: Reply) {
        self.reply_as(self.id, reply);
    }

    #[track_caller]
    pub(crate) fn say(&mut self, text: &str) {
        self.reply(Reply::say(text));
    }

    #[track_caller]
    pub(crate) fn end_call(&mut self, chat: ChatId, call: u64, end: CallEnd) {
        self.end_job(chat, Job::Tool(CallId(call)), Input::CallEnded(CallId(call), end));
    }

    #[track_caller]
    pub(crate) fn finish(&mut self, call: u64, text: &str) {
        self.end_call(self.id, call, CallEnd::Done(text.into(), Vec::new(), None));
    }

    /// A whole step, which reads `text`.
    #[track_caller]
    pub(crate) fn step(&mut self, text: &str) {
        self.reply(Reply::call("read", json!({ "after": self.view().seq })));
        self.finish(self.running()[0], text);
    }

    /// Has the newest job produce `text`, without ending.
    pub(crate) fn produce(&mut self, text: &'static str) {
        let &(chat, job) = self.jobs.last().expect("a job runs");
        match self.tree.work(chat, job, &self.roster) {
            Some(Work::Model(ModelWork { partial, .. }) | Work::Tool(_, partial)) => {
                partial.offer(|| text.into())
            }
            other => panic!("{other:?} has no output"),
        }
    }

    /// The calls whose tools run now, in any chat of the tree.
    pub(crate) fn running(&self) -> Vec<u64> {
        let tool =
            |(_, job): &(_, Job)| if let Job::Tool(call) = job { Some(call.0) } else { None };
        self.jobs.iter().filter_map(tool).collect()
    }

    pub(crate) fn main_agent(&mut self) -> &mut Profile {
        self.roster.agents.get_mut("main").unwrap()
    }
}

fn assert_calls_have_results(history: &[Entry]) {
    let mut owed = std::collections::VecDeque::new();
    for entry in history {
        let result = if let Entry::Result(result) = entry { Some(result.call) } else { None };
        assert_eq!(result, owed.pop_front(), "results follow their calls, in order");
        if let Entry::Reply(reply) = entry {
            owed.extend(reply.calls.iter().map(|call| call.id));
        }
    }
    assert!(owed.is_empty(), "every call has a result");
}
