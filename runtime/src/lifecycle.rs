//! The runtime's own thread: starting up, the chores while it runs, and shutting down.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use oda_agents::internal::Protected;
use oda_chat::{Status, Text};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::actors::Router;
use crate::builder::Source;
use crate::call::{Call, Op};
use crate::cluster::Cluster;
use crate::feed::Feeds;
use crate::jobs::{Pool, StoredBlobs, pager};
use crate::members::Members;
use crate::shared::{Shared, now_ms};
use crate::stored::root_id;
use crate::{Builder, Error, ErrorKind, Runtime, Store};

/// A started runtime. Dropping it shuts the runtime down in the background.
pub(crate) struct Running {
    pub(crate) router: Router,
    pub(crate) store: Store,
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl Running {
    pub(crate) async fn shutdown(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

pub(crate) fn cannot_start(error: std::io::Error) -> Error {
    ErrorKind::Unavailable.because(format!("The runtime cannot start its threads: {error}."))
}

pub(crate) async fn start(builder: Builder) -> Result<Runtime, Error> {
    let (started, starting) = oneshot::channel();
    let thread = std::thread::Builder::new().name("oda".into());
    thread.spawn(move || run(builder, started)).map_err(cannot_start)?;
    let running = starting.await.unwrap_or_else(|_| Err(Error::shutting_down()))?;
    Ok(Runtime::new(running))
}

fn run(builder: Builder, started: oneshot::Sender<Result<Running, Error>>) {
    let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
    let _stopped = stopped.clone().drop_guard();
    let io = match tokio::runtime::Builder::new_multi_thread()
        .thread_name("oda-io")
        .enable_all()
        .build()
    {
        Ok(io) => io,
        Err(error) => return drop(started.send(Err(cannot_start(error)))),
    };
    io.block_on(async {
        let (resumes, retention) = (!builder.resume_on_demand, builder.retention);
        let (store, router) = match assemble(builder).await {
            Ok(assembled) => assembled,
            Err(error) => return drop(started.send(Err(error))),
        };
        let cluster = router.shared.cluster.clone();
        if let Some(cluster) = &cluster {
            tokio::spawn(cluster.clone().serve(router.clone()));
        }
        let running = Running { router: router.clone(), store: store.clone(), stop: stop.clone(), stopped };
        drop(started.send(Ok(running)));
        tokio::select! {
            () = stop.cancelled() => {}
            () = resume_due(&router), if resumes => {}
            () = delete_idle(&router, &store, retention.unwrap_or_default()), if retention.is_some() => {}
        }
        router.shared.draining.store(true, SeqCst);
        router.drain().await;
        router.shared.feeds.interrupt(None);
        if let Some(cluster) = cluster {
            cluster.part().await;
        }
        router.shared.store.close().await;
        router.shared.pool.close();
    });
    io.shutdown_timeout(Duration::from_secs(1));
}

/// The folder as a chat records it.
pub(crate) fn workspace_text(folder: &Path) -> Result<Text, String> {
    let cannot = |cause: &dyn std::fmt::Display| {
        format!("The workspace {} cannot be used: {cause}.", folder.display())
    };
    let canonical = folder.canonicalize().map_err(|error| cannot(&error))?;
    if !canonical.is_dir() {
        return Err(cannot(&"it is not a folder"));
    }
    canonical.to_str().map(Text::from).ok_or_else(|| cannot(&"its path is not UTF-8"))
}

async fn assemble(mut builder: Builder) -> Result<(Store, Router), Error> {
    let senseless =
        |problem| ErrorKind::Config.because(format!("The runtime cannot start: {problem}."));
    builder.limits.check().map_err(senseless)?;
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
    let assembled = assemble_on(builder, &store).await;
    if assembled.is_err() {
        store.close().await;
    }
    Ok((store, assembled?))
}

async fn assemble_on(builder: Builder, store: &Store) -> Result<Router, Error> {
    let store: Arc<dyn oda_persistence::Backend> = store.backend.clone();
    let Builder {
        agents,
        models,
        limits,
        hooks,
        workspace,
        hidden,
        frozen,
        threads,
        load_test,
        ..
    } = builder;
    let blobs = Arc::new(StoredBlobs(store.clone()));
    let members = Members::new(&agents, models, &pager(blobs.clone(), limits.tool_result_bytes))?;
    let mut roster = members.roster(limits);
    roster.load_test = load_test;
    roster.vets_calls = hooks.before_tool.is_some();
    roster.notifies = hooks.request_opened.is_some() || hooks.turn_ended.is_some();
    let workspace = workspace.as_deref().map(workspace_text).transpose();

    for member in members.by_name.values().filter(|member| member.has_fixed_setup()) {
        store.share_blob(member.setup.digest().0, member.setup.to_json().into()).await?;
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let io = tokio::runtime::Handle::current();
    let cluster = store.peers().map(Cluster::new);
    let shared = Shared {
        store,
        blobs,
        members,
        roster,
        hooks,
        workspace: workspace.map_err(|reason| ErrorKind::Config.because(reason))?,
        protected: Protected::resolve(&hidden, &frozen)
            .map_err(|why| ErrorKind::Config.because(why))?,
        pool: Pool::new(io.clone(), cores).map_err(cannot_start)?,
        io,
        feeds: Feeds::new(cluster.as_ref().map(|cluster| cluster.relay.clone())),
        cluster,
        admission: Default::default(),
        stats: Default::default(),
        draining: Default::default(),
    };
    Router::start(Arc::new(shared), threads.unwrap_or(cores)).await
}

/// Loads the trees that have work and no owner: at start-up, when a deadline comes, once a failed
/// store has recovered, and when another node has died.
async fn resume_due(router: &Router) {
    const AT_ONCE: usize = 512;
    const REST: Duration = Duration::from_millis(250);
    let store = &router.shared.store;
    loop {
        let due = match store.health() {
            Ok(()) => store.due(now_ms(), AT_ONCE).await.unwrap_or_default(),
            Err(_) => Vec::new(),
        };
        let wake = |&tree| router.call(Call { chat: root_id(tree), user: None, op: Op::Wake });
        let woken = join_all(due.iter().map(wake)).await;
        if woken.len() < AT_ONCE || woken.iter().all(Result::is_err) {
            tokio::time::sleep(REST).await;
        }
    }
}

async fn delete_idle(router: &Router, store: &Store, retention: Duration) {
    const PAGE: usize = 256;
    let retention_ms = u64::try_from(retention.as_millis()).unwrap_or(u64::MAX);
    loop {
        let (before_ms, mut cursor) = (now_ms().saturating_sub(retention_ms), None);
        while let Ok(page) = store.chats(None, cursor.as_deref(), PAGE).await {
            let old = page
                .items
                .iter()
                .filter(|chat| chat.status == Status::Idle && chat.updated_at_ms < before_ms);
            let op = Op::Delete { idle_before_ms: Some(before_ms) };
            join_all(
                old.map(|chat| router.call(Call { chat: chat.id, user: None, op: op.clone() })),
            )
            .await;
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        tokio::time::sleep(
            (retention / 10).clamp(Duration::from_millis(100), Duration::from_secs(3_600)),
        )
        .await;
    }
}
