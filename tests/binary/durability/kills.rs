//! SIGKILL at seeded moments. `ODA_KILLS` says how many, and `ODA_SEED` which.

use std::fs::File;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::job::{Commands, Job, script, under_load};
use super::service::Service;
use super::{eventually, setting};
use crate::mock::Mock;

const DATA: &str = "../store";

/// Kills servers: one in four as it starts, one in four as it resumes its chats, the rest at work.
/// Leaves one running.
fn kill_often(service: &Service, mock: &Mock, kills: u64, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut start_up = Duration::from_millis(20);
    let mut moments = [0; 4];
    for _ in 0..kills {
        let (began, moment) = (Instant::now(), random.usize(..4));
        service.spawn(DATA);
        if moment == 0 {
            thread::sleep(start_up.mul_f64(random.f64()));
        } else {
            assert!(service.listens(), "{}", service.log());
            start_up = began.elapsed();
            mock.forget();
            let mut steps = if moment == 1 { 0 } else { random.usize(1..40) };
            eventually("the model to be asked", || {
                steps = steps.saturating_sub(mock.forget());
                (steps == 0).then_some(())
            });
            thread::sleep(Duration::from_micros(random.u64(..10_000)));
        }
        assert_eq!(service.kill(), None);
        moments[moment] += 1;
    }
    let [starting, resuming, ..] = moments;
    println!("seed {seed}: {kills} kills, {starting} while starting, {resuming} while resuming");
    service.start(DATA);
}

#[test]
fn kills_lose_nothing_acknowledged_repeat_no_command_and_leave_no_chat_stuck() {
    let mock = Mock::start(script);
    let service = Service::new(&mock);
    let (commands, deleted) = (Mutex::<Commands>::default(), Mutex::new(Vec::new()));
    let work = |name, round| {
        let mut job = Job::begin(&service, name);
        match round % 8 {
            // Nothing touches this one again, so only a restart can resume it.
            0 => {}
            1 => {
                job.review();
                job.hang_up();
            }
            2 => {
                job.finish();
                job.check(&mut commands.lock().unwrap());
                job.delete();
                deleted.lock().unwrap().push(job.chat);
                return None;
            }
            _ => job.finish(),
        }
        Some(job)
    };
    let (kills, seed) = (setting("ODA_KILLS", 12), setting("ODA_SEED", 1));
    let jobs = under_load(work, || kill_often(&service, &mock, kills, seed));
    let mut jobs: Vec<_> = jobs.into_iter().flatten().collect();

    let is_finished = |job: &&mut Job| job.seen.iter().any(|event| event["type"] == "turn_ended");
    let mut left: Vec<_> = jobs.iter_mut().filter(|job| !is_finished(job)).collect();
    let inbox = eventually("a review from each chat that was left", || {
        Some(service.all("requests")).filter(|inbox| inbox.len() == left.len())
    });
    for job in &mut left {
        let review = job.review();
        assert!(inbox.iter().any(|open| open["id"] == review && open["chat"] == job.chat));
        job.finish();
        mock.forget();
    }

    let (mut commands, deleted) = (commands.into_inner().unwrap(), deleted.into_inner().unwrap());
    jobs.iter().for_each(|job| job.check(&mut commands));
    for chat in &deleted {
        assert_eq!(service.read(&format!("/v1/chats/{chat}"))["code"], "not_found");
    }
    let chats = service.all("chats");
    assert_eq!(chats.len(), jobs.len());
    assert!(chats.iter().all(|chat| chat["status"] == "idle" && chat["mode"] == "default"));
    service.kill();
    service.verify(DATA, jobs.len());
    assert_eq!((service.refused.load(Relaxed), service.log().as_str()), (0, ""));
    println!(
        "{} chats kept and {} deleted, {:?} writes acknowledged and {:?} unanswered, {} events \
         streamed, {} reviews decided after a restart, {commands:?}",
        jobs.len(),
        deleted.len(),
        service.acknowledged,
        service.unanswered,
        jobs.iter().map(|job| job.seen.len()).sum::<usize>(),
        jobs.iter().map(|job| job.carried_reviews).sum::<u64>(),
    );
}

#[test]
fn a_server_starts_although_the_lock_outlives_the_last_one_for_a_moment() {
    let service = Service::new(&Mock::echo());
    service.start(DATA);
    service.kill();
    let lock = File::open(service.user.path("store/lock")).unwrap();
    lock.lock().unwrap();
    service.spawn(DATA);
    thread::sleep(Duration::from_millis(300));
    lock.unlock().unwrap();
    assert!(service.listens(), "{}", service.log());
}
