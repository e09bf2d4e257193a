//! The store under the plan cycle, with every index on and every append synced.
//!
//! `cargo bench -p oda-persistence [-- NAME…]` runs `cycle`, `lone`, `park`, `active` and `million`,
//! each in its own process. With `--features postgres` there is also `postgres`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use oda_persistence::{
    Append, Backend, Epoch, Head, LogId, LogWrite, NewTree, Records, RedbStore, RequestChange,
    RequestKey, TreeId, Usage,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const STEPS_PER_CYCLE: f64 = 7.0;
const OWNERS: u128 = 16;

/// The appends of a cycle: the sizes of the chat's and the helper's records, and whether the head
/// changes. The review opens in the fifth.
const CYCLE: [(&[usize], &[usize], bool); 8] = [
    (&[160, 280, 60, 70], &[], true),
    (&[190, 60], &[], false),
    (&[560, 380, 60, 90], &[160, 280], true),
    (&[], &[190, 60, 560], false),
    (&[280, 1200, 60, 1100], &[290, 60], true),
    (&[90, 200, 60], &[], true),
    (&[190, 60], &[], false),
    (&[560, 480, 70], &[], true),
];
const REVIEW: usize = 4;

/// JSON around prose that compresses about as English does.
struct Script {
    text: Vec<u8>,
    random: fastrand::Rng,
}

impl Script {
    fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || (0..random.usize(2..9)).map(|_| random.lowercase()).collect::<String>();
        let words: Vec<_> = (0..2000).map(|_| word() + " ").collect();
        let mut common_word = || words[(2000f64.powf(random.f64()) - 1.0) as usize].bytes();
        Self { text: (0..40_000).flat_map(|_| common_word()).collect(), random }
    }

    fn json(&mut self, bytes: usize, out: &mut Vec<u8>) {
        let frame = br#"{"at":1798887600000,"type":"tool_result","call":4,"text":""#;
        out.extend_from_slice(frame);
        let start = self.random.usize(..self.text.len() - bytes);
        out.extend_from_slice(&self.text[start..][..bytes.saturating_sub(frame.len())]);
    }

    fn value(&mut self, bytes: usize) -> Vec<u8> {
        let mut value = Vec::with_capacity(bytes);
        self.json(bytes, &mut value);
        value
    }

    fn append(&mut self, id: u128, stage: usize) -> Append {
        let tree = TreeId(id);
        let mut append = Append { tree, epoch: Epoch::FIRST, ..Append::default() };
        append.spent = Usage::new(900, 50);
        let owner = || format!("user-{}", id % OWNERS).into();
        let sizes =
            |stage: usize, number| if number == 0 { CYCLE[stage].0 } else { CYCLE[stage].1 };
        for number in (0..2).filter(|number| !sizes(stage, *number).is_empty()) {
            let mut records =
                Records::with_capacity(sizes(stage, number).iter().sum::<usize>() + 32);
            for bytes in sizes(stage, number) {
                records.push_with(|out| self.json(*bytes, out));
            }
            let position = (0..stage).map(|earlier| sizes(earlier, number).len() as u64).sum();
            append.logs.push(LogWrite { number, position, records, snapshot: None });
        }
        if CYCLE[stage].2 {
            let resume_at_ms = (stage != REVIEW && stage != CYCLE.len() - 1).then_some(0);
            append.head = Some(Head { resume_at_ms, summary: self.value(200) });
        }
        let key = RequestKey { log: LogId { tree, number: 0 }, call: 3 };
        if stage == 0 {
            append.create = Some(NewTree { owner: owner(), key: Some(id.to_string().into()) });
        } else if stage == REVIEW {
            let body = self.value(1100);
            append.requests.push(RequestChange::Open { key, decider: owner(), body });
        } else if stage == REVIEW + 1 {
            append.requests.push(RequestChange::Close(key));
        }
        append
    }
}

/// Takes `trees` new trees through their first `stages` appends, `at_once` at a time in batches of
/// `batch`, and prints what that cost.
async fn drive(store: &dyn Backend, name: &str, load: Load) {
    let Load { trees, at_once, batch, stages } = load;
    let first =
        store.trees(None, None, 1).await.unwrap().pop().map_or(1, |tree| tree.unwrap().id.0 + 1);
    let (mut script, mut waits) = (Script::new(), Vec::new());
    let mut unstarted = first..first + trees;
    let mut running = std::collections::VecDeque::new();
    let (started, cpu_before, mut polled) = (Instant::now(), cpu("self"), Instant::now());
    loop {
        // Starts are spread out, so that a batch holds trees at every stage.
        let room = (at_once - running.len()).min(at_once.div_ceil(stages - 1));
        running.extend(unstarted.by_ref().take(room).map(|id| (id, 0)));
        let taken: Vec<_> = running.drain(..batch.min(running.len())).collect();
        if taken.is_empty() {
            break;
        }
        let appends = taken.iter().map(|(id, stage)| script.append(*id, *stage)).collect();
        let sent = Instant::now();
        store.append(appends).await.into_iter().for_each(Result::unwrap);
        waits.push(sent.elapsed());
        for (id, stage) in taken {
            match stage + 1 < stages {
                true => running.push_back((id, stage + 1)),
                false => store.release(TreeId(id), Epoch::FIRST),
            }
        }
        if polled.elapsed() > Duration::from_millis(250) {
            assert_eq!(store.due(1, 100).await.unwrap(), []);
            polled = Instant::now();
        }
    }
    let steps = trees as f64 * STEPS_PER_CYCLE * stages as f64 / CYCLE.len() as f64;
    waits.sort();
    println!(
        "{name}: {:.0} steps/s, {:.2} µs of CPU a step, commit p50 {:.1?} p99 {:.1?}, peak {} MiB",
        steps / started.elapsed().as_secs_f64(),
        (cpu("self") - cpu_before) * 1e6 / steps,
        waits[waits.len() / 2],
        waits[waits.len() * 99 / 100],
        peak_mib(),
    );
}

