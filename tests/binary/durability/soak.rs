//! Chats come and go for `ODA_SOAK_SECONDS`, and what the server holds must level off.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::job::{Commands, Job, script, under_load};
use super::service::Service;
use super::{eventually, setting};
use crate::mock::Mock;

const SAMPLES: u32 = 40;
const KEPT_CHATS: usize = 200;
/// Each figure, and how far it may rise besides a tenth of itself.
const FIGURES: [(&str, u64); 5] =
    [("memory KiB", 2_048), ("store KiB", 2_048), ("threads", 4), ("files", 16), ("loaded", 16)];

fn number(text: &str, name: &str) -> u64 {
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn sample(service: &Service) -> [u64; 5] {
    let process = format!("/proc/{}", service.pid());
    let status = fs::read_to_string(format!("{process}/status")).unwrap();
    let store = fs::read_dir(service.user.path("store")).unwrap();
    [
        number(&status, "VmRSS:"),
        store.map(|file| file.unwrap().metadata().unwrap().blocks() / 2).sum(),
        number(&status, "Threads:"),
        fs::read_dir(format!("{process}/fd")).unwrap().count() as u64,
        number(&service.text("/metrics").1, "oda_chats_loaded "),
    ]
}

#[test]
#[ignore = "needs 20 minutes"]
fn memory_disk_threads_and_descriptors_level_off_while_chats_come_and_go() {
    let mock = Mock::start(script);
    let service = Service::new(&mock);
    service.start("../store");
    let (kept, opened) = (Mutex::new(VecDeque::new()), AtomicU64::new(0));
    let work = |name, round| {
        let began = Instant::now();
        let mut job = Job::begin(&service, name);
        opened.fetch_add(1, Relaxed);
        match round % 8 {
            0 => job.delete(),
            1 => {
                job.review();
                job.delete();
            }
            _ => {
                job.finish();
                job.check(&mut Commands::default());
                let mut kept = kept.lock().unwrap();
                kept.push_back(job);
                if kept.len() > KEPT_CHATS {
                    kept.pop_front().unwrap().delete();
                }
            }
        }
        mock.forget();
        thread::sleep(Duration::from_secs(1).saturating_sub(began.elapsed()));
    };
    let mut samples = Vec::new();
    under_load(work, || {
        let pause = Duration::from_secs(setting("ODA_SOAK_SECONDS", 1_200)) / SAMPLES;
        println!("time, chats opened, {:?}", FIGURES.map(|figure| figure.0));
        for round in 1..=SAMPLES {
            thread::sleep(pause);
            samples.push(sample(&service));
            println!("{:?}, {opened:?}, {:?}", pause * round, samples.last().unwrap());
        }
    });
    kept.into_inner().unwrap().iter().for_each(Job::delete);
    eventually("every chat and stream to be let go", || {
        let metrics = service.text("/metrics").1;
        let held = ["oda_chats_loaded ", "oda_subscribers "].map(|name| number(&metrics, name));
        (held == [0, 0]).then_some(())
    });
    println!("emptied: {:?}", sample(&service));

    let quarters: Vec<_> = samples.chunks(samples.len() / 4).collect();
    for (at, (name, slack)) in FIGURES.into_iter().enumerate() {
        let mean = |quarter: &[[u64; 5]]| {
            quarter.iter().map(|sample| sample[at]).sum::<u64>() / quarter.len() as u64
        };
        let (second, last) = (mean(quarters[1]), mean(quarters[3]));
        assert!(last <= second + second / 10 + slack, "{name} rose from {second} to {last}");
    }
    service.kill();
    service.verify("../store", 0);
    assert_eq!(service.log(), "");
}
