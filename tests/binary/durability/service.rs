//! A server that comes and goes, and a client that keeps trying.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, RwLock};

use serde_json::Value;

use super::eventually;
use crate::mock::Mock;
use crate::user::{PATIENCE, User};

const TEAM: &str = "
models.mock = { api = 'openai', name = 'mock', base_url = 'URL' }
agents.main = { model = 'mock', access = 'full', tools = ['shell'], helpers = ['scout'] }
agents.scout = { model = 'mock', description = 'Looks around.', tools = ['shell'] }
";

pub(super) struct Service {
    pub(super) user: User,
    child: Mutex<Option<Child>>,
    /// Cleared before the server ends, as its port may then go to anyone.
    address: RwLock<Option<String>>,
    /// How many servers have been started.
    pub(super) starts: AtomicU64,
    /// Writes that were answered with success.
    pub(super) acknowledged: AtomicU64,
    /// Writes that were sent and got no answer.
    pub(super) unanswered: AtomicU64,
    /// Writes that were answered with 503.
    pub(super) refused: AtomicU64,
}

impl Service {
    pub(super) fn new(mock: &Mock) -> Self {
        let user = User::new(&[]);
        user.write("team.toml", TEAM.replace("URL", &mock.url));
        Self {
            user,
            child: Mutex::default(),
            address: RwLock::default(),
            starts: AtomicU64::default(),
            acknowledged: AtomicU64::default(),
            unanswered: AtomicU64::default(),
            refused: AtomicU64::default(),
        }
    }

    /// Starts a server on the store in `data`, without waiting for it.
    pub(super) fn spawn(&self, data: &str) {
        let log = File::options().create(true).append(true).open(self.user.path("log")).unwrap();
        let mut command = self.user.command(&["serve", "--listen", "127.0.0.1:0", "--data", data]);
        command.args(["--config", "../team.toml", "--workspace", "."]).env("ODA_TOKEN", "token");
        let mut child = self.child.lock().unwrap();
        assert!(child.is_none());
        *child = Some(command.stderr(log).spawn().unwrap());
        self.starts.fetch_add(1, Relaxed);
    }

    /// Waits until the server listens, or has exited.
    pub(super) fn listens(&self) -> bool {
        let output = self.child.lock().unwrap().as_mut().unwrap().stdout.take().unwrap();
        let Some(ready) = BufReader::new(output).lines().next() else { return false };
        *self.address.write().unwrap() = Some(ready.unwrap().replace("listening on http://", ""));
        true
    }

    #[track_caller]
    pub(super) fn start(&self, data: &str) {
        self.spawn(data);
        assert!(self.listens(), "{}", self.log());
    }

    /// Sends SIGKILL, and gives the exit code if the server had ended by itself.
    pub(super) fn kill(&self) -> Option<i32> {
        *self.address.write().unwrap() = None;
        let mut child = self.child.lock().unwrap_or_else(|held| held.into_inner()).take()?;
        child.kill().unwrap();
        child.wait().unwrap().code()
    }

    #[cfg(target_os = "linux")]
    pub(super) fn pid(&self) -> u32 {
        self.child.lock().unwrap().as_ref().unwrap().id()
    }

    /// What all the servers have written to standard error.
    pub(super) fn log(&self) -> String {
        fs::read_to_string(self.user.path("log")).unwrap_or_default()
    }

    /// The status and the unread body, or none if no answer came.
    pub(super) fn send(
        &self,
        request: &str,
        key: &str,
        body: &str,
    ) -> Option<(u16, BufReader<TcpStream>)> {
        let mut socket = eventually("a server", || {
            self.address.read().unwrap().as_ref().and_then(|at| TcpStream::connect(at).ok())
        });
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let key =
            if key.is_empty() { String::new() } else { format!("idempotency-key: {key}\r\n") };
        let head = format!("authorization: Bearer token\r\n{key}content-length: {}", body.len());
        socket.write_all(format!("{request} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes()).ok()?;
        let mut answer = BufReader::new(socket);
        let mut lines = answer.by_ref().lines().map_while(Result::ok);
        let status = lines.next()?.split(' ').nth(1)?.parse().ok()?;
        lines.find(String::is_empty)?;
        Some((status, answer))
    }

    /// One try. A body that was cut short is no answer.
    pub(super) fn ask(&self, request: &str, key: &str, body: &str) -> Option<(u16, Value)> {
        match self.send(request, key, body)? {
            (204, _) => Some((204, Value::Null)),
            (status, body) => Some((status, serde_json::from_reader(body).ok()?)),
        }
    }

    /// Repeats a write under its key until it succeeds.
    #[track_caller]
    pub(super) fn write(&self, request: &str, key: &str, body: &str) -> Value {
        let mut repeated = false;
        eventually(request, || {
            let (count, answer) = match self.ask(request, key, body) {
                None => (&self.unanswered, None),
                Some((503, _)) => (&self.refused, None),
                Some((200..300, answer)) => (&self.acknowledged, Some(answer)),
                Some((404, answer)) if repeated && request.starts_with("DELETE") => {
                    (&self.acknowledged, Some(answer))
                }
                Some(answer) => panic!("{request}: {answer:?}"),
            };
            count.fetch_add(1, Relaxed);
            repeated = true;
            answer
        })
    }

    /// The body of a GET, which for an error is the problem.
    #[track_caller]
    pub(super) fn read(&self, path: &str) -> Value {
        let answer = || self.ask(&format!("GET {path}"), "", "").filter(|answer| answer.0 != 503);
        eventually(path, answer).1
    }

    /// The status and body of one GET.
    pub(super) fn text(&self, path: &str) -> (u16, String) {
        let (status, body) = self.send(&format!("GET {path}"), "", "").unwrap();
        (status, io::read_to_string(body).unwrap())
    }

    /// Every page of `chats` or `requests`.
    pub(super) fn all(&self, list: &str) -> Vec<Value> {
        let (mut all, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.read(&format!("/v1/{list}?limit=1000{cursor}"));
            all.extend_from_slice(page[list].as_array().unwrap());
            let Some(next) = page["next"].as_str() else { return all };
            cursor = format!("&cursor={next}");
        }
    }

    #[track_caller]
    pub(super) fn events(&self, chat: &str) -> Vec<Value> {
        let page = self.read(&format!("/v1/chats/{chat}/events?limit=1000"));
        page["events"].as_array().unwrap_or_else(|| panic!("{chat}: {page}")).clone()
    }

    /// Checks that the store in `data` is sound and holds this many chats.
    #[track_caller]
    pub(super) fn verify(&self, data: &str, chats: usize) {
        let report = self.user.run(&["store", "verify", "--data", data]).ok();
        assert!(report.replace(',', "").contains(&format!("{chats} chat")), "{chats}: {report}");
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The servers' log:\n{}", self.log());
        }
    }
}
