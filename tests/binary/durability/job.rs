//! The load: plan cycles with two helpers, whose commands leave marks outside the store.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::eventually;
use super::service::Service;
use crate::mock::{Answer, Asked, say};

/// The model's side of a job. A request that is made again gets the same answer.
pub(super) fn script(asked: &Asked) -> Answer {
    let name = asked.between("job<", ">");
    let (job, who) = name.split_once('/').unwrap_or((&name, "main"));
    let mark = json!({ "command": format!("echo {who} >> {job}.marks") });
    let delegate = |who| ("delegate", json!({ "task": format!("Scout job<{job}/{who}>") }));
    let plan = |title| Answer::Call("exit_plan_mode", json!({ "plan": format!("# {title}\nGo.") }));
    match (asked.is_helper(), asked.results()) {
        (true, 0) | (false, 4) => Answer::Call("shell", mark),
        (false, 0) => Answer::Calls(vec![delegate("east"), delegate("west")]),
        (false, 2) => plan("Draft"),
        (false, 3) => plan("Final"),
        _ => say(format!("Done with {name}, and all is well.")),
    }
}

/// A person's side of one chat. Every write has a key, so a job can be done again from its start.
pub(super) struct Job<'a> {
    service: &'a Service,
    pub(super) name: String,
    pub(super) chat: String,
    /// The events that its streams have given.
    pub(super) seen: Vec<Value>,
    stream: Option<BufReader<TcpStream>>,
    /// Reviews that were shown by one server and decided on a later one.
    pub(super) carried_reviews: u64,
    /// The server that gave each of `seen`.
    given_by: Vec<u64>,
}

/// What became of commands.
#[derive(Debug, Default)]
pub(super) struct Commands {
    pub(super) done: u64,
    unknown_and_ran: u64,
    unknown_and_did_not_run: u64,
}

fn of<'a>(kind: &str, events: &'a [Value]) -> Vec<&'a Value> {
    events.iter().filter(|event| event["type"] == kind).collect()
}

impl<'a> Job<'a> {
    /// Opens the chat and sends its task.
    pub(super) fn begin(service: &'a Service, name: String) -> Self {
        let opened = service.write("POST /v1/chats", &name, r#"{"access": "full"}"#);
        let chat = opened["id"].as_str().unwrap().to_owned();
        let (seen, given_by) = Default::default();
        let job = Self { service, name, chat, seen, stream: None, carried_reviews: 0, given_by };
        let data = BASE64_STANDARD.encode(job.attachment());
        let file = json!({ "name": "notes.txt", "media_type": "text/plain", "data": data });
        let text = format!("/plan Do job<{}>", job.name);
        job.say("task", json!({ "text": text, "attachments": [file] }));
        job
    }

    /// Its own for each job. One in four is large enough to bypass the journal.
    fn attachment(&self) -> String {
        let seed = self.name.bytes().fold(0, |sum: u64, byte| sum.wrapping_mul(31) ^ byte as u64);
        let mut random = fastrand::Rng::with_seed(seed);
        let length = if random.u8(..4) == 0 { 20_000 } else { 1_000 };
        (0..length).map(|_| random.alphanumeric()).collect()
    }

    fn say(&self, key: &str, message: Value) {
        let request = format!("POST /v1/chats/{}/messages", self.chat);
        self.service.write(&request, &format!("{}-{key}", self.name), &message.to_string());
    }

    /// The stream's next event, or none if it broke off.
    fn next(&mut self) -> Option<Value> {
        let mut stream = self.stream.take().or_else(|| {
            let request = format!("GET /v1/chats/{}/stream?after={}", self.chat, self.seen.len());
            let (status, stream) = self.service.send(&request, "", "")?;
            assert!(matches!(status, 200 | 503), "{request}: {status}");
            Some(stream)
        })?;
        let line = stream.by_ref().lines().next()?.ok()?;
        let event = serde_json::from_str(line.strip_prefix("data:").unwrap_or("null")).ok()?;
        self.stream = Some(stream);
        Some(event)
    }

    /// Follows the stream up to the `nth` event of a kind, and gives that event's index.
    fn until(&mut self, kind: &str, nth: usize) -> usize {
        let what = format!("{kind} {nth} of {} in {}", self.name, self.chat);
        eventually(&what, || {
            while of(kind, &self.seen).len() <= nth {
                let event = self.next()?;
                if let Some(seq) = event["seq"].as_u64() {
                    assert_eq!(seq, self.seen.len() as u64 + 1, "{what}");
                    let failed = event["type"] == "turn_ended" && event["outcome"] != "completed";
                    assert!(!failed, "{what}: {event}");
                    self.seen.push(event);
                    self.given_by.push(self.service.starts.load(Relaxed));
                } else if self.is_silent() {
                    return None;
                }
            }
            Some(of(kind, &self.seen)[nth]["seq"].as_u64().unwrap() as usize - 1)
        })
    }

    /// Whether all that has arrived is read.
    fn is_silent(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.buffer().is_empty())
    }

