//! The store's two threads: one commits to the journal, one moves generations to the tables.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::fault::fault;
use super::writer::{Command, Writer};
use crate::StoreError;

/// How often an overlay that is not full moves to the tables, and a failed disk is tried again.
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

pub(super) struct Threads {
    queue: Arc<Queue>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Threads {
    pub(super) fn start(writer: Writer) -> Result<Self, StoreError> {
        let (wake_mover, frozen) = sync_channel(1);
        let shared = writer.shared.clone();
        let mover = spawn("oda-store-tables", move || {
            for () in frozen {
                // A failure shows in the store's health, and the writer recovers from it.
                let _ = shared.settle_frozen();
            }
        })?;
        let queue = Arc::new(Queue::default());
        let served = Closing(queue.clone());
        let writer = spawn("oda-store", move || {
            let mut writer = writer;
            serve(&mut writer, &served.0, wake_mover);
            let _ = mover.join();
            writer.close();
        })?;
        Ok(Self { queue, writer: Mutex::new(Some(writer)) })
    }

    /// Queues a command. After closing it is dropped, which its sender hears.
    pub(super) fn send(&self, command: Command) {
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
    pub(super) fn stop(&self) {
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

/// However the writer's thread ends, nobody is left waiting for it.
struct Closing(Arc<Queue>);

impl Drop for Closing {
    fn drop(&mut self) {
        *self.0.inbox.lock() = Inbox { commands: Vec::new(), closing: true };
    }
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, StoreError> {
    thread::Builder::new().name(name.into()).spawn(run).map_err(fault)
}

fn serve(writer: &mut Writer, queue: &Queue, wake_mover: SyncSender<()>) {
    let mut commands = Vec::new();
    let mut next_tick = Instant::now() + TICK;
    loop {
        let at_rest = writer.is_at_rest();
        let mut inbox = queue.inbox.lock();
        if inbox.commands.is_empty() && !inbox.closing {
            if at_rest {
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
            let _ = wake_mover.try_send(());
        }
        if ticked || rotated {
            next_tick = Instant::now() + TICK;
        }
    }
}
