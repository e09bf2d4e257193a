//! A model server on loopback that gives the answers it is told to, byte for byte.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use oda_agents::model::{Model, ModelRequest};
use oda_agents::provider::{Format, Provider};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use super::says;

#[derive(Clone)]
pub(super) struct Answer {
    bytes: String,
    then: Then,
}

#[derive(Clone)]
pub(super) enum Then {
    NextRequest,
    Close,
    /// Sends this again and again, with a pause between, until the client leaves.
    Repeat(&'static str, Duration),
}

impl Answer {
    pub(super) fn stream(body: &str) -> Self {
        Self::status(200, "content-type: text/event-stream\r\n", body)
    }

    /// Each of `headers` ends with CRLF.
    pub(super) fn status(status: u16, headers: &str, body: &str) -> Self {
        let head = format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}", body.len());
        Self { bytes: format!("{head}\r\n\r\n{body}"), then: Then::NextRequest }
    }

    /// A chunked stream that lacks its last chunk.
    pub(super) fn unended(body: &str, then: Then) -> Self {
        let head = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
        Self { bytes: head.to_owned() + &http_chunk(body), then }
    }

    pub(super) fn raw(bytes: &str) -> Self {
        Self { bytes: bytes.to_owned(), then: Then::Close }
    }
}

fn http_chunk(data: &str) -> String {
    if data.is_empty() { String::new() } else { format!("{:x}\r\n{data}\r\n", data.len()) }
}

#[derive(Clone)]
pub(super) struct Seen {
    /// The request line and the headers.
    pub(super) head: String,
    pub(super) text: String,
    pub(super) connection: usize,
}

struct State {
    answer: Box<dyn Fn(&str) -> Answer + Send + Sync>,
    seen: Mutex<Vec<Seen>>,
    closed: Notify,
}

pub(super) struct Server {
    pub(super) address: String,
    state: Arc<State>,
}

impl Server {
    /// Gives `answers` in order, and the last from then on.
    pub(super) async fn start(answers: impl IntoIterator<Item = Answer>) -> Self {
        let answers = Mutex::new(VecDeque::from_iter(answers));
        Self::judging(move |_| {
            let mut answers = answers.lock();
            if answers.len() > 1 { answers.pop_front().unwrap() } else { answers[0].clone() }
        })
        .await
    }

    /// Works each answer out from the request's body.
    pub(super) async fn judging(answer: impl Fn(&str) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state =
            State { answer: Box::new(answer), seen: Mutex::default(), closed: Notify::new() };
        let state = Arc::new(state);
        let server = Self { address, state: state.clone() };
        tokio::spawn(async move {
            for connection in 0.. {
                let (socket, state) = (listener.accept().await.unwrap().0, state.clone());
                tokio::spawn(async move {
                    let _ = serve(socket, connection, &state).await;
                    state.closed.notify_one();
                });
            }
        });
        server
    }

    pub(super) fn provider(&self, api: Format) -> Provider {
        self.model(api, "test")
    }

    pub(super) fn model(&self, api: Format, name: &str) -> Provider {
        Provider::new(api, name).base_url(format!("http://{}/v1", self.address))
    }

    pub(super) fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().clone()
    }

    pub(super) fn last_body(&self) -> Value {
        serde_json::from_str(&self.seen().last().unwrap().text).unwrap()
    }

    pub(super) async fn connection_closed(&self) {
        self.state.closed.notified().await;
    }
}

/// The body that a provider, set up by `configure`, sends for `request`.
pub(super) async fn body_sent(
    api: Format,
    configure: impl FnOnce(Provider) -> Provider,
    request: &ModelRequest,
) -> Value {
    let server = Server::start([Answer::stream(&says(api, "Hi."))]).await;
    configure(server.provider(api)).reply(request, &mut ()).await.unwrap();
    server.last_body()
}

async fn serve(socket: TcpStream, connection: usize, state: &State) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if socket.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        socket.read_exact(&mut body).await?;
        let text = String::from_utf8(body).unwrap();
        let answer = (state.answer)(&text);
        state.seen.lock().push(Seen { head, text, connection });
        socket.write_all(answer.bytes.as_bytes()).await?;
        match answer.then {
            Then::NextRequest => {}
            Then::Close => return Ok(()),
            Then::Repeat(data, pause) => loop {
                socket.write_all(http_chunk(data).as_bytes()).await?;
                match pause {
                    Duration::ZERO => tokio::task::yield_now().await,
                    _ => tokio::time::sleep(pause).await,
                }
            },
        }
    }
}
