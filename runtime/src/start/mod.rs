//! Starting a runtime on threads of its own, and shutting it down.

mod builder;
mod maintenance;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use oda_agents::internal::Protected;
use oda_persistence::{Backend, check_not_partial};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub use builder::Builder;

use self::builder::Source;
use crate::actors::Router;
use crate::cluster::Cluster;
use crate::feed::{Feeds, Relay};
use crate::handle::{Dispatcher, Running, workspace_text};
use crate::jobs::{Pool, StoredBlobs, pager};
use crate::services::{Clock, FairSemaphore, Members, Services, SystemClock};
use crate::{Error, ErrorKind, Runtime, Store};

fn cannot_start(error: io::Error) -> Error {
    ErrorKind::Unavailable.because(format!("The runtime cannot start its threads: {error}."))
}

impl Builder {
    /// Opens the store, starts the runtime on threads of its own, and resumes unfinished work.
    pub async fn start(self) -> Result<Runtime, Error> {
        let (started, starting) = oneshot::channel();
        let thread = std::thread::Builder::new().name("oda".into());
        thread.spawn(move || run(self, started)).map_err(cannot_start)?;
        starting.await.unwrap_or_else(|_| Err(Error::shutting_down()))
    }

    /// Starts the whole runtime in this thread's actix system, with a simulation's clock and jobs.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub async fn start_here(
        self,
        clock: Box<dyn Clock>,
        runner: Arc<dyn crate::jobs::JobRunner>,
    ) -> Result<Runtime, Error> {
        let stopped = CancellationToken::new();
        let start_actors = async |services| Ok(Router::start_here(services, runner));
        let (runtime, serving) = launch(self, clock, start_actors, stopped.clone()).await?;
        actix::spawn(async move {
            serving.await;
            stopped.cancel();
        });
        Ok(runtime)
    }
}

/// The runtime's own thread, from start-up to the end of the shutdown.
fn run(builder: Builder, started: oneshot::Sender<Result<Runtime, Error>>) {
    let stopped = CancellationToken::new();
    let _stopped = stopped.clone().drop_guard();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let start_threads = || {
        let (io, own) = match builder.io.clone() {
            Some(shared) => (shared, None),
            None => {
                let own = tokio::runtime::Builder::new_multi_thread()
                    .thread_name("oda-io")
                    .enable_all()
                    .build()?;
                (own.handle().clone(), Some(own))
            }
        };
        Ok((Arc::new(Pool::new(io.clone(), cores)?), io, own))
    };
    let (pool, io, own) = match start_threads() {
        Ok(threads) => threads,
        Err(error) => return drop(started.send(Err(cannot_start(error)))),
    };
    let threads = builder.threads.unwrap_or(cores);
    let start_actors = async |services| Router::start(services, pool.clone(), threads).await;
    io.block_on(async {
        match launch(builder, Box::new(SystemClock), start_actors, stopped).await {
            Ok((runtime, serving)) => {
                drop(started.send(Ok(runtime)));
                serving.await;
            }
            Err(error) => drop(started.send(Err(error))),
        }
    });
    pool.close();
    own.into_iter().for_each(|own| own.shutdown_timeout(Duration::from_secs(1)));
}

/// Opens the store and starts the actors. The future does the maintenance, and then the shutdown.
async fn launch<F>(
    mut builder: Builder,
    clock: Box<dyn Clock>,
    start_actors: F,
    stopped: CancellationToken,
) -> Result<(Runtime, impl Future<Output = ()> + use<F>), Error>
where
    F: AsyncFnOnce(Arc<Services>) -> io::Result<Router>,
{
    let (resumes, retention) = (!builder.resume_on_demand, builder.retention);
    let store = open_store(&mut builder).await?;
    let relay = store.backend.peers().map(|peers| Arc::new(Relay::new(peers)));
    let starting = async {
        check_not_partial(&*store.backend).await?;
        let services = services(builder, store.backend.clone(), relay.clone(), clock).await?;
        start_actors(Arc::new(services)).await.map_err(cannot_start)
    };
    let router = starting.await;
    if router.is_err() {
        store.close().await;
    }
    let cluster = store.backend.peers().zip(relay).map(|(peers, relay)| Cluster::new(peers, relay));
    let (dispatcher, stop) = (Dispatcher { router: router?, cluster }, CancellationToken::new());
    if let Some(cluster) = &dispatcher.cluster {
        tokio::spawn(cluster.clone().serve(dispatcher.router.clone()));
    }
    let running = Running {
        dispatcher: dispatcher.clone(),
        store: store.clone(),
        stop: stop.clone(),
        stopped,
    };
    let serving = async move {
        let deleting = maintenance::delete_idle(&dispatcher, &store, retention.unwrap_or_default());
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            () = maintenance::resume_due(&dispatcher), if resumes => {}
            () = deleting, if retention.is_some() => {}
        }
        shut_down(&dispatcher).await;
    };
    Ok((Runtime::new(running), serving))
}

async fn shut_down(Dispatcher { router, cluster }: &Dispatcher) {
    router.services.draining.store(true, SeqCst);
    router.drain().await;
    router.services.feeds.interrupt(None);
    if let Some(cluster) = cluster {
        cluster.leave().await;
    }
    router.services.store.close().await;
}

async fn open_store(builder: &mut Builder) -> Result<Store, Error> {
    let invalid =
        |problem| ErrorKind::Config.because(format!("The runtime cannot start: {problem}."));
    builder.limits.check().map_err(invalid)?;
    let store = match builder.source.take() {
        Some(Source::Folder(folder)) => Store::open(folder)?,
        #[cfg(feature = "postgres")]
        Some(Source::Postgres(url)) => Store::connect(&url).await?,
        Some(Source::Open(store)) => store,
        None => {
            return Err(ErrorKind::Config
                .because("The runtime has no store; give the builder a data folder."));
        }
    };
    builder.hidden.extend(store.folder.as_ref().map(|(_, path)| path.to_path_buf()));
    Ok(store)
}

async fn services(
    builder: Builder,
    store: Arc<dyn Backend>,
    relay: Option<Arc<Relay>>,
    clock: Box<dyn Clock>,
) -> Result<Services, Error> {
    let Builder { agents, models, limits, hooks, workspace, hidden, frozen, load_test, .. } =
        builder;
    let blobs = Arc::new(StoredBlobs(store.clone()));
    let members = Members::new(&agents, models, &pager(blobs.clone(), limits.tool_result_bytes))?;
    let mut roster = members.roster(limits);
    roster.load_test = load_test;
    roster.prechecks_calls = hooks.before_tool.is_some();
    roster.notifies = hooks.request_opened.is_some() || hooks.turn_ended.is_some();
    let workspace = workspace.as_deref().map(workspace_text).transpose();
    for member in members.by_name.values().filter(|member| member.has_fixed_setup()) {
        store.share_blob(member.setup.digest().0, member.setup.to_json().into()).await?;
    }
    Ok(Services {
        peers: store.peers(),
        store,
        blobs,
        members,
        roster,
        hooks,
        workspace: workspace.map_err(|reason| ErrorKind::Config.because(reason))?,
        protected: Protected::resolve(&hidden, &frozen)
            .map_err(|why| ErrorKind::Config.because(why))?,
        io: tokio::runtime::Handle::current(),
        clock,
        feeds: Feeds::new(relay),
        admission: Default::default(),
        reads: FairSemaphore::new(64, 8),
        forks: FairSemaphore::new(4, 1),
        stats: Default::default(),
        draining: Default::default(),
        roomy: Default::default(),
    })
}
