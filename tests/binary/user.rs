//! Someone with a home folder and a workspace, who runs the real binary.

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::mock::Mock;

/// Only a test that is failing waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) struct User {
    home: TempDir,
    /// Flags for every command.
    pub(crate) flags: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

pub(crate) struct Running {
    child: Child,
    output: mpsc::Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

#[track_caller]
pub(crate) fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| match rest.split_once(part) {
        Some((_, rest)) => rest,
        None => panic!("{part:?} is missing or out of order in:\n{text}"),
    });
}

pub(crate) fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What `source` gives, as it comes.
pub(crate) fn chunks(mut source: impl Read + Send + 'static) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(read @ 1..) = source.read(&mut buffer) {
            let _ = sender.send(buffer[..read].to_vec());
        }
    });
    receiver
}

impl User {
    pub(crate) fn new(flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        let user = Self { home: tempfile::tempdir().unwrap(), flags };
        user.write("work/README.md", "The lamp is blue.\n");
        user
    }

    pub(crate) fn demo() -> Self {
        Self::new(&["--model", "demo"])
    }

    pub(crate) fn of(mock: &Mock) -> Self {
        Self::new(&["--model", "openai:mock", "--base-url", &mock.url])
    }

    /// Names the store `store` in every command.
    pub(crate) fn with_data(mut self) -> Self {
        self.flags.extend(["--data".into(), "../store".into()]);
        self
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.home.path().join(path)
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    /// Runs the binary of this build, or the one that `ODA_BINARY` names.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let binary = std::env::var_os("ODA_BINARY");
        let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_oda").into()));
        command.args(&self.flags).args(arguments).current_dir(self.path("work"));
        command.env_clear().env("HOME", self.home.path()).env("PATH", "/usr/bin:/bin");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        self.pipe(arguments, "")
    }

    pub(crate) fn pipe(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.command(arguments).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    pub(crate) fn start(&self, arguments: &[&str]) -> Running {
        Running::spawn(self.command(arguments))
    }

    pub(crate) fn chats(&self) -> Vec<Value> {
        json_lines(&self.run(&["chats", "list", "--json"]).ok())
    }

    pub(crate) fn newest(&self) -> String {
        self.chats()[0]["id"].as_str().unwrap().to_owned()
    }
}

impl Ran {
    /// The output of a command that succeeded.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.out
    }

    /// The output of a command that failed with one line, which has these parts.
    #[track_caller]
    pub(crate) fn refused(self, parts: &[&str]) -> String {
        assert_eq!((self.code, self.err.lines().count()), (Some(1), 1), "{self:#?}");
        assert_in_order(&self.err, parts);
        self.out
    }
}

impl Running {
    pub(crate) fn spawn(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::inherit()).spawn().unwrap();
        Self { output: chunks(child.stdout.take().unwrap()), child, unread: Vec::new() }
    }

    pub(crate) fn send(&mut self, line: &str) -> &mut Self {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self
    }

    /// The output up to and including `text`.
    #[track_caller]
    pub(crate) fn until(&mut self, text: &str) -> String {
        loop {
            if let Some(at) =
                self.unread.windows(text.len()).position(|part| part == text.as_bytes())
            {
                return String::from_utf8(self.unread.drain(..at + text.len()).collect()).unwrap();
            }
            match self.output.recv_timeout(PATIENCE) {
                Ok(more) => self.unread.extend(more),
                Err(_) => panic!("no {text:?} in:\n{}", String::from_utf8_lossy(&self.unread)),
            }
        }
    }

    /// Sends a signal that does not end it.
    pub(crate) fn nudge(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    #[track_caller]
    pub(crate) fn assert_alive(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "it has ended");
    }

    /// Sends a signal, and gives the exit code.
    pub(crate) fn signal(mut self, signal: rustix::process::Signal) -> Option<i32> {
        let _open = self.child.stdin.take();
        self.nudge(signal);
        self.child.wait().unwrap().code()
    }

    /// Ends the input, and gives the exit code.
    pub(crate) fn finish(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
