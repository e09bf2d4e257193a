//! Passes tokens from a model to clients through `oda serve`, and then the same streams through nginx:
//! `cargo bench -p oda-cli --bench streams`.
//!
//! It fails if Oda takes more than 1.5 times nginx's CPU for a token, or delays one by more than 25 ms
//! at p99. `ODA_STREAMS` sets the number of chats (2,000 unless set), and `ODA_BINARY` names another
//! binary. It needs Linux, and `nginx` on the path.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fs, thread};

use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;
use tokio::time::sleep;

/// Each stream gets a token once in so many milliseconds.
const TOKEN_MS: usize = 20;
const WARM_UP: Duration = Duration::from_secs(2);
const WATCH: Duration = Duration::from_secs(8);
const TOKEN: &str = "a-long-enough-token-for-the-benchmark";

const NGINX: &str = "daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events { worker_connections 65536; }
http { access_log off; server { listen ADDRESS backlog=4096; location / {
    proxy_pass http://MODEL; proxy_http_version 1.1; proxy_buffering off; } } }";

fn now_us() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64
}

/// Reads an HTTP message that states its length or has no body, and gives the body.
fn read_message(socket: &TcpStream) -> String {
    let (mut reader, mut head) = (BufReader::new(socket), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert!(reader.read_line(&mut head).unwrap() > 0, "{head}");
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    std::io::read_to_string(reader.take(length.map_or(0, |it| it.parse().unwrap()))).unwrap()
}

/// A model in OpenAI's format whose replies never end. Each token is the time when it was sent.
struct Model {
    address: String,
    streams: Arc<Mutex<Vec<TcpStream>>>,
}

impl Model {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        socket2::SockRef::from(&listener).listen(4_096).unwrap();
        let model =
            Self { address: listener.local_addr().unwrap().to_string(), streams: Arc::default() };
        let (accepted, streams) = (model.streams.clone(), Arc::downgrade(&model.streams));
        thread::spawn(move || {
            for mut socket in listener.incoming().map(Result::unwrap) {
                read_message(&socket);
                socket.set_nodelay(true).unwrap();
                let head = "content-type: text/event-stream\r\ntransfer-encoding: chunked";
                socket.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n").as_bytes()).unwrap();
                accepted.lock().push(socket);
            }
        });
        thread::spawn(move || {
            let start = Instant::now();
            for tick in 0.. {
                let Some(streams) = streams.upgrade() else { return };
                thread::sleep(Duration::from_millis(tick as u64).saturating_sub(start.elapsed()));
                for mut socket in streams.lock().iter().skip(tick % TOKEN_MS).step_by(TOKEN_MS) {
                    let event = format!(
                        r#"data: {{"id":"chatcmpl-8f1c0a7e5d3b","object":"chat.completion.chunk","created":1798761600,"model":"mock","choices":[{{"index":0,"delta":{{"content":"<{}>"}},"logprobs":null,"finish_reason":null}}]}}"#,
                        now_us()
                    );
                    let chunk = format!("{:x}\r\n{event}\n\n\r\n", event.len() + 2);
                    let _ = socket.write_all(chunk.as_bytes());
                }
            }
        });
        model
    }
}

struct Proxy {
    process: Child,
    address: String,
}

impl Proxy {
    fn oda(model: &Model, folder: &Path) -> Self {
        let team = "models.mock = { api = 'openai', name = 'mock', base_url = 'http://MODEL/v1' }
            agents.main.model = 'mock'
            limits.user_running_chats = 100000";
        fs::write(folder.join("team.toml"), team.replace("MODEL", &model.address)).unwrap();
        let binary = std::env::var("ODA_BINARY").unwrap_or(env!("CARGO_BIN_EXE_oda").to_owned());
        let mut process = Command::new(binary)
            .args(["serve", "--config", "team.toml", "--data", "data", "--listen", "127.0.0.1:0"])
            .args(["--limit", "user_streams=100000"])
            .env("ODA_TOKEN", TOKEN)
            .current_dir(folder)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ready = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let address =
            ready.expect("the server starts").unwrap().replace("listening on http://", "");
        Self { process, address }
    }

    fn nginx(model: &Model, folder: &Path) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let config = NGINX.replace("MODEL", &model.address).replace("ADDRESS", &address);
        fs::write(folder.join("nginx.conf"), config).unwrap();
        let process = Command::new("nginx").args(["-c", "nginx.conf", "-p"]).arg(folder).spawn();
        let mut proxy = Self { process: process.expect("nginx is on the path"), address };
        while TcpStream::connect(&proxy.address).is_err() {
            assert!(proxy.process.try_wait().unwrap().is_none(), "nginx did not start");
            thread::sleep(Duration::from_millis(10));
        }
        proxy
    }

    fn request(&self, line: &str, body: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let head =
            format!("host: x\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: {}", body.len());
        socket.write_all(format!("{line} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
        socket
    }

    /// Opens a chat and its stream, and sends a message.
    fn chat(&self) -> TcpStream {
        let opened = read_message(&self.request("POST /v1/chats", "{}"));
        let opened: serde_json::Value = serde_json::from_str(&opened).unwrap();
        let chat = format!("/v1/chats/{}", opened["id"].as_str().expect("a chat opens"));
        let stream = self.request(&format!("GET {chat}/stream"), "");
        read_message(&self.request(&format!("POST {chat}/messages"), r#"{"text":"Count."}"#));
        stream
    }

    fn cpu_us(&self) -> u64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        let times =
            threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
        times.map(|it| it.split(' ').next().unwrap().parse::<u64>().unwrap() / 1_000).sum()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// Adds how long each token took to `delays_us`.
async fn listen(socket: TcpStream, delays_us: Arc<Mutex<Vec<u64>>>) {
    socket.set_nonblocking(true).unwrap();
    let (mut socket, mut unread) = (tokio::net::TcpStream::from_std(socket).unwrap(), Vec::new());
    loop {
        unread.reserve(4_096);
        assert!(socket.read_buf(&mut unread).await.unwrap() > 0, "a stream ended");
        let whole = memchr::memrchr(b'>', &unread).map_or(0, |end| end + 1);
        for start in memchr::memchr_iter(b'<', &unread[..whole]) {
            let digits = unread[start + 1..].iter().take_while(|byte| byte.is_ascii_digit());
            let sent = digits.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
            delays_us.lock().push(now_us() - sent);
        }
        unread.drain(..whole);
    }
}

/// Gives the CPU for a token and its delay at p99, both in microseconds.
async fn measure(name: &str, streams: usize) -> (f64, u64) {
    let (model, folder) = (Model::start(), tempfile::tempdir().unwrap());
    let proxy = if name == "oda" { Proxy::oda } else { Proxy::nginx }(&model, folder.path());
    let (delays, mut clients) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    // No token is sent until every stream is open.
    let held_back = model.streams.lock();
    let open = |_| if name == "oda" { proxy.chat() } else { proxy.request("GET /", "") };
    let sockets = Vec::from_iter((0..streams).map(open));
    drop(held_back);
    sockets.into_iter().for_each(|socket| drop(clients.spawn(listen(socket, delays.clone()))));
    while model.streams.lock().len() < streams {
        sleep(Duration::from_millis(100)).await;
    }
    sleep(WARM_UP).await;
    delays.lock().clear();
    let before = proxy.cpu_us();
    sleep(WATCH).await;
    let (cpu, mut delays) = (proxy.cpu_us() - before, std::mem::take(&mut *delays.lock()));
    assert!(clients.try_join_next().is_none(), "a stream ended");
    clients.shutdown().await;
    model.streams.lock().clear();
    delays.sort_unstable();
    let (tokens, at) = (delays.len(), |percent| delays[delays.len() * percent / 100]);
    let cpu = cpu as f64 / tokens as f64;
    println!(
        "{name:5} {:.0} tokens a second, {cpu:.2} µs of CPU each, delayed by {:.1} ms at p50 and {:.1} at p99",
        tokens as f64 / WATCH.as_secs_f64(),
        at(50) as f64 / 1e3,
        at(99) as f64 / 1e3,
    );
    (cpu, at(99))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let streams = std::env::var("ODA_STREAMS").map_or(2_000, |it| it.parse().expect("ODA_STREAMS"));
    let ((ours, delay_us), (theirs, _)) =
        (measure("oda", streams).await, measure("nginx", streams).await);
    println!("{:.2} times nginx's CPU", ours / theirs);
    if ours <= 1.5 * theirs && delay_us <= 25_000 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
