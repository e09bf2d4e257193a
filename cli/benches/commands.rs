//! Each command at a usual size and at ten times that: `cargo bench -p oda-cli`.
//!
//! A time is the median of five runs of the binary, from its start to its exit. `ODA_BINARY` names
//! another binary to time.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use oda::model::{ModelRequest, ScriptedModel};
use oda::{Agent, Author, Entry, Limits, NewChat, Outcome, Pause, Reply, Runtime, tool};
use serde_json::{Value, json};
use tempfile::TempDir;

const ROUNDS: usize = 5;
const ANSWER: &str = "The order was shipped on Monday and should arrive by Friday.";

/// `lookup N` and `delegate N` make that call so many times, and `deep N` delegates that far down.
fn script(request: &ModelRequest) -> Reply {
    let history = &request.history;
    let is_task =
        |e: &Entry| matches!(e, Entry::User { from: Author::Person | Author::Caller, .. });
    let turn = &history[history.iter().rposition(is_task).unwrap()..];
    let (word, number) = turn[0].text().lines().last().unwrap().split_once(' ').unwrap();
    match (word, number.parse::<usize>().unwrap(), turn.len() / 2) {
        ("deep", levels @ 1.., 0) => {
            Reply::call("delegate", json!({ "task": format!("deep {}", levels - 1) }))
        }
        ("lookup" | "delegate", calls, done) if done < calls => {
            Reply::say("I will look.").and_call(word, json!({ "task": format!("answer {done}") }))
        }
        _ => Reply::say(ANSWER),
    }
}

/// A home folder that is also the workspace, and the times taken there.
struct Bench {
    home: TempDir,
    medians: Vec<(&'static str, Duration)>,
}

impl Bench {
    /// Fills the store `data` with chats that are each sent `messages`, and gives the newest's id.
    async fn fill(&self, data: &str, chats: usize, messages: &[String]) -> String {
        let lookup = tool("lookup", "Finds.", async |_: serde_json::Map<String, Value>| ANSWER);
        let agent = Agent::new("main", ScriptedModel::from_fn(|request| Ok(script(request))));
        let mut limits = Limits::default();
        (limits.helper_depth, limits.running_helpers) = (30, 30);
        let builder = Runtime::builder().agent(agent.helper_named("main").tool(lookup.read_only()));
        let oda = builder.limits(limits).data(self.home.path().join(data)).start().await.unwrap();
        let mut talks = tokio::task::JoinSet::new();
        for _ in 0..chats {
            if talks.len() == 500 {
                talks.join_next().await.unwrap().unwrap();
            }
            let (oda, messages) = (oda.clone(), messages.to_vec());
            let new = NewChat::new().workspace(&self.home);
            talks.spawn(async move {
                let chat = oda.open(new).await.unwrap();
                for message in messages {
                    chat.send(message).await.unwrap();
                    let pause = chat.paused().await.unwrap();
                    assert!(
                        matches!(pause, Pause::Ended(end) if end.outcome == Outcome::Completed)
                    );
                }
            });
        }
        talks.join_all().await;
        let newest = oda.chats(None, 1).await.unwrap().items[0].id;
        oda.shutdown().await;
        newest.to_string()
    }

    fn command(&self, line: &str) -> Command {
        let binary = std::env::var_os("ODA_BINARY").unwrap_or(env!("CARGO_BIN_EXE_oda").into());
        let mut command = Command::new(binary);
        command.args(line.split(' ')).args(["--model", "demo"]).current_dir(&self.home);
        command.env_clear().env("HOME", self.home.path()).stdin(Stdio::null());
        command
    }

