//! Child processes that inherit no secret and never outlive the runtime.

use std::ffi::OsStr;
use std::io;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// The variables that every child gets: where programs are and how they should speak.
const INHERITED: &[&str] = &[
    "HOME",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TMPDIR",
    "TZ",
    "USER",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "CARGO_HOME",
    "CONDA_PREFIX",
    "GOPATH",
    "GOROOT",
    "JAVA_HOME",
    "NVM_DIR",
    "PYENV_ROOT",
    "RUSTUP_HOME",
    "VIRTUAL_ENV",
];

/// Waits until the runtime's end of its standard input closes, and then ends its process group.
const WATCHDOG: &str = "trap '' HUP INT QUIT TERM TSTP TTIN TTOU; read _; kill -KILL 0";

/// A command whose environment holds only the harmless variables and those in `passed`.
pub(crate) fn command(program: impl AsRef<OsStr>, passed: &[String]) -> Command {
    let names = INHERITED.iter().copied().chain(passed.iter().map(String::as_str));
    let mut command = Command::new(program);
    command.env_clear().envs(names.filter_map(|name| Some((name, std::env::var_os(name)?))));
    command
}

/// The shell that runs command lines.
#[cfg(feature = "workspace")]
pub(crate) fn shell() -> &'static str {
    if std::path::Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" }
}

/// A process group that ends when this is dropped, or when the runtime dies in any way.
pub(crate) struct Group {
    id: Pid,
    // The watchdog leads the group. While it is not reaped, no other group can get the id.
    _watchdog: Child,
}

impl Group {
    /// Starts `command` in a new group.
    pub(crate) fn spawn(mut command: Command) -> io::Result<(Self, Child)> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let id = watchdog.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let id = id.expect("a child has an id until it is waited for");
        let group = Self { id, _watchdog: watchdog };
        let child = command.process_group(id.as_raw_pid()).kill_on_drop(true).spawn()?;
        Ok((group, child))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // This fails only if every member has ended already.
        let _ = kill_process_group(self.id, Signal::KILL);
    }
}
