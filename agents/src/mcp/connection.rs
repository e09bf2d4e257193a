//! One connection to a server, from its start until it fails or is closed.

use std::error::Error;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rmcp::ServiceError;
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion, TASKS_EXTENSION_ID, Tool};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, Peer, RoleClient, RunningService,
};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::McpServer;
use super::http::{self, HttpError};
use super::server::Address;
use super::stdio::StdioTransport;
use crate::child::{self, Group};
use crate::provider::BoxError;

/// How much of what a server last printed to standard error is kept, to say why it failed.
const STDERR_TAIL_BYTES: usize = 600;
const MAX_TOOL_PAGES: usize = 100;
/// How long a server gets to end by itself.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    pub(super) peer: Peer<RoleClient>,
    service: Option<RunningService<RoleClient, ClientConfig>>,
    process: Option<Process>,
}

struct Process {
    group: Group,
    child: Child,
    stderr_tail: AbortOnDropHandle<Vec<u8>>,
}

impl Connection {
    /// Starts the server, or reaches it, and lists its tools.
    pub(super) async fn open(server: &McpServer) -> Result<(Self, Vec<Tool>), String> {
        let mut process = None;
        let opening = async {
            let service = match connect(server, ClientLifecycleMode::Initialize, &mut process).await
            {
                // A server that speaks only the protocol's newest version has no such handshake.
                Err(refusal) if is_refusal(&refusal) => {
                    let preferred_versions = vec![ProtocolVersion::LATEST];
                    let newest = ClientLifecycleMode::Discover { preferred_versions };
                    connect(server, newest, &mut process).await.or(Err(refusal))?
                }
                connected => connected?,
            };
            let mut tools = service.list_all_tools_with_max_pages(MAX_TOOL_PAGES).await?.items;
            // One order, whichever the server lists them in, keeps providers' prompt caches warm.
            tools.sort_by(|a, b| a.name.cmp(&b.name));
            tools.dedup_by(|a, b| a.name == b.name);
            Ok::<_, BoxError>((service, tools))
        };
        let why = match timeout(server.start_timeout, opening).await {
            Ok(Ok((service, tools))) => {
                let peer = service.peer().clone();
                return Ok((Self { peer, service: Some(service), process }, tools));
            }
            Ok(Err(error)) => describe(&*error),
            Err(_) => format!("it gave no answer in {:?}", server.start_timeout),
        };
        Err(server.scrub(&with_stderr_tail(why, process).await))
    }

    /// Waits until the server has gone. It may be called once.
    pub(super) async fn lost(&mut self) {
        debug_assert!(self.service.is_some(), "it is called once");
        let exited = async {
            match &mut self.process {
                Some(process) => drop(process.child.wait().await),
                None => std::future::pending().await,
            }
        };
        let closed = async {
            if let Some(service) = self.service.take() {
                let _ = service.waiting().await;
            }
        };
        tokio::select! {
            () = exited => {}
            () = closed => {}
        }
    }

    /// Ends the server, and adds to `why` what it last printed.
    pub(super) async fn close(self, why: String) -> String {
        drop(self.service);
        with_stderr_tail(why, self.process).await
    }
}

async fn connect(
    server: &McpServer,
    lifecycle: ClientLifecycleMode,
    process: &mut Option<Process>,
) -> Result<RunningService<RoleClient, ClientConfig>, BoxError> {
    let mut client = ClientConfig::default();
    client.client_info = Implementation::new("oda", env!("CARGO_PKG_VERSION"));
    if lifecycle == ClientLifecycleMode::Initialize {
        client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
    } else {
        client.capabilities.extensions =
            Some([(TASKS_EXTENSION_ID.into(), Default::default())].into());
    }
    Ok(match &server.address {
        Address::Url(url) => {
            client.serve_with_lifecycle(http::transport(server, url).await?, lifecycle).await?
        }
        Address::Command(program) => {
            let (started, streams) = spawn(server, program)
                .map_err(|error| format!("{} cannot be run: {error}", program.display()))?;
            *process = Some(started);
            client.serve_with_lifecycle(streams, lifecycle).await?
        }
    })
}

fn is_refusal(failure: &BoxError) -> bool {
    matches!(failure.downcast_ref(), Some(ClientInitializeError::JsonRpcError(_)))
}

fn spawn(server: &McpServer, program: &Path) -> std::io::Result<(Process, StdioTransport)> {
    let mut command = child::command(program, &server.passed_env);
    command.args(&server.args).envs(server.env.iter().cloned());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if let Some(folder) = &server.folder {
        command.current_dir(folder);
    }
    let (group, mut child) = Group::spawn(command)?;
    let streams = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((input, output), errors) = streams.expect("all three streams are piped");
    let stderr_tail = AbortOnDropHandle::new(tokio::spawn(tail(errors)));
    Ok((Process { group, child, stderr_tail }, StdioTransport::new(output, input)))
}

async fn tail(mut errors: ChildStderr) -> Vec<u8> {
    let (mut tail, mut chunk, mut cut) = (Vec::new(), [0; 4096], false);
    while let Ok(read @ 1..) = errors.read(&mut chunk).await {
        tail.extend(&chunk[..read]);
        cut |= tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES)).len() > 0;
    }
    // The rest of a word that was cut could be part of a secret, which would not be recognised.
    let whole_words = tail.iter().position(u8::is_ascii_whitespace).unwrap_or(tail.len());
    tail.split_off(if cut { whole_words } else { 0 })
}

async fn with_stderr_tail(mut why: String, process: Option<Process>) -> String {
    let Some(Process { group, mut child, stderr_tail }) = process else { return why };
    if let Ok(Ok(status)) = timeout(GRACE, child.wait()).await
        && !status.success()
    {
        why = format!("it ended with {status}");
    }
    drop(group);
    match timeout(GRACE, stderr_tail).await {
        Ok(Ok(words)) if !words.trim_ascii().is_empty() => {
            format!("{why}; it last printed: {}", String::from_utf8_lossy(&words))
        }
        _ => why,
    }
}

/// The innermost cause of `error` in a few words. The layers around it only name rmcp's own types,
/// and some of those print a whole message.
pub(super) fn describe(error: &(dyn Error + 'static)) -> String {
    use ClientInitializeError::{ExpectedInitResponse, ExpectedInitResult, JsonRpcError};
    const UNEXPECTED: &str = "its answer is not what the protocol asks for";
    match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientInitializeError::TransportError { error, .. }), ..) => describe(error),
        (Some(ExpectedInitResponse(_) | ExpectedInitResult(_)), ..)
        | (_, Some(ServiceError::UnexpectedResponse), _) => UNEXPECTED.to_owned(),
        (Some(JsonRpcError(error)), ..) | (_, Some(ServiceError::McpError(error)), _) => {
            error.message.to_string()
        }
        (.., Some(HttpError::Client(error))) => describe(error),
        (.., Some(HttpError::UnexpectedServerResponse(words))) => words.to_string(),
        (.., Some(HttpError::SessionExpired)) => "it has forgotten the session".to_owned(),
        _ => error.source().map_or_else(|| error.to_string(), describe),
    }
}
