//! The store's two threads: one commits to the journal, one writes checkpoints.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::engine::Engine;
use super::writer::{Command, Writer};
use crate::StoreError;
use crate::redb_store::fault::{bug, fault};

/// How often a memtable that is not full is checkpointed, and a failed disk is tried again.
const TICK: Duration = Duration::from_millis(500);

/// A release needs no answer, so it waits for the next command unless this many are queued.
const QUIET_COMMANDS: usize = 1024;

#[derive(Default)]
struct Queue {
    inbox: Mutex<Inbox>,
    arrived: Condvar,
}

#[derive(Default)]
struct Inbox {
    commands: Vec<Command>,
    closing: bool,
}

pub(crate) struct Threads {
    queue: Arc<Queue>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Threads {
    pub(crate) fn start(mut writer: Writer) -> Result<Self, StoreError> {
        let (engine, queue) = (writer.engine.clone(), Arc::new(Queue::default()));
        let (wake_checkpointer, frozen) = sync_channel(1);
        let checkpointer = spawn("oda-store-tables", &engine, &queue, move |engine, _| {
            for () in frozen {
                // A failure shows in the store's health, and the writer recovers from it.
                let _ = engine.checkpoint();
            }
        })?;
        let writer = spawn("oda-store", &engine, &queue, move |_, queue| {
            serve(&mut writer, queue, wake_checkpointer);
            let _ = checkpointer.join();
            writer.close();
        })?;
        Ok(Self { queue, writer: Mutex::new(Some(writer)) })
    }

    /// Queues a command. After closing it is dropped, which its sender hears.
    pub(crate) fn send(&self, command: Command) {
        let quiet = matches!(command, Command::Release(..));
        let mut inbox = self.queue.inbox.lock();
        if !inbox.closing {
            inbox.commands.push(command);
            let wake = !quiet || inbox.commands.len() >= QUIET_COMMANDS;
            drop(inbox);
            if wake {
                self.queue.arrived.notify_one();
            }
        }
    }

    /// Blocks until what was queued is done and the files are closed.
    pub(crate) fn stop(&self) {
        self.queue.inbox.lock().closing = true;
        self.queue.arrived.notify_one();
        let mut writer = self.writer.lock();
        if let Some(thread) = writer.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Starts a thread. If it panics the store stops, so that nobody is left waiting for it.
fn spawn(
    name: &str,
    engine: &Arc<Engine>,
    queue: &Arc<Queue>,
    run: impl FnOnce(&Engine, &Queue) + Send + 'static,
) -> Result<JoinHandle<()>, StoreError> {
    let (engine, queue) = (engine.clone(), queue.clone());
    let run = move || {
        if catch_unwind(AssertUnwindSafe(|| run(&engine, &queue))).is_err() {
            engine.fail(&bug());
            *queue.inbox.lock() = Inbox { commands: Vec::new(), closing: true };
            queue.arrived.notify_one();
        }
    };
    thread::Builder::new().name(name.into()).spawn(run).map_err(fault)
}

fn serve(writer: &mut Writer, queue: &Queue, wake_checkpointer: SyncSender<()>) {
    let mut commands = Vec::new();
    let mut next_tick = Instant::now() + TICK;
    loop {
        let idle = writer.is_idle();
        let mut inbox = queue.inbox.lock();
        if inbox.commands.is_empty() && !inbox.closing {
            if idle {
                queue.arrived.wait(&mut inbox);
                next_tick = Instant::now() + TICK;
            } else {
                queue.arrived.wait_until(&mut inbox, next_tick);
            }
        }
        std::mem::swap(&mut commands, &mut inbox.commands);
        let closing = inbox.closing;
        drop(inbox);

        writer.run(commands.drain(..));
        if closing {
            return;
        }
        let ticked = Instant::now() >= next_tick;
        if ticked {
            writer.recover();
            writer.trim();
        }
        let rotated = writer.rotate(ticked);
        if rotated {
            let _ = wake_checkpointer.try_send(());
        }
        if ticked || rotated {
            next_tick = Instant::now() + TICK;
        }
    }
}
