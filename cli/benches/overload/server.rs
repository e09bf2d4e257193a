//! `oda serve` with its default limits, and its users.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::{Body, Client, RequestBuilder, Response};
use serde_json::{Value, json};
use tempfile::TempDir;

const TEAM: &str = "
models.mock = { api = 'openai', name = 'mock', base_url = 'URL', images = true }
agents.main = { model = 'mock', helpers = ['worker'], tools = ['ask_user'] }
agents.worker = { model = 'mock', description = 'Works.' }
users.flooder.token_env = 'FLOODER'
users.other.token_env = 'OTHER'
";

fn token(user: &str) -> String {
    format!("a-long-enough-token-for-{user}")
}

pub(crate) struct Server {
    process: Child,
    url: String,
    _folder: TempDir,
}

impl Server {
    pub(crate) fn start(model_url: &str) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("team.toml"), TEAM.replace("URL", model_url)).unwrap();
        let binary = std::env::var("ODA_BINARY").unwrap_or(env!("CARGO_BIN_EXE_oda").to_owned());
        let mut process = Command::new(binary)
            .args(["serve", "--config", "team.toml", "--data", "data", "--listen", "127.0.0.1:0"])
            .envs([("FLOODER", token("flooder")), ("OTHER", token("other"))])
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ready = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let url = ready.expect("the server starts").unwrap().replace("listening on ", "");
        Self { process, url, _folder: folder }
    }

    pub(crate) fn user(&self, name: &str) -> User {
        User { http: client(), url: self.url.clone(), token: token(name), answers: Arc::default() }
    }

    /// Asks on a new connection.
    pub(crate) async fn is_healthy(&self) -> bool {
        let answer = client().get(format!("{}/healthz", self.url)).send().await;
        answer.is_ok_and(|answer| answer.status().is_success())
    }

    pub(crate) fn peak_mib(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kib.parse::<u64>().unwrap() / 1_024
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn client() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

#[derive(Clone)]
pub(crate) struct User {
    http: Client,
    url: String,
    token: String,
    /// How many answers had each status. 0 stands for none.
    answers: Arc<Mutex<BTreeMap<u16, usize>>>,
}

impl User {
    pub(crate) fn answers(&self) -> BTreeMap<u16, usize> {
        self.answers.lock().clone()
    }

    /// The answer with its body unread, if it is a success.
    async fn send(&self, request: RequestBuilder) -> Option<Response> {
        let answer = request.bearer_auth(&self.token).send().await.ok();
        let status = answer.as_ref().map_or(0, |answer| answer.status().as_u16());
        *self.answers.lock().entry(status).or_default() += 1;
        answer.filter(|answer| answer.status().is_success())
    }

    pub(crate) async fn get(&self, path: &str) -> Option<Response> {
        self.send(self.http.get(format!("{}/v1/{path}", self.url))).await
    }

    pub(crate) async fn post(&self, path: &str, body: impl Into<Body>) -> Option<Value> {
        let answer =
            self.send(self.http.post(format!("{}/v1/{path}", self.url)).body(body)).await?;
        serde_json::from_slice(&answer.bytes().await.ok()?).ok()
    }

    /// Opens a chat, and gives its path.
    pub(crate) async fn open(&self) -> Option<String> {
        Some(format!("chats/{}", self.post("chats", "{}").await?["id"].as_str()?))
    }

    pub(crate) async fn say(&self, chat: &str, text: &str) -> bool {
        self.post(&format!("{chat}/messages"), json!({ "text": text }).to_string()).await.is_some()
    }

    /// Follows a small chat until `word` comes, and gives all that came.
    pub(crate) async fn until(&self, chat: &str, word: &str) -> String {
        let mut stream = self.get(&format!("{chat}/stream")).await.expect("a stream opens");
        let mut text = String::new();
        while !(text.contains(word) && text.ends_with("\n\n")) {
            text += &String::from_utf8_lossy(&stream.chunk().await.unwrap().expect("it goes on"));
        }
        text
    }

    /// Waits until none of a chat's work is left.
    pub(crate) async fn settled(&self, chat: &str) {
        while let Some(view) = self.get(chat).await
            && view.text().await.unwrap().contains("\"status\":\"running\"")
        {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    }
}
