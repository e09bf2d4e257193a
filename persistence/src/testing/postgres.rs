//! A PostgreSQL server that lives as long as a test.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

pub(super) const PASSWORD: &str = "test-password";

/// A server of its own on a spare loopback port, stopped and removed when dropped.
///
/// It uses the newest of Debian's PostgreSQL packages, or else the programs on `PATH`. Under root
/// it runs as the user `postgres`. Every method blocks, and panics if it fails.
#[derive(Debug)]
pub struct TestPostgres {
    dir: TempDir,
    port: u16,
    /// The user and group to run as.
    account: Option<(u32, u32)>,
}

impl TestPostgres {
    /// Makes an empty database and starts serving it.
    pub fn start() -> Self {
        let server = Self::empty();
        server.write("password", PASSWORD);
        let options =
            "-D data -U oda -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync";
        succeeded(server.command("initdb").args(options.split(' ')).output());
        server.write("data/postgresql.auto.conf", "unix_socket_directories = ''\n");
        server.serve()
    }

    /// Starts a standby that streams from this server.
    pub fn standby(&self) -> Self {
        let standby = Self::empty();
        let options = ["-D", "data", "-R", "--no-sync", "-c", "fast", "-d", &self.url()];
        succeeded(standby.command("pg_basebackup").args(options).output());
        standby.serve()
    }

    /// Makes this standby a primary.
    pub fn promote(&self) {
        succeeded(self.command("pg_ctl").args(["promote", "-w", "-D", "data"]).output());
    }

    fn empty() -> Self {
        let dir = tempfile::tempdir().expect("a temporary folder");
        let id = |arguments: &[&str]| {
            let printed = succeeded(Command::new("id").args(arguments).output());
            printed.parse::<u32>().expect("`id` prints a number")
        };
        let account =
            (id(&["-u"]) == 0).then(|| (id(&["-u", "postgres"]), id(&["-g", "postgres"])));
        let server = Self { dir, port: 0, account };
        server.give(server.dir.path());
        server
    }

    fn serve(mut self) -> Self {
        for port in spare_ports() {
            self.port = port;
            if self.launch().is_ok_and(|output| output.status.success()) {
                return self;
            }
        }
        panic!("PostgreSQL did not start: {}", self.log());
    }

    /// The port that it listens on, at 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The URL of its database, with the password.
    pub fn url(&self) -> String {
        format!("postgres://oda:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// Stops the server as a crash would.
    pub fn stop(&self) {
        succeeded(self.halt());
    }

    /// Starts the server again on the same port, after [`stop`](Self::stop).
    pub fn resume(&self) {
        assert!(self.launch().is_ok_and(|output| output.status.success()), "{}", self.log());
    }

    /// Runs SQL and returns the rows, one a line.
    pub fn sql(&self, sql: &str) -> String {
        succeeded(self.command("psql").args(["-XAtq", "-c", sql, &self.url()]).output())
    }

    /// Writes a file that only the server can read, such as a TLS key, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::write(&path, content).expect("the server's folder is writable");
        self.give(&path);
        path
    }

    /// The id of the server's first process, which is the parent of its others.
    pub fn process_id(&self) -> u32 {
        let file = fs::read_to_string(self.dir.path().join("data/postmaster.pid"));
        file.ok().and_then(|it| it.lines().next()?.parse().ok()).expect("the server is running")
    }

    fn launch(&self) -> std::io::Result<Output> {
        let options = format!("-p {} -h 127.0.0.1", self.port);
        self.command("pg_ctl")
            .args(["start", "-w", "-D", "data", "-l", "log", "-o", &options])
            .output()
    }

    fn halt(&self) -> std::io::Result<Output> {
        self.command("pg_ctl").args(["stop", "-w", "-D", "data", "-m", "immediate"]).output()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }

    fn command(&self, program: &str) -> Command {
        let installed = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let newest = installed.map(|version| version.path().join("bin").join(program)).max();
        self.as_owner(newest.unwrap_or_else(|| program.into()))
    }

    /// A command that runs in the server's folder, as its user.
    pub(super) fn as_owner(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path());
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group).env("HOME", self.dir.path());
        }
        command
    }

    fn give(&self, path: &Path) {
        let (user, group) = self.account.unzip();
        let mode = if path.is_dir() { 0o700 } else { 0o600 };
        std::os::unix::fs::chown(path, user, group)
            .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(mode)))
            .expect("the server's files can be handed to it");
    }
}

impl Drop for TestPostgres {
    fn drop(&mut self) {
        let _ = self.halt();
    }
}

/// A few ports to try, since another process can take a spare port before a server does.
pub(super) fn spare_ports() -> impl Iterator<Item = u16> {
    let spare = || TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
    (0..5).map(move |_| spare().expect("a spare port").port())
}

fn succeeded(output: std::io::Result<Output>) -> String {
    let output = output.expect("PostgreSQL is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}
