//! The store's two threads: one commits to the journal, one writes checkpoints.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::engine::Engine;
use super::writer::{Command, Writer};
use crate::StoreError;
use crate::redb_store::fault::{bug, fault};

/// How often a memtable that is not full is checkpointed, and a failed disk is tried again.
const TICK: Duration = Duration::from_millis(500);

/// What the second thread is asked to do.
enum Chore {
    Checkpoint,
    Erase,
}

pub(crate) struct Threads {
    /// `None` asks the writer to close.
    commands: Sender<Option<Command>>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Threads {
    pub(crate) fn start(mut writer: Writer) -> Result<Self, StoreError> {
        let ((commands, queue), (chores, to_do)) = (channel(), channel());
        let checkpointer = spawn("oda-store-tables", writer.engine.clone(), move |engine| {
            for chore in to_do {
                match chore {
                    Chore::Checkpoint => {
                        engine.grow_reserve();
                        // A failure shows in the store's health, and the writer recovers from it.
                        let _ = engine.checkpoint();
                    }
                    Chore::Erase => engine.erase(),
                }
            }
        })?;
        let writer = spawn("oda-store", writer.engine.clone(), move |_| {
            serve(&mut writer, queue, chores);
            let _ = checkpointer.join();
            writer.close();
        })?;
        Ok(Self { commands, writer: Mutex::new(Some(writer)) })
    }

    /// Queues a command. After closing it is dropped, which its sender hears.
    pub(crate) fn send(&self, command: Command) {
        let _ = self.commands.send(Some(command));
    }

    /// Blocks until what was queued is done and the files are closed.
    pub(crate) fn stop(&self) {
        let _ = self.commands.send(None);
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
    engine: Arc<Engine>,
    run: impl FnOnce(&Engine) + Send + 'static,
) -> Result<JoinHandle<()>, StoreError> {
    let run = move || {
        if catch_unwind(AssertUnwindSafe(|| run(&engine))).is_err() {
            engine.fail(&bug());
        }
    };
    thread::Builder::new().name(name.into()).spawn(run).map_err(fault)
}

fn serve(writer: &mut Writer, queue: Receiver<Option<Command>>, chores: Sender<Chore>) {
    let mut next_tick = Instant::now() + TICK;
    loop {
        let first = if writer.is_idle() {
            queue.recv().inspect(|_| next_tick = Instant::now() + TICK).ok()
        } else {
            queue.recv_timeout(next_tick.saturating_duration_since(Instant::now())).ok()
        };
        let commands = Vec::from_iter(first.into_iter().chain(queue.try_iter()));
        let is_closing = commands.iter().any(Option::is_none);
        writer.run(commands.into_iter().map_while(|command| command));
        if is_closing {
            return;
        }
        let ticked = Instant::now() >= next_tick;
        if ticked {
            writer.recover();
            writer.trim();
        }
        let rotated = writer.rotate(ticked);
        let due = [(rotated, Chore::Checkpoint), (writer.start_erasure_if_due(), Chore::Erase)];
        if due.into_iter().any(|(is_due, chore)| is_due && chores.send(chore).is_err()) {
            // It has panicked.
            return;
        }
        if ticked || rotated {
            next_tick = Instant::now() + TICK;
        }
    }
}
