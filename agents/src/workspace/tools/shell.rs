//! `shell`.

use std::collections::VecDeque;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use oda_chat::{Access, Asks, ToolKind, ToolSpec, ToolTraits};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::operation::in_workspace;
use crate::child::{self, Group};
use crate::tool::{Preview, Tool, ToolContext, ToolError, ToolOutput, read_arguments, schema_of};
use crate::workspace::boundary::Root;
use crate::workspace::output::{OUTPUT_BYTES, remark};
use crate::workspace::sandbox::{Grants, Guard, Sandbox};

/// How long output is waited for after a command's group has ended. Only a process that left the
/// group can keep the pipe open that long.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

/// The `shell` tool. Below [`Access::Full`] its commands run in a sandbox; where there is none,
/// each asks, and says that it will run unconfined.
#[derive(Debug, Clone)]
#[must_use]
pub struct Shell {
    spec: ToolSpec,
    grants: Arc<Grants>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The command line.
    command: String,
    /// Stop it after this many seconds, and give its output so far.
    timeout_seconds: Option<u32>,
}

impl Default for Shell {
    fn default() -> Self {
        Self::new()
    }
}

impl Shell {
    /// A shell whose sandbox has no network.
    pub fn new() -> Self {
        let description = "Run a shell command in the workspace, and get its output and errors. \
            Each call starts afresh, with no input, and whatever it leaves running is ended. It \
            may be sandboxed: it can then write only in the workspace and in a /tmp that lasts \
            for the one call, and may have no network.";
        let parameters = schema_of::<Arguments>();
        let spec = ToolSpec::new("shell", description, parameters);
        Self { spec, grants: Arc::default() }
    }

    /// Says whether sandboxed commands may use the network.
    pub fn network(mut self, allowed: bool) -> Self {
        Arc::make_mut(&mut self.grants).network = allowed;
        self
    }

    /// Lets sandboxed commands read another folder or file.
    pub fn readable(mut self, path: impl Into<PathBuf>) -> Self {
        Arc::make_mut(&mut self.grants).readable.push(path.into());
        self
    }

    /// Gives commands one of the runtime's environment variables, in every access mode.
    pub fn pass_env(mut self, name: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.grants).variables.push(name.into());
        self
    }

    fn read(&self, arguments: &str) -> Result<Arguments, ToolError> {
        Ok(read_arguments(arguments, &self.spec.parameters, ToolKind::Command)?.0)
    }
}

#[async_trait]
impl Tool for Shell {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(ToolKind::Command, Asks::ByAccess, false)
    }

    async fn preview(&self, arguments: &str, context: &ToolContext) -> Result<Preview, ToolError> {
        self.read(arguments)?;
        let warning = in_workspace(context.clone(), |root| {
            let confined = root.context.access != Access::Full;
            Ok(confined.then(|| Sandbox::for_workspace(&root.path).err()).flatten())
        });
        let warning = warning.await?.map(|reason| {
            format!("There is no sandbox, because {reason}. This command will run unconfined.")
        });
        Ok(Preview { diff: None, warning })
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, ToolError> {
        let Arguments { command, timeout_seconds } = self.read(arguments)?;
        let grants = self.grants.clone();
        let failed = |error| ToolError(format!("The command could not be run: {error}."));
        let (command, guard) = in_workspace(context.clone(), move |root| {
            prepare(root, &grants, &command).map_err(failed)
        })
        .await?;

        // A task of its own outlives a dropped call for long enough to let go of the workspace
        // only after the command has ended.
        let stop = context.cancellation.child_token();
        let _stop_on_drop = stop.clone().drop_guard();
        let limit = timeout_seconds.filter(|seconds| *seconds > 0);
        let output = Arc::new(Mutex::new(Output::default()));
        let (so_far, printed) = (output.clone(), output.clone());
        context.partial.offer(move || so_far.lock().text());
        let running = tokio::spawn(async move {
            let ran = run(command, limit, stop, &printed).await;
            let undone = match guard {
                Some(guard) => tokio::task::spawn_blocking(|| guard.release()).await?,
                None => Vec::new(),
            };
            ran.map(|status| (status, undone))
        });
        let (status, undone) = running.await.map_err(ToolError::new)?.map_err(failed)?;

        let mut text = output.lock().text();
        undone.iter().for_each(|change| remark(&mut text, change));
        match status.map(|status| (status.code(), status.signal())) {
            Some((Some(0), _)) if text.is_empty() => remark(&mut text, "Done, with no output."),
            Some((Some(0), _)) => {}
            Some((Some(code), _)) => remark(&mut text, format!("Exit code {code}.")),
            Some((None, signal)) => {
                remark(&mut text, format!("Ended by signal {}.", signal.unwrap_or_default()));
            }
            None => remark(&mut text, "The command timed out or was cancelled, and was ended."),
        }
        let succeeded = status.is_some_and(|status| status.success()) && undone.is_empty();
        if succeeded { Ok(ToolOutput::text(text)) } else { Err(ToolError(text)) }
    }
}

fn prepare(root: &Root, grants: &Grants, line: &str) -> io::Result<(Command, Option<Guard>)> {
    let confined = root.context.access != Access::Full;
    let (mut command, guard) = match confined.then(|| Sandbox::for_workspace(&root.path)) {
        Some(Ok(sandbox)) => {
            sandbox.shell(root, grants).map(|(shell, guard)| (shell, Some(guard)))?
        }
        Some(Err(_)) | None => {
            let mut command = child::command(child::shell(), &grants.variables);
            command.args(["-c", "--"]).current_dir(&root.path).stdin(Stdio::null());
            (command, None)
        }
    };
    command.arg(line).env("TERM", "dumb").env("GIT_TERMINAL_PROMPT", "0");
    Ok((command, guard))
}

/// Runs `command` to its end. There is no status if it had to be stopped.
async fn run(
    mut command: Command,
    limit_seconds: Option<u32>,
    stop: CancellationToken,
    output: &Mutex<Output>,
) -> io::Result<Option<ExitStatus>> {
    let (reader, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let (group, mut child) = Group::spawn(command)?;
    let limit = limit_seconds.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));

    let status = tokio::select! {
        ended = tokio::time::timeout(limit, child.wait()) => ended.ok().transpose()?,
        Err(error) = read_all(&mut reader, output) => return Err(error),
        () = stop.cancelled() => None,
    };
    drop(group);
    tokio::time::timeout(LAST_OUTPUT, read_all(&mut reader, output)).await.unwrap_or(Ok(()))?;
    Ok(status)
}

async fn read_all(reader: &mut pipe::Receiver, output: &Mutex<Output>) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(64 << 10);
    while reader.read_buf(&mut chunk).await? > 0 {
        output.lock().add(&chunk);
        chunk.clear();
    }
    Ok(())
}

/// The head and the tail of what a command printed.
#[derive(Default)]
struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Output {
    const HALF: usize = OUTPUT_BYTES / 2;

    fn add(&mut self, chunk: &[u8]) {
        let (head, tail) = chunk.split_at(chunk.len().min(Self::HALF - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(Self::HALF);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    fn text(&self) -> String {
        let mut bytes = self.head.clone();
        if self.dropped > 0 {
            bytes.extend(format!("\n[{} bytes were dropped here.]\n", self.dropped).bytes());
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
