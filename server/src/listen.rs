//! Connections: accepting them, timing them out, and draining them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use oda::ErrorKind;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::api::App;
use crate::relay::{Handover, Service, relay};
use crate::{HttpLimits, Problem, problem};

/// The most that a request's headers take, and that is queued for a client that does not read.
const BUFFER_BYTES: usize = 64 << 10;
/// Connections past the limit that are being told so. Any more are just closed.
const REFUSALS: usize = 256;
const LINGER: Duration = Duration::from_secs(2);
/// How long clients get to take their answers once the runtime has stopped.
const LAST_CALL: Duration = Duration::from_secs(3);

pub(crate) async fn serve(
    listener: TcpListener,
    router: Router,
    app: &App,
    stop: impl Future<Output = ()>,
) {
    let limits = &app.limits;
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(limits.header_timeout)
        .max_buf_size(BUFFER_BYTES)
        // Chunks are then queued and not copied, which a handover relies on.
        .writev(true);
    let refusals = Arc::new(Semaphore::new(REFUSALS));
    let (draining, _) = watch::channel(());
    let mut stop = pin!(stop);
    loop {
        let socket = tokio::select! {
            () = &mut stop => break,
            socket = accept(&listener, limits) => socket,
        };
        if let Some(place) = app.connections.take() {
            let (router, handover) =
                (TowerToHyperService::new(router.clone()), Handover::default());
            let service = Service { router, handover: handover.clone() };
            let connection = Box::new(http.serve_connection(TokioIo::new(socket), service));
            let draining = draining.subscribe();
            tokio::spawn(async move {
                converse(connection, handover, draining).await;
                drop(place);
            });
        } else if let Ok(place) = refusals.clone().try_acquire_owned() {
            let detail = "The server has as many connections as it can hold (connections).";
            tokio::spawn(async move {
                close(socket, Some(Problem::of(ErrorKind::Overloaded, detail))).await;
                drop(place);
            });
        }
    }
    drop(listener);
    draining.send_replace(());
    app.runtime.shutdown().await;
    if timeout(LAST_CALL, draining.closed()).await.is_err() {
        tracing::warn!(connections = draining.receiver_count(), "some clients did not finish");
    }
}

async fn accept(listener: &TcpListener, limits: &HttpLimits) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) if configure(&socket, limits).is_ok() => return socket,
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn configure(socket: &TcpStream, limits: &HttpLimits) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(socket).set_tcp_user_timeout(Some(limits.write_timeout))?;
    socket.set_nodelay(true)
}

type Connection = http1::Connection<TokioIo<TcpStream>, Service>;

/// What is left to do with a socket once hyper is done with it.
enum Rest {
    Close(Option<Problem>),
    Relay(axum::body::Body),
}

async fn converse(connection: Box<Connection>, handover: Handover, draining: watch::Receiver<()>) {
    let (mut socket, rest) = Box::pin(answer(connection, handover, draining.clone())).await;
    let last_words = match rest {
        Rest::Close(problem) => problem,
        Rest::Relay(events) => match relay(&mut socket, events).await {
            Ok(()) => None,
            Err(_) => return,
        },
    };
    drop(draining);
    Box::pin(close(socket, last_words)).await;
}

async fn answer(
    mut connection: Box<Connection>,
    handover: Handover,
    mut draining: watch::Receiver<()>,
) -> (TcpStream, Rest) {
    let (timed_out, events) = loop {
        let ended = poll_fn(|context| match connection.poll_without_shutdown(context) {
            Poll::Ready(ended) => Poll::Ready((ended.is_err_and(|error| error.is_timeout()), None)),
            Poll::Pending => match handover.lock().take() {
                Some(events) => Poll::Ready((false, Some(events))),
                None => Poll::Pending,
            },
        });
        tokio::select! {
            ended = ended => break ended,
            Ok(()) = draining.changed() => std::pin::Pin::new(&mut *connection).graceful_shutdown(),
        }
    };
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    // With nothing read, it was only idle.
    let is_slow = timed_out && !read_buf.is_empty();
    let problem =
        is_slow.then(|| Problem::timeout("The headers came too slowly (header_timeout)."));
    (io.into_inner(), events.map_or(Rest::Close(problem), Rest::Relay))
}

/// Closing a socket with unread input resets it, and the client may then lose the answer. So what
/// it still sends is discarded for a moment.
async fn close(mut socket: TcpStream, last_words: Option<Problem>) {
    let farewell = async {
        if let Some(problem) = last_words {
            let (status, body) = (problem.status(), problem.to_json());
            let retry = if problem.is_passing() { "retry-after: 1\r\n" } else { "" };
            let response = format!(
                "HTTP/1.1 {status}\r\ncontent-type: {}\r\ncontent-length: {}\r\n{retry}\
                 connection: close\r\n\r\n{body}",
                problem::MEDIA_TYPE,
                body.len(),
            );
            socket.write_all(response.as_bytes()).await?;
        }
        socket.shutdown().await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    // Whichever way it ends, the client is gone.
    let _ = timeout(LINGER, farewell).await;
}
