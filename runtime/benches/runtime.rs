//! Times the library's features on a real store. Arguments pick benchmarks by name.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use oda::model::{ModelRequest, ScriptedModel};
use oda::{
    Agent, Author, Builder, Chat, Draft, Entry, Event, File, Limits, NewChat, Outcome, Pause,
    Reply, Runtime, SharedModel, Update, tool,
};
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nothing {}

/// For the task `TOOL STEPS WIDTH`, calls the tool `WIDTH` times in each of `STEPS` steps. For
/// `deep LEVELS`, delegates that far down. Anything else is answered at once.
fn script(request: &ModelRequest) -> Reply {
    let task = request
        .history
        .iter()
        .find(|entry| matches!(entry, Entry::User { from: Author::Person | Author::Caller, .. }));
    let words: Vec<_> =
        task.and_then(|task| task.text().lines().last()).unwrap_or("").split(' ').collect();
    let done = match request.history.last() {
        Some(Entry::Result(result)) => result.call.0,
        _ => 0,
    };
    let number = |word: &str| word.parse().unwrap_or(0);
    match words[..] {
        ["deep", levels] if done == 0 && number(levels) > 0 => {
            Reply::call("delegate", format!(r#"{{"task": "deep {}"}}"#, number(levels) - 1))
        }
        [name, steps, width] if done < number(steps) * number(width) => {
            let arguments =
                format!(r#"{{"task": "nap 1 {}", "n": {done}}}"#, u64::from(width != "1"));
            (0..number(width)).fold(Reply::default(), |reply, _| reply.and_call(name, &arguments))
        }
        _ => Reply::say("Done."),
    }
}

fn builder(folder: &TempDir) -> Builder {
    let model = SharedModel::new(ScriptedModel::from_fn(|request| Ok(script(request))));
    let windowless = Agent::new("windowless", ScriptedModel::from_fn(|_| Ok(Reply::say("Done."))));
    let agent = Agent::new("main", model.context_tokens(128_000))
        .helper_named("main")
        .tool(tool("lookup", "", async |_: Nothing| "fact ".repeat(100)).never_asks())
        .tool(
            tool("nap", "", async |_: Nothing| tokio::time::sleep(Duration::from_secs(2)).await)
                .read_only(),
        )
        .tool(
            tool("block", "", async |_: Nothing| std::thread::sleep(Duration::from_secs(3)))
                .read_only(),
        );
    let mut limits = Limits::default();
    (limits.turn_steps, limits.tree_steps, limits.helper_depth, limits.running_helpers) =
        (1 << 20, 1 << 20, 30, 30);
    limits.turn_tokens = u64::MAX;
    Runtime::builder().agents([agent, windowless]).limits(limits).data(folder)
}

async fn run(oda: &Runtime, task: impl Into<Draft>) -> Chat {
    let chat = oda.open_chat().await.unwrap();
    chat.send(task).await.unwrap();
    let pause = chat.paused().await.unwrap();
    assert!(matches!(&pause, Pause::Ended(end) if end.outcome == Outcome::Completed), "{pause:?}");
    chat
}

async fn timed<T>(name: &str, work: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let result = work.await;
    println!("{name}: {:.2?}", start.elapsed());
    result
}

fn peak_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) / 1024
}

/// Runs first, as the peak is the process's.
async fn wide(oda: &Runtime) {
    let trees = join_all((0..1_000).map(|_| run(oda, "delegate 1 16")));
    timed("1,000 chats with 16 helpers each, all in a 2 s call at once", trees).await;
    println!("  peak memory: {} MiB", peak_mib());
}

async fn helper(oda: &Runtime) {
    let mut times = Vec::new();
    for name in ["lookup", "delegate", "lookup", "delegate"] {
        let start = Instant::now();
        join_all((0..1_000).map(|_| run(oda, format!("{name} 50 1")))).await;
        times.push(start.elapsed().as_secs_f64() / 50_000.0 * 1e6);
    }
    let (step, delegation) = (times[0].min(times[2]), times[1].min(times[3]));
    println!(
        "an ordinary step: {step:.1} µs; a step that starts a helper, with the helper's own step and its report: {delegation:.1} µs"
    );
    println!("  so a helper, its one step included, costs {:.2} steps", delegation / step - 1.0);
}

async fn isolation(oda: &Runtime) {
    let latency = async |name: &str| {
        let mut times = Vec::new();
        for _ in 0..300 {
            let start = Instant::now();
            run(oda, "lookup 1 1").await;
            times.push(start.elapsed());
        }
        times.sort();
        println!("a turn with a tool call, {name}: p50 {:.2?}, p99 {:.2?}", times[150], times[296]);
    };
    latency("alone").await;
    tokio::join!(latency("beside 50 tools that block their threads"), run(oda, "block 1 50"));

    let victim = oda.open_chat().await.unwrap();
    let _stalled = victim.subscribe(0).await.unwrap();
    let flood = join_all((0..100).map(async |_| {
        loop {
            let _ = victim.send("flood").await;
        }
    }));
    tokio::select! {
        () = latency("beside a chat flooded by 100 senders, with a stalled reader") => {}
        _ = flood => {}
    }
}

async fn long(folder: &TempDir) {
    for steps in [1_000, 10_000] {
        let oda = builder(folder).start().await.unwrap();
        let id = timed(&format!("a chat of {steps} steps"), run(&oda, format!("lookup {steps} 1")))
            .await
            .id();
        oda.shutdown().await;
        let oda = builder(folder).start().await.unwrap();
        let chat = oda.chat(id);
        let events = timed("  opening it after a restart", chat.view()).await.unwrap().seq;
        assert!(events > 3 * steps, "the chat ended early");
        let page_through = async {
            let mut after = 0;
            while after < events {
                after += chat.events(after, 1_000).await.unwrap().len() as u64;
            }
        };
        timed(&format!("  paging its {events} events"), page_through).await;
        timed("  forking it", chat.fork(None)).await.unwrap();
        timed("  deleting it", chat.delete()).await.unwrap();
        oda.shutdown().await;
    }
}

async fn breadth(oda: &Runtime) {
    for readers in [100, 1_000] {
        let chat = oda.open_chat().await.unwrap();
        let follow = async |mut updates: oda::Subscription| {
            while !matches!(updates.next().await.unwrap(), Update::Event(record) if matches!(record.event, Event::TurnEnded { .. }))
            {
            }
        };
        let mut tasks = tokio::task::JoinSet::new();
        for _ in 0..readers {
            tasks.spawn(follow(chat.subscribe(0).await.unwrap()));
        }
        let turn = async { tokio::join!(chat.send("lookup 100 1"), tasks.join_all()) };
        timed(&format!("100 steps to {readers} readers"), turn).await.0.unwrap();
    }
    for mib in [2, 20] {
        let content: Vec<u8> = (0..mib << 20)
            .map(|n: u32| b'a' + (n.wrapping_mul(2_654_435_761) >> 28) as u8)
            .collect();
        let chat = oda.open(NewChat::new().agent("windowless")).await.unwrap();
        let send = async {
            chat.send(Draft::new("Keep.").attach(File::new("big.txt", "text/plain", content))).await
        };
        timed(&format!("attaching {mib} MiB"), send).await.unwrap();
    }
    for levels in [3, 30] {
        timed(&format!("helpers {levels} deep"), run(oda, format!("deep {levels}"))).await;
    }
}

#[tokio::main]
async fn main() {
    let picked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for name in ["wide", "helper", "isolation", "long", "breadth"] {
        if !picked.is_empty() && !picked.iter().any(|word| word == name) {
            continue;
        }
        let folder = tempfile::tempdir().unwrap();
        if name == "long" {
            long(&folder).await;
            continue;
        }
        let oda = builder(&folder).start().await.unwrap();
        match name {
            "wide" => wide(&oda).await,
            "helper" => helper(&oda).await,
            "isolation" => isolation(&oda).await,
            _ => breadth(&oda).await,
        }
        oda.shutdown().await;
    }
}