    /// Waits for the first review, and gives its id.
    pub(super) fn review(&mut self) -> Value {
        let at = self.until("request_opened", 0);
        self.seen[at]["request"]["id"].clone()
    }

    fn decide(&mut self, nth: usize, decision: &str) {
        let at = self.until("request_opened", nth);
        let id = self.seen[at]["request"]["id"].as_str().unwrap();
        let key = format!("{}-{nth}", self.name);
        self.service.write(&format!("POST /v1/requests/{id}/decision"), &key, decision);
        self.carried_reviews += u64::from(self.given_by[at] < self.service.starts.load(Relaxed));
    }

    /// Queues a second message, sends the first plan back and approves the next.
    pub(super) fn approve(&mut self) {
        self.review();
        self.say("more", json!({ "text": "Then sum up", "delivery": "queue" }));
        self.decide(0, r#"{"choice": "keep_planning", "text": "Once more"}"#);
        self.decide(1, r#"{"choice": "approve"}"#);
    }

    pub(super) fn finish(&mut self) {
        self.approve();
        self.until("turn_ended", 1);
        self.hang_up();
    }

    pub(super) fn hang_up(&mut self) {
        self.stream = None;
    }

    pub(super) fn delete(&self) {
        self.service.write(&format!("DELETE /v1/chats/{}", self.chat), "", "");
    }

    /// Who has run their command, once for each run.
    pub(super) fn marks(&self) -> Vec<String> {
        let marks =
            fs::read_to_string(self.service.user.path(&format!("work/{}.marks", self.name)));
        marks.unwrap_or_default().lines().map(String::from).collect()
    }

    pub(super) fn clear_marks(&self) {
        fs::write(self.service.user.path(&format!("work/{}.marks", self.name)), "").unwrap();
    }

    /// Checks that a finished job's logs hold all that was seen, and each thing once. Gives the
    /// outcome of each agent's command.
    pub(super) fn check_logs(&self) -> Vec<(&'static str, Value)> {
        let log = self.service.events(&self.chat);
        assert_eq!(log.get(..self.seen.len()), Some(&self.seen[..]), "{}", self.name);
        let expect = |log: &[Value], counts: &[(&str, usize)]| {
            for (kind, count) in counts {
                assert_eq!(of(kind, log).len(), *count, "{kind} in {}", json!(log));
            }
        };
        let twice = ["message", "mode_changed", "request_opened", "request_closed", "turn_ended"];
        expect(&log, &twice.map(|kind| (kind, 2)));
        expect(&log, &[("helper_started", 2), ("helper_ended", 2)]);
        expect(&log, &[("reply", 6), ("call_finished", 5), ("message_joined", 1)]);

        let digest = of("message", &log)[0]["attachments"][0]["digest"].as_str().unwrap();
        let content = format!("GET /v1/chats/{}/content/{digest}", self.chat);
        eventually(&content, || {
            let body = std::io::read_to_string(self.service.send(&content, "", "")?.1).ok()?;
            (body == self.attachment()).then_some(())
        });

        let results = of("call_finished", &log);
        let mut outcomes = vec![("main", results[4]["outcome"].clone())];
        for (who, started) in ["east", "west"].into_iter().zip(of("helper_started", &log)) {
            let report = results.iter().find(|result| result["call"] == started["call"]).unwrap();
            assert!(report["text"].as_str().unwrap().contains(who), "{report}");
            let log = self.service.events(started["helper"].as_str().unwrap());
            expect(&log, &[("reply", 2), ("call_started", 1), ("call_finished", 1)]);
            outcomes.push((who, of("call_finished", &log)[0]["outcome"].clone()));
        }
        outcomes
    }

    /// Checks the logs, and that the marks agree with them.
    pub(super) fn check(&self, commands: &mut Commands) {
        let (outcomes, marks) = (self.check_logs(), self.marks());
        for (who, outcome) in outcomes {
            match (outcome.as_str(), marks.iter().filter(|mark| *mark == who).count()) {
                (Some("done"), 1) => commands.done += 1,
                (Some("unknown"), 1) => commands.unknown_and_ran += 1,
                (Some("unknown"), 0) => commands.unknown_and_did_not_run += 1,
                (_, runs) => panic!("{who} of {} is {outcome} and ran {runs} times", self.name),
            }
        }
    }
}

/// Has four people do `work` over and over, each time under a new name, while `meanwhile` runs.
pub(super) fn under_load<T: Send>(
    work: impl Fn(String, u64) -> T + Sync,
    meanwhile: impl FnOnce(),
) -> Vec<T> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (stopped, work) = (&AtomicBool::new(false), &work);
    thread::scope(|scope| {
        let stop = Stop(stopped);
        let people = ["a", "b", "c", "d"].map(|person| {
            let rounds = (0..).take_while(|_| !stopped.load(Relaxed));
            scope.spawn(move || Vec::from_iter(rounds.map(|n| work(format!("{person}{n}"), n))))
        });
        meanwhile();
        drop(stop);
        people.into_iter().flat_map(|person| person.join().unwrap()).collect()
    })
}
