//! Threads for the host's code, which may block: tools, hooks, and the start of a model request.
//!
//! One thread takes tasks for as long as it keeps up, which is cheapest. When the queue stops
//! moving, a watcher sets more threads to it, so a tool that blocks holds up only itself.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use async_task::{Runnable, Task};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;

const STALL_CHECK: Duration = Duration::from_millis(2);
const SPARE_THREAD_LIFE: Duration = Duration::from_secs(10);
const MOST_THREADS: usize = 512;

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Runnable>,
    /// How many tasks have ever been taken.
    taken: u64,
    threads: usize,
    /// How to wake each thread that waits for a task. The newest is woken first, so that the same
    /// few stay warm and the rest time out.
    asleep: Vec<Arc<Condvar>>,
    /// Threads that are inside a task.
    busy: usize,
    /// How many of those were already there when the queue last stalled. No task waits for them.
    stuck: usize,
    stalls: u64,
    watching: bool,
    closed: bool,
}

struct Inner {
    queue: Mutex<Queue>,
    watch: Condvar,
    /// Entered on every thread, so that tools can use tokio's timers, sockets and `spawn`.
    io: Handle,
    cores: usize,
}

pub(crate) struct Pool(Arc<Inner>);

impl Pool {
    pub(crate) fn new(io: Handle, cores: usize) -> io::Result<Self> {
        let inner = Arc::new(Inner { queue: Mutex::default(), watch: Condvar::new(), io, cores });
        let watcher = inner.clone();
        std::thread::Builder::new().name("oda-tool-watch".into()).spawn(move || watcher.watch())?;
        Ok(Self(inner))
    }

    /// A task that runs on the pool throughout. Dropping it cancels it, and drops its future there.
    pub(crate) fn task(
        &self,
        future: impl Future<Output = ()> + Send + 'static,
    ) -> (Runnable, Task<()>) {
        let inner = self.0.clone();
        async_task::spawn(future, move |runnable| inner.push([runnable]))
    }

    /// A task that only starts on the pool. Once it has waited, it goes on beside the sockets that
    /// wake it, as a stream would otherwise change threads for every piece.
    pub(crate) fn io_task(
        &self,
        future: impl Future<Output = ()> + Send + 'static,
    ) -> (Runnable, Task<()>) {
        let io = self.0.io.clone();
        async_task::spawn(future, move |runnable: Runnable| {
            drop(io.spawn(async move { runnable.run() }))
        })
    }

    /// Starts tasks.
    pub(super) fn run(&self, runnables: impl IntoIterator<Item = Runnable>) {
        self.0.push(runnables);
    }

    /// Lets the threads end once the queue is empty.
    pub(crate) fn close(&self) {
        let mut queue = self.0.queue.lock();
        queue.closed = true;
        for sleeper in queue.asleep.drain(..) {
            sleeper.notify_one();
        }
        self.0.watch.notify_all();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
    }
}

impl Inner {
    fn push(self: &Arc<Self>, runnables: impl IntoIterator<Item = Runnable>) {
        let mut queue = self.queue.lock();
        queue.tasks.extend(runnables);
        if queue.tasks.is_empty() {
            return;
        }
        if queue.asleep.len() + queue.stuck == queue.threads {
            self.add_thread(&mut queue);
        }
        if !std::mem::replace(&mut queue.watching, true) {
            self.watch.notify_one();
        }
    }

    /// Wakes a thread, or starts one.
    fn add_thread(self: &Arc<Self>, queue: &mut Queue) {
        if let Some(sleeper) = queue.asleep.pop() {
            sleeper.notify_one();
        } else if queue.threads < MOST_THREADS {
            let inner = self.clone();
            let started =
                std::thread::Builder::new().name("oda-tools".into()).spawn(move || inner.serve());
            queue.threads += usize::from(started.is_ok());
        }
    }

    fn serve(&self) {
        let (_io, wakeup) = (self.io.enter(), Arc::new(Condvar::new()));
        let mut queue = self.queue.lock();
        loop {
            while let Some(runnable) = queue.tasks.pop_front() {
                queue.taken += 1;
                queue.busy += 1;
                let stalls = queue.stalls;
                MutexGuard::unlocked(&mut queue, || {
                    drop(catch_unwind(AssertUnwindSafe(|| runnable.run())))
                });
                queue.busy -= 1;
                queue.stuck -= usize::from(queue.stalls != stalls);
            }
            if queue.closed {
                break;
            }
            queue.asleep.push(wakeup.clone());
            if wakeup.wait_for(&mut queue, SPARE_THREAD_LIFE).timed_out() {
                queue.asleep.retain(|sleeper| !Arc::ptr_eq(sleeper, &wakeup));
                if queue.tasks.is_empty() {
                    break;
                }
            }
        }
        queue.threads -= 1;
    }

    fn watch(self: Arc<Self>) {
        let mut queue = self.queue.lock();
        while !queue.closed {
            if !queue.watching {
                self.watch.wait(&mut queue);
                continue;
            }
            let (taken, waiting) = (queue.taken, queue.tasks.len());
            MutexGuard::unlocked(&mut queue, || std::thread::sleep(STALL_CHECK));
            let (moved, awake) =
                ((queue.taken - taken) as usize, queue.threads - queue.asleep.len());
            if moved == 0 {
                (queue.stuck, queue.stalls) = (queue.busy, queue.stalls + 1);
            }
            let wanted = match moved {
                0 => waiting.min(awake.max(1)),
                _ => usize::from(moved < waiting && awake < self.cores),
            };
            (0..wanted).for_each(|_| self.add_thread(&mut queue));
            queue.watching = moved > 0 || !queue.tasks.is_empty();
        }
    }
}
