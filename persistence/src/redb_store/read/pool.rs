//! The few threads on which a store waits for the disk, other than to commit.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

/// The host's blocking pool would grow by dozens of threads under a stream of short reads, each
/// with memory of its own. It measured 60% more memory and 30% more CPU for 1,000 busy chats.
const THREADS: usize = 4;

/// A tokio runtime of which only the blocking pool is used. `None` while it is dropped.
pub(crate) struct ReadPool(Option<Runtime>);

impl ReadPool {
    pub(crate) fn new() -> Self {
        let runtime = Builder::new_current_thread()
            .max_blocking_threads(THREADS)
            .thread_name("oda-store-reads")
            .build();
        Self(Some(runtime.expect("a runtime with no drivers asks nothing of the system")))
    }

    pub(crate) fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.0.as_ref().expect("it is there until dropped").spawn_blocking(work)
    }
}

impl Drop for ReadPool {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Tells whether lookups have lately found their pages in memory. Such a lookup takes less time
/// than waking a thread for it, so its caller does it.
#[derive(Default)]
pub(crate) struct Pace {
    /// How many quick ones in a row it takes before that is so again.
    distrust: AtomicU32,
}

impl Pace {
    const QUICK: Duration = Duration::from_micros(250);
    const DISTRUST: u32 = 16;

    pub(crate) fn is_quick(&self) -> bool {
        self.distrust.load(Relaxed) == 0
    }

    pub(crate) fn time<T>(&self, lookup: impl FnOnce() -> T) -> T {
        let (start, found) = (Instant::now(), lookup());
        if start.elapsed() > Self::QUICK {
            self.distrust.store(Self::DISTRUST, Relaxed);
        } else {
            let _ = self.distrust.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        }
        found
    }
}
