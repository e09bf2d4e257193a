//! Confining a command with bubblewrap.

mod changes;
mod disarm;
mod guard;
mod mounts;
mod repositories;
mod sockets;
mod syscalls;

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;

use command_fds::CommandFdExt;
use tokio::process::Command;

use super::boundary::Root;
use crate::child;
use mounts::{Mounts, home};
use sockets::UnixSockets;

pub(super) use guard::Guard;
pub(super) use mounts::Grants;

/// All of these are required: a kernel that lacks one gives no sandbox at all. With user
/// namespaces of its own, a command could get out from under the mounts that pin folders in place.
const ISOLATION: [&str; 12] = [
    "--unshare-user",
    "--disable-userns",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--unshare-cgroup",
    "--new-session",
    "--die-with-parent",
    "--cap-drop",
    "ALL",
    "--seccomp",
    "0",
];

/// Closes whatever the runtime itself inherited open, puts a standard input in place of the one from
/// which bubblewrap read the filter, and runs the command line. As one line, it leaves the line
/// numbers in the shell's errors as they are.
const PROLOGUE: &str = concat!(
    r#"for fd in /proc/self/fd/*; do fd=${fd##*/}; [ "$fd" -gt 2 ] && eval "exec $fd>&-"; done; "#,
    r#"exec </dev/null; _line=$1; unset fd; shift; eval " $_line""#,
);

/// A bubblewrap that is known to work on this machine.
pub(super) struct Sandbox {
    program: PathBuf,
    filter: Vec<u8>,
    sockets: UnixSockets,
}

impl Sandbox {
    /// The sandbox, or why there is none. For one workspace the answer never changes while the
    /// process lives, so a command that was not announced as unconfined never runs so.
    pub(super) fn for_workspace(workspace: &Path) -> Result<&'static Self, &'static str> {
        static FOUND: OnceLock<Result<Sandbox, String>> = OnceLock::new();
        if workspace.parent().is_none() || home().is_some_and(|home| home.starts_with(workspace)) {
            return Err("the workspace contains the home folder");
        }
        FOUND.get_or_init(|| Self::find(workspace)).as_ref().map_err(String::as_str)
    }

    fn find(workspace: &Path) -> Result<Self, String> {
        let strict = syscalls::filter(UnixSockets::PairsOnly)?;
        let path = std::env::var_os("PATH").unwrap_or_default();
        let program = std::env::split_paths(&path)
            .filter(|folder| folder.is_absolute())
            .filter_map(|folder| folder.join("bwrap").canonicalize().ok())
            // A model could have written one that is in the workspace.
            .find(|program| !program.starts_with(workspace))
            .ok_or("bubblewrap (bwrap) is not installed")?;
        let sockets = UnixSockets::Own;
        let with_sockets =
            Self { program: program.clone(), filter: syscalls::filter(sockets)?, sockets };
        let without = Self { program, filter: strict, sockets: UnixSockets::PairsOnly };
        with_sockets.tried(workspace).or_else(|_| without.tried(workspace))
    }

    /// This sandbox, if a command runs in it.
    fn tried(self, workspace: &Path) -> Result<Self, String> {
        let grants = Grants::default();
        let tried = self
            .confine(Mounts::system(&grants, workspace), None, &grants)
            .and_then(|mut command| command.arg(":").stdout(Stdio::null()).as_std_mut().output());
        let complaint = match tried {
            Ok(output) if output.status.success() => return Ok(self),
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().replace('\n', " "),
            Err(error) => error.to_string(),
        };
        Err(format!("bubblewrap is too old or does not work here ({complaint})"))
    }

    /// A confined shell that lacks only its command line, and what to keep until it has ended.
    pub(super) fn shell(&self, root: &Root, grants: &Grants) -> io::Result<(Command, Guard)> {
        let mut mounts = Mounts::system(grants, &root.path);
        let guard = mounts.add_workspace(root)?;
        Ok((self.confine(mounts, Some(root), grants)?, guard))
    }

    fn confine(&self, mounts: Mounts, root: Option<&Root>, grants: &Grants) -> io::Result<Command> {
        let (mounts, mut handles) = mounts.into_arguments(root)?;
        let launcher = (self.sockets == UnixSockets::Own).then(sockets::launcher).transpose()?;
        let launch = launcher.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
        handles.extend(launcher);
        let (filter, mut writer) = io::pipe()?;
        writer.write_all(&self.filter)?;
        let mut command = child::command(&self.program, &grants.variables);
        command
            .args(ISOLATION)
            .args((!grants.network).then_some("--unshare-net"))
            .args(mounts)
            .preserved_fds(handles)
            .arg("--")
            .args(launch)
            .args([child::shell(), "-c", PROLOGUE, child::shell()])
            .env("TMPDIR", "/tmp")
            .env("XDG_CACHE_HOME", "/tmp/.cache")
            .env("npm_config_cache", "/tmp/.cache/npm")
            .stdin(filter);
        Ok(command)
    }
}
