//! Other processes read and copy the store of a busy server. `ODA_BACKUPS` says how often.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

use super::job::{Commands, Job, script, under_load};
use super::service::Service;
use super::{eventually, setting};
use crate::mock::Mock;
use crate::user::{assert_in_order, json_lines};

const DATA: &str = "../store";

#[test]
fn a_busy_server_s_store_is_read_and_copied_and_each_copy_verifies_and_continues() {
    let mock = Mock::start(script);
    let service = Service::new(&mock);
    service.start(DATA);
    let oda = |data: &str, words: &[&str]| service.user.run(&[words, &["--data", data]].concat());
    let list = |data: &str| json_lines(&oda(data, &["chats", "list", "--all", "--json"]).ok());

    // Each chat's name, id and events, as they stood at its first review.
    let reviewed = Mutex::new(Vec::<(String, String, Vec<Value>)>::new());
    let work = |name, _| {
        let mut job = Job::begin(&service, name);
        job.review();
        reviewed.lock().unwrap().push((job.name.clone(), job.chat.clone(), job.seen.clone()));
        job.finish();
        job
    };
    let mut copies = Vec::new();
    let jobs = under_load(work, || {
        let mut known = 0;
        for round in 0..setting("ODA_BACKUPS", 2) {
            let before = eventually("a new review", || {
                Some(reviewed.lock().unwrap().clone()).filter(|before| before.len() > known)
            });
            known = before.len();
            let copy = format!("../copy-{round}");
            oda(DATA, &["backup", &copy]).ok();

            let (name, chat, seen) = before.last().unwrap();
            let listed = list(DATA);
            assert!(before.iter().all(|old| listed.iter().any(|chat| chat["id"] == old.1)));
            for command in ["show", "export"] {
                let text = oda(DATA, &["chats", command, chat]).ok();
                assert_in_order(&text, &[name, "Plan review", "Draft"]);
            }
            let log = json_lines(&oda(DATA, &["chats", "export", chat, "--format", "jsonl"]).ok());
            assert_eq!(log[seen.len() - 1]["request"], seen.last().unwrap()["request"]);
            oda(DATA, &["store", "verify"]).ok();
            copies.push((copy, before));
            mock.forget();
        }
    });
    let mut commands = Commands::default();
    jobs.iter().for_each(|job| job.check(&mut commands));
    assert_eq!(commands.done, 3 * jobs.len() as u64);
    assert_eq!(service.refused.load(Relaxed) + service.unanswered.load(Relaxed), 0);

    for (copy, before) in copies {
        service.kill();
        jobs.iter().for_each(Job::clear_marks);
        let listed = list(&copy);
        service.verify(&copy, listed.len());
        service.start(&copy);
        for (_, chat, seen) in &before {
            assert_eq!(service.events(chat)[..seen.len()], seen[..]);
        }
        for chat in &listed {
            let original = jobs.iter().find(|job| chat["id"] == job.chat).unwrap();
            let mut job = Job::begin(&service, original.name.clone());
            assert_eq!(job.chat, original.chat);
            job.finish();
            job.check_logs();
            if before.iter().any(|old| old.1 == job.chat) {
                assert!(job.marks().is_empty() || job.marks() == ["main"], "{:?}", job.marks());
            }
        }
        let busy = listed.iter().filter(|chat| chat["status"] != "idle").count();
        println!("{copy}: {} chats, of which {busy} were under way", listed.len());
        mock.forget();
    }
    assert_eq!(service.log(), "");
}
