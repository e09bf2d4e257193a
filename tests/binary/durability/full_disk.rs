//! A file system that really fills up. `ODA_FILLS` says how often.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::job::{Commands, Job, script, under_load};
use super::service::Service;
use super::{eventually, setting};
use crate::mock::Mock;

/// The tests take turns on the one disk.
static DISK: Mutex<()> = Mutex::new(());

fn small_disk() -> String {
    let disk = std::env::var("ODA_SMALL_DISK").expect("ODA_SMALL_DISK");
    let size = rustix::fs::statvfs(&disk).unwrap();
    assert!(size.f_blocks * size.f_frsize <= 256 << 20, "{disk} is too large to fill");
    disk
}

/// Takes whatever room there is or comes free, until the server has been unwell for a second.
fn fill(service: &Service, filler: &str) {
    let mut filler = File::options().create(true).append(true).open(filler).unwrap();
    let mut last_well = Instant::now();
    eventually("health to turn bad", || {
        let error = (0..).find_map(|_| filler.write_all(&[1; 4096]).err()).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        if service.text("/healthz").0 == 200 {
            last_well = Instant::now();
        }
        (last_well.elapsed() > Duration::from_secs(1)).then_some(())
    });
}

#[test]
#[ignore = "needs a small file system of its own in ODA_SMALL_DISK"]
fn a_full_disk_refuses_writes_runs_no_tool_and_mends_once_there_is_room() {
    let (_alone, disk) = (DISK.lock().unwrap_or_else(|failed| failed.into_inner()), small_disk());
    let (data, filler) = (format!("{disk}/store"), format!("{disk}/filler"));

    // While this is locked, the model holds back the command of a job named `held…`.
    let gate = Arc::new(Mutex::new(()));
    let mock = Mock::start({
        let gate = gate.clone();
        move |asked| {
            if asked.mentions("job<held") && asked.results() == 4 {
                drop(gate.lock());
            }
            script(asked)
        }
    });
    let service = Service::new(&mock);
    service.start(&data);

    let work = |name, _| {
        let mut job = Job::begin(&service, name);
        job.finish();
        job
    };
    let mut held = Vec::new();
    let mut jobs = under_load(work, || {
        for round in 0..setting("ODA_FILLS", 4) {
            let closed = gate.lock().unwrap();
            let mut job = Job::begin(&service, format!("held{round}"));
            job.approve();
            job.hang_up();
            let has_run = || job.marks().contains(&"main".into());

            fill(&service, &filler);
            drop(closed);
            let (status, problem) = service.ask("POST /v1/chats", "", "").unwrap();
            assert_eq!((status, problem["code"].as_str()), (503, Some("unavailable")));
            assert!(service.log().contains("No space left"));
            assert!(service.text("/metrics").1.contains("oda_healthy 0"));
            thread::sleep(Duration::from_secs(1));

            // Reading a chat works, and does not set it going.
            mock.forget();
            for _ in 0..20 {
                assert_eq!(service.read(&format!("/v1/chats/{}", job.chat))["status"], "running");
                thread::sleep(Duration::from_millis(20));
            }
            assert_eq!((mock.forget(), has_run()), (0, false));

            let restarts = round % 2 == 1;
            if restarts {
                assert_eq!(service.kill(), None);
                service.start(&data);
                fill(&service, &filler);
                assert_eq!(service.ask("POST /v1/chats", "", "").unwrap().0, 503);
            } else {
                let copy = format!("../copy-{round}");
                service.user.run(&["backup", &copy, "--data", &data]).ok();
                service.verify(&copy, service.all("chats").len());
            }
            fs::remove_file(&filler).unwrap();
            let freed = Instant::now();
            eventually("health to mend", || (service.text("/healthz").0 == 200).then_some(()));
            println!("well again after {:?}", freed.elapsed());
            eventually("the untouched chat to go on", || has_run().then_some(()));
            job.finish();
            held.push(job);
            mock.forget();
        }
    });
    jobs.extend(held);
    let mut commands = Commands::default();
    jobs.iter().for_each(|job| job.check(&mut commands));
    assert_eq!(service.all("chats").len(), jobs.len());
    service.kill();
    service.verify(&data, jobs.len());
    assert!(!service.log().contains("panic"));
    fs::remove_dir_all(data).unwrap();
    let (acknowledged, refused) = (&service.acknowledged, service.refused.load(Relaxed));
    println!("{} chats, {acknowledged:?} writes acknowledged, {refused} refused", jobs.len());
    println!("{commands:?}");
}

#[test]
#[ignore = "needs a small file system of its own in ODA_SMALL_DISK"]
fn on_a_disk_that_forks_have_filled_deleting_works_and_then_writing_does() {
    let _alone = DISK.lock().unwrap_or_else(|failed| failed.into_inner());
    let data = format!("{}/forks", small_disk());
    let mock = Mock::echo();
    let service = Service::new(&mock);
    service.start(&data);
    let id = |chat: serde_json::Value| chat["id"].as_str().unwrap().to_owned();
    let first = id(service.write("POST /v1/chats", "first", "{}"));
    let noise =
        |seed: u64| format!("{:x}", seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29));
    let text = serde_json::json!({ "text": (0..30_000).map(noise).collect::<String>() });
    service.write(&format!("POST /v1/chats/{first}/messages"), "text", &text.to_string());
    eventually("an answer", || {
        (service.read(&format!("/v1/chats/{first}"))["status"] == "idle").then_some(())
    });

    let mut forks = Vec::new();
    for restarts in [false, true] {
        let mut last_well = Instant::now();
        while last_well.elapsed() < Duration::from_secs(2) {
            match service.ask(&format!("POST /v1/chats/{first}/fork"), "", "{}").unwrap() {
                (503, _) => thread::sleep(Duration::from_millis(50)),
                (_, fork) => {
                    forks.push(id(fork));
                    last_well = Instant::now();
                }
            }
        }
        let doomed = Vec::from_iter(forks.drain(..forks.len().min(16)));
        if restarts {
            service.kill();
            doomed.iter().for_each(|fork| {
                drop(service.user.run(&["chats", "delete", fork, "--data", &data]).ok())
            });
            service.start(&data);
        } else {
            for fork in doomed {
                assert_eq!(
                    service.ask(&format!("DELETE /v1/chats/{fork}"), "", "").unwrap().0,
                    204
                );
            }
        }
        assert_eq!(service.text("/healthz").0, 200);
        forks.push(id(service.ask(&format!("POST /v1/chats/{first}/fork"), "", "{}").unwrap().1));
    }
    let chats = service.all("chats").len();
    service.kill();
    service.verify(&data, chats);
    fs::remove_dir_all(data).unwrap();
}