#[derive(Clone, Copy)]
struct Load {
    trees: u128,
    at_once: usize,
    batch: usize,
    stages: usize,
}

const CYCLES: Load = Load { trees: 50_000, at_once: 1000, batch: 500, stages: CYCLE.len() };
const PARKED: Load = Load { trees: 10_000, at_once: 100, batch: 100, stages: REVIEW + 1 };

/// The seconds of CPU that a process and its ended children have used, where there is a `/proc`.
fn cpu(process: &str) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(11).take(4).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0
}

fn peak_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default();
    line.split_whitespace().find_map(|kib| kib.parse::<u64>().ok()).unwrap_or(0) / 1024
}

async fn time_listing(store: &dyn Backend, stored: u128) {
    let started = Instant::now();
    for page in 0..200 {
        let before = TreeId(stored - page * (stored - 900) / 200);
        assert_eq!(store.trees(Some("user-3"), Some(before), 50).await.unwrap().len(), 50);
    }
    println!("a page of 50 among {stored}: {:.0?}", started.elapsed() / 200);
}

/// The file grows by doubling, and the part that has not been written takes no room.
fn print_size(name: &str, dir: &Path) {
    let file = std::fs::metadata(dir.join("trees.redb")).unwrap();
    let each = |bytes| u128::from(bytes) / CYCLES.trees;
    #[cfg(unix)]
    print!(
        "{name}: {} bytes on disk a cycle, ",
        each(std::os::unix::fs::MetadataExt::blocks(&file) * 512)
    );
    println!("{} of file length, peak {} MiB", each(file.len()), peak_mib());
}

async fn run(name: &str, dir: &Path) {
    let open = || RedbStore::open(dir).unwrap();
    match name {
        "cycle" => {
            drive(&open(), name, CYCLES).await;
            print_size("stored", dir);
            RedbStore::compact(dir).unwrap();
            print_size("compacted", dir);
        }
        "lone" => drive(&open(), name, Load { trees: 500, at_once: 1, batch: 1, ..CYCLES }).await,
        "park" => drive(&open(), name, PARKED).await,
        "active" => {
            let store = open();
            drive(&store, name, Load { trees: 200_000, at_once: 100_000, batch: 2000, ..CYCLES })
                .await;
        }
        "million" => {
            // The child ends without closing its store, as if killed.
            spawn("fill", dir);
            let started = Instant::now();
            let store = open();
            println!("opened after a kill in {:.0?}", started.elapsed());
            drive(&store, "cycle with a million stored", CYCLES).await;
        }
        "fill" => {
            let store = open();
            let mut stored = 0;
            for goal in [1000, 100_000, 1_000_000] {
                drive(&store, "park", Load { trees: goal - stored, ..PARKED }).await;
                time_listing(&store, goal).await;
                stored = goal;
            }
            std::process::exit(0);
        }
        #[cfg(feature = "postgres")]
        "postgres" => {
            let server = oda_persistence::testing::TestPostgres::start();
            let store = oda_persistence::PostgresStore::connect(&server.url()).await.unwrap();
            let (load, parent) =
                (Load { trees: 20_000, batch: 300, ..CYCLES }, server.process_id());
            let server_cpu = || {
                let children = server.sql("SELECT pid FROM pg_stat_activity");
                children.lines().map(cpu).sum::<f64>() + cpu(&parent.to_string())
            };
            // The statements are planned while the statistics say that the tables are tiny.
            drive(&store, "warming up", Load { trees: 2, ..PARKED }).await;
            server.sql("ANALYZE");
            let before = server_cpu();
            drive(&store, name, load).await;
            let each = (server_cpu() - before) * 1e6 / (load.trees as f64 * STEPS_PER_CYCLE);
            let bytes: u128 = server.sql("SELECT pg_database_size('postgres')").parse().unwrap();
            println!(
                "the database: {each:.1} µs of CPU a step, {} bytes a cycle",
                bytes / load.trees
            );
            time_listing(&store, load.trees).await;
        }
        _ => panic!("there is no benchmark named {name}"),
    }
}

fn spawn(name: &str, dir: &Path) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    assert!(child.arg("--in").arg(dir).arg(name).stdin(Stdio::null()).status().unwrap().success());
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut names: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    if let [flag, dir, name] = &names[..]
        && flag == "--in"
    {
        return run(name, Path::new(dir)).await;
    }
    if names.is_empty() {
        names = ["cycle", "lone", "park", "active", "million"].map(String::from).into();
    }
    for name in names {
        spawn(&name, tempfile::tempdir().unwrap().path());
    }
}
