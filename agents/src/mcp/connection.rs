//! One life of a server: from its start until it fails or is closed.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion, Tool};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, Peer, RoleClient, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{Address, McpServer};
use crate::child::{self, Group};
use crate::provider;

/// How much of what a server last printed to standard error is kept, to say why it failed.
const LAST_WORDS_BYTES: usize = 600;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_TOOL_PAGES: usize = 100;
/// How long a server gets to end by itself.
const GRACE: Duration = Duration::from_secs(2);

type Failure = Box<dyn Error + Send + Sync>;

pub(super) struct Connection {
    pub(super) peer: Peer<RoleClient>,
    service: Option<RunningService<RoleClient, ClientConfig>>,
    process: Option<Process>,
}

struct Process {
    group: Group,
    child: Child,
    last_words: AbortOnDropHandle<Vec<u8>>,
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
            Ok::<_, Failure>((service, tools))
        };
        let why = match timeout(server.start_timeout, opening).await {
            Ok(Ok((service, tools))) => {
                let peer = service.peer().clone();
                return Ok((Self { peer, service: Some(service), process }, tools));
            }
            Ok(Err(error)) => describe(&*error),
            Err(_) => format!("it gave no answer in {:?}", server.start_timeout),
        };
        Err(server.scrub(&with_last_words(why, process).await))
    }

    /// Waits until the server has gone. It may be called once.
    pub(super) async fn lost(&mut self) {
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
        with_last_words(why, self.process).await
    }
}

async fn connect(
    server: &McpServer,
    lifecycle: ClientLifecycleMode,
    process: &mut Option<Process>,
) -> Result<RunningService<RoleClient, ClientConfig>, Failure> {
    let mut client = ClientConfig::default();
    client.client_info = Implementation::new("oda", env!("CARGO_PKG_VERSION"));
    if lifecycle == ClientLifecycleMode::Initialize {
        client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
    }
    Ok(match &server.address {
        Address::Url(url) => {
            client.serve_with_lifecycle(http(server, url).await?, lifecycle).await?
        }
        Address::Command(program) => {
            let (started, streams) = spawn(server, program)
                .map_err(|error| format!("{} cannot be run: {error}", program.display()))?;
            *process = Some(started);
            client.serve_with_lifecycle(streams, lifecycle).await?
        }
    })
}

fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.downcast_ref(), Some(ClientInitializeError::JsonRpcError(_)))
}

fn spawn(
    server: &McpServer,
    program: &Path,
) -> std::io::Result<(Process, (ChildStdout, ChildStdin))> {
    let mut command = child::command(program, &server.passed_env);
    command.args(&server.args).envs(server.env.iter().cloned());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if let Some(folder) = &server.folder {
        command.current_dir(folder);
    }
    let (group, mut child) = Group::spawn(command)?;
    let (Some(input), Some(output), Some(errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three streams are piped");
    };
    let last_words = AbortOnDropHandle::new(tokio::spawn(tail(errors)));
    Ok((Process { group, child, last_words }, (output, input)))
}

async fn tail(mut errors: ChildStderr) -> Vec<u8> {
    let (mut tail, mut chunk, mut cut) = (Vec::new(), [0; 4096], false);
    while let Ok(read @ 1..) = errors.read(&mut chunk).await {
        tail.extend(&chunk[..read]);
        cut |= tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES)).len() > 0;
    }
    // The rest of a word that was cut could be part of a secret, which would not be recognised.
    let whole_words = tail.iter().position(u8::is_ascii_whitespace).unwrap_or(tail.len());
    tail.split_off(if cut { whole_words } else { 0 })
}

async fn with_last_words(mut why: String, process: Option<Process>) -> String {
    let Some(Process { group, mut child, last_words }) = process else { return why };
    if let Ok(Ok(status)) = timeout(GRACE, child.wait()).await
        && !status.success()
    {
        why = format!("it ended with {status}");
    }
    drop(group);
    match timeout(GRACE, last_words).await {
        Ok(Ok(words)) if !words.trim_ascii().is_empty() => {
            format!("{why}; it last printed: {}", String::from_utf8_lossy(&words))
        }
        _ => why,
    }
}

async fn http(
    server: &McpServer,
    url: &str,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, Failure> {
    let mut headers = HashMap::new();
    for (name, value) in &server.headers {
        let invalid = || format!("its header {name} has a character that HTTP does not allow");
        let mut value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        value.set_sensitive(true);
        headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
    }
    // A broken stream is resumed, but not for ever: its call has to fail if the server is gone.
    let mut resuming = ExponentialBackoff::default();
    resuming.base_duration = Duration::from_millis(100);
    resuming.max_times = Some(3);
    let mut config = StreamableHttpClientTransportConfig::with_uri(url)
        .custom_headers(headers)
        .max_concurrent_requests(256);
    config.retry_config = Arc::new(resuming);
    let mut client = reqwest::Client::builder()
        .tls_backend_preconfigured(Arc::unwrap_or_clone(provider::tls().await?))
        // A redirect would take the headers to a host that they were not meant for.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    if url.parse().is_ok_and(|uri| provider::is_local(&uri)) {
        client = client.no_proxy();
    }
    Ok(StreamableHttpClientTransport::with_client(client.build()?, config))
}

/// The innermost cause of `error`, as the layers around it only name rmcp's own types.
pub(super) fn describe(error: &(dyn Error + 'static)) -> String {
    use rmcp::transport::streamable_http_client::StreamableHttpError;
    let inner: Option<&(dyn Error + 'static)> = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientInitializeError::TransportError { error, .. }), _) => Some(error),
        (_, Some(StreamableHttpError::<reqwest::Error>::Client(error))) => Some(error),
        _ => error.source(),
    };
    inner.map_or_else(|| error.to_string(), describe)
}
