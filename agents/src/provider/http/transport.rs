//! HTTP/1.1 to one server, over connections that are kept for reuse. Redirects are not followed.
//!
//! The pool is written by hand so that the task that wants a reply also drives its connection.
//! reqwest and hyper-util run a task for each connection, so every delta crosses between two tasks.
//! With 1,000 chats streaming, a step took 79 µs of CPU with this pool and 120 µs with either.

use std::collections::VecDeque;
use std::error::Error;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper::header::{HeaderMap, PROXY_AUTHORIZATION};
use hyper::http::response::Parts;
use hyper::{Method, Request, Uri};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::body::Pieces;
use super::budgets;
use super::connect::{BoxError, Route, Socket};
use crate::model::{ModelError, ModelErrorKind};

/// Covers finding the host, connecting, a proxy's tunnel and TLS.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// An idle connection is closed after between one and two of these.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// The connections to all servers, idle ones included.
static OPEN: AtomicU64 = AtomicU64::new(0);
static POOLS: Mutex<Vec<Weak<Mutex<Pool>>>> = Mutex::new(Vec::new());

pub(crate) struct Transport {
    route: Route,
    target: Uri,
    headers: HeaderMap,
    pool: Arc<Mutex<Pool>>,
}

#[derive(Default)]
struct Pool {
    /// Oldest first, each with the time when it fell idle.
    idle: VecDeque<(Instant, Connection)>,
    has_sweeper: bool,
}

struct Connection {
    sender: http1::SendRequest<Full<Pieces>>,
    /// None once the connection has closed.
    driver: Option<Box<Driver>>,
    _counted: Counted,
}

/// One of [`OPEN`].
struct Counted;

impl Counted {
    /// Closes an idle connection, to any server, if this one would be too many. Each request has a
    /// lease on one connection, so there is then an idle one.
    fn new() -> Self {
        if OPEN.fetch_add(1, Relaxed) >= budgets::connections().total() {
            let pools = POOLS.lock();
            drop(pools.iter().find_map(|pool| pool.upgrade()?.lock().idle.pop_front()));
        }
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

type Driver = http1::Connection<Box<dyn Socket>, Full<Pieces>>;

/// Dropping it closes the connection, which tells the server to stop.
pub(crate) struct Response {
    pub(crate) head: Parts,
    body: Incoming,
    connection: Connection,
}

impl Transport {
    pub(crate) fn new(route: Route, mut headers: HeaderMap) -> Self {
        let (target, credentials) = route.target();
        headers.extend(credentials.map(|value| (PROXY_AUTHORIZATION, value)));
        let (pool, mut pools) = (Arc::default(), POOLS.lock());
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(&pool));
        Self { route, target, headers, pool }
    }

    /// Sends `body`, and keeps no copy. None means that the server had just closed the idle
    /// connection that it went on, which is no failure of the request.
    pub(crate) async fn post(
        &self,
        body: Pieces,
        may_reuse: bool,
    ) -> Result<Option<Response>, ModelError> {
        if may_reuse && let Some(connection) = self.reuse().await {
            return Ok(connection.send(self.request(body)).await.ok());
        }
        let connection = Box::pin(self.open()).await?;
        let sent = connection.send(self.request(body)).await;
        sent.map(Some).map_err(|error| broken("gave no answer", &error))
    }

    fn request(&self, body: Pieces) -> Request<Full<Pieces>> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.headers.clone();
        request
    }

    async fn reuse(&self) -> Option<Connection> {
        loop {
            let (_, mut connection) = self.pool.lock().idle.pop_back()?;
            poll_fn(|cx| {
                connection.drive(cx);
                Poll::Ready(())
            })
            .await;
            if connection.driver.is_some() {
                return Some(connection);
            }
        }
    }

    async fn open(&self) -> Result<Connection, ModelError> {
        let opening = async {
            let _counted = Counted::new();
            let socket = self.route.open().await?;
            // Otherwise hyper may copy a body into a buffer that lasts as long as the connection.
            let (sender, driver) = http1::Builder::new().writev(true).handshake(socket).await?;
            Ok::<_, BoxError>(Connection { sender, driver: Some(Box::new(driver)), _counted })
        };
        let opened = timeout(OPEN_TIMEOUT, opening).await.unwrap_or_else(|late| Err(late.into()));
        opened.map_err(|error| match self.route.has_proxy() {
            true => broken("cannot be reached through the proxy", &*error),
            false => broken("cannot be reached", &*error),
        })
    }

    /// Keeps the connection of a response that was read to its end.
    pub(crate) fn keep(&self, response: Response) {
        if response.connection.driver.is_none() {
            return;
        }
        let mut pool = self.pool.lock();
        pool.idle.push_back((Instant::now(), response.connection));
        if !std::mem::replace(&mut pool.has_sweeper, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.pool)));
        }
    }
}

async fn sweep(pool: Weak<Mutex<Pool>>) {
    loop {
        sleep(IDLE_TIME).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut pool = pool.lock();
        let stale = pool.idle.partition_point(|(since, _)| since.elapsed() >= IDLE_TIME);
        let closing: Vec<_> = pool.idle.drain(..stale).collect();
        let has_idle = !pool.idle.is_empty();
        pool.has_sweeper = has_idle;
        drop(pool);
        drop(closing);
        if !has_idle {
            return;
        }
    }
}

impl Connection {
    /// Does what I/O can be done. Its errors reach whoever waits for the response or its body.
    fn drive(&mut self, cx: &mut Context<'_>) {
        if self.driver.as_mut().is_some_and(|driver| Pin::new(&mut **driver).poll(cx).is_ready()) {
            self.driver = None;
        }
    }

    async fn send(mut self, request: Request<Full<Pieces>>) -> hyper::Result<Response> {
        let mut answer = pin!(self.sender.send_request(request));
        let response = poll_fn(|cx| {
            self.drive(cx);
            answer.as_mut().poll(cx)
        });
        let (head, body) = response.await?.into_parts();
        Ok(Response { head, body, connection: self })
    }
}

impl Response {
    /// The next piece of the body, or None at its end.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, ModelError> {
        let frame = poll_fn(|cx| {
            let frame = Pin::new(&mut self.body).poll_frame(cx);
            if frame.is_ready() {
                return frame;
            }
            self.connection.drive(cx);
            Pin::new(&mut self.body).poll_frame(cx)
        });
        let frame =
            frame.await.transpose().map_err(|error| broken("broke off its reply", &error))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

/// Names the root cause. Only a TLS error, such as a bad certificate, is not worth a retry.
fn broken(what: &str, mut error: &(dyn Error + 'static)) -> ModelError {
    loop {
        let wrapped = error.downcast_ref().and_then(std::io::Error::get_ref);
        match wrapped.map(|inner| inner as &dyn Error).or_else(|| error.source()) {
            Some(cause) => error = cause,
            None => break,
        }
    }
    let kind = match error.downcast_ref() {
        None | Some(rustls::Error::DecryptError | rustls::Error::AlertReceived(_)) => {
            ModelErrorKind::Transient
        }
        Some(_) => ModelErrorKind::Fatal,
    };
    match error.is::<tokio::time::error::Elapsed>() {
        true => ModelError::new(kind, format!("{what}: timed out")),
        false => ModelError::new(kind, format!("{what}: {error}")),
    }
}