    fn run(mut command: Command) {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn time_work(&mut self, case: &'static str, work: impl Fn(&Self, usize)) {
        let mut times: [_; ROUNDS] = std::array::from_fn(|round| {
            let started = Instant::now();
            work(self, round);
            started.elapsed()
        });
        times.sort();
        self.medians.push((case, times[ROUNDS / 2]));
    }

    /// Times `oda LINE`, in which `#` stands for the round.
    fn time(&mut self, case: &'static str, line: &str) {
        self.time_work(case, |bench, round| {
            Self::run(bench.command(&line.replace('#', &round.to_string())));
        });
    }

    async fn long_chat(&mut self, scale: usize) {
        let id = self.fill("long", 1, &vec!["lookup 99".into(); 10 * scale]).await;
        let on = format!("{id} --data long");
        self.time("`chats show`, a chat of 1,000 steps", &format!("chats show {on}"));
        self.time("`chats export` of it", &format!("chats export {on}"));
        self.time("The same as JSON Lines", &format!("chats export {on} --format jsonl"));
        self.time("`chat --continue` on it", "chat --continue --data long");
        self.time("`backup` of it", "backup long-# --data long");
        self.time("`chats delete` of it", &format!("chats delete {on}-#"));
    }

    async fn helpers(&mut self, scale: usize) {
        let id = self.fill("wide", 1, &vec!["delegate 50".into(); 2 * scale]).await;
        self.time("`chats export`, 100 helpers", &format!("chats export {id} --data wide"));
        let id = self.fill("deep", 1, &[format!("deep {}", 3 * scale)]).await;
        self.time("`chats show`, helpers 3 deep", &format!("chats show {id} --data deep"));
    }

    async fn many_chats(&mut self, scale: usize) {
        self.fill("many", 2_000 * scale, &["lookup 3".into()]).await;
        self.time("`chats list`, a store of 2,000 chats", "chats list --data many");
        self.time("`chats list --all` there", "chats list --all --data many");
        self.time("`run` there", "run Hello --data many");
        self.time_work("`serve` there, until it listens", |bench, _| {
            let mut command = bench.command("serve --listen 127.0.0.1:0 --data many");
            let mut server = command.stdout(Stdio::piped()).spawn().unwrap();
            let ready = BufReader::new(server.stdout.take().unwrap()).lines().next();
            server.kill().and_then(|()| server.wait()).unwrap();
            assert!(ready.unwrap().unwrap().starts_with("listening on"));
        });
        self.time("`store verify` of it", "store verify --data many");
        self.time("`backup` of it", "backup many-# --data many");
        self.time("`store compact` of it", "store compact --data many-#");
    }

    /// Without `--data`, each chat has a store of its own.
    fn terminal_chats(&mut self, scale: usize) {
        (0..30 * scale).for_each(|_| Self::run(self.command("run Hello")));
        self.time("`chats list --all`, 30 terminal chats", "chats list --all");
        self.time("`backup` of them", "backup own-#");
        self.time("`run` beside them", "run Hello");
        self.time("`run --continue` beside them", "run Again --continue");
    }

    fn input(&mut self, scale: usize) {
        let lines = |count| (0..count).map(|line| format!("{line} {ANSWER}\r\n"));
        let (notes, typed) = (self.home.path().join("notes"), self.home.path().join("typed"));
        fs::write(notes, &lines(40_000 * scale).collect::<String>()[..scale << 21]).unwrap();
        self.time("`run --attach`, 2 MiB", "run Read --attach notes");
        fs::write(&typed, lines(100 * scale).collect::<String>()).unwrap();
        self.time_work("`chat`, 100 piped messages", |bench, _| {
            let mut command = bench.command("chat");
            command.stdin(File::open(&typed).unwrap());
            Self::run(command);
        });
    }
}

async fn measure(scale: usize) -> Vec<(&'static str, Duration)> {
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut bench = Bench { home, medians: Vec::new() };
    bench.time("Start-up: `--version`", "--version");
    bench.long_chat(scale).await;
    bench.helpers(scale).await;
    bench.many_chats(scale).await;
    bench.terminal_chats(scale);
    bench.input(scale);
    bench.medians
}

#[tokio::main]
async fn main() {
    let (small, large) = (measure(1).await, measure(10).await);
    println!("| case | small | ten times that |\n|---|---|---|");
    for ((case, small), (_, large)) in small.into_iter().zip(large) {
        println!("| {case} | {small:.1?} | {large:.1?} |");
    }
}
