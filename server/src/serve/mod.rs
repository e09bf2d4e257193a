//! Connections: accepting them, timing them out, and draining them.

mod relay;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use oda::ErrorKind;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use self::relay::{Handover, Service, relay};
use crate::app::App;
use crate::{HttpLimits, Problem, problem};

/// The most that a request's headers take, and that is queued for a client that does not read.
const BUFFER_BYTES: usize = 64 << 10;
/// How many connections past the limit are sent a 503 at once. Any more are just closed.
const REFUSALS: usize = 256;
/// How long a closing socket's input is still read.
const LINGER: Duration = Duration::from_secs(2);
/// How long clients get to read their responses once the runtime has stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn serve(
    listener: TcpListener,
    router: Router,
    app: &App,
    stop: impl Future<Output = ()>,
) {
    let limits = &app.quotas.limits;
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
        if let Some(permit) = app.quotas.admit_connection() {
            let (router, handover) = (router.clone(), Handover::default());
            let service = Service { router, handover: handover.clone() };
            let connection = Box::new(http.serve_connection(TokioIo::new(socket), service));
            let draining = draining.subscribe();
            tokio::spawn(async move {
                drive(connection, handover, draining).await;
                drop(permit);
            });
        } else if let Ok(permit) = refusals.clone().try_acquire_owned() {
            let detail = "The server has as many connections as it can hold (connections).";
            tokio::spawn(async move {
                close(socket, Some(Problem::of(ErrorKind::Overloaded, detail))).await;
                drop(permit);
            });
        }
    }
    drop(listener);
    draining.send_replace(());
    app.runtime.shutdown().await;
    if timeout(DRAIN_TIMEOUT, draining.closed()).await.is_err() {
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

/// How hyper's part of a connection ends.
enum Ending {
    Closed,
    HeadersTooSlow,
    /// It has sent the headers of a stream, whose events are still to be written.
    Stream(Body),
}

/// The other phases are boxed, so that an open stream does not keep their memory.
async fn drive(connection: Box<Connection>, handover: Handover, draining: watch::Receiver<()>) {
    let (mut socket, ending) = Box::pin(run_hyper(connection, handover, draining.clone())).await;
    let problem = match ending {
        Ending::Closed => None,
        Ending::HeadersTooSlow => {
            Some(Problem::timeout("The headers came too slowly (header_timeout)."))
        }
        Ending::Stream(events) => match relay(&mut socket, events).await {
            Ok(()) => None,
            Err(_) => return,
        },
    };
    drop(draining);
    Box::pin(close(socket, problem)).await;
}

async fn run_hyper(
    mut connection: Box<Connection>,
    handover: Handover,
    mut draining: watch::Receiver<()>,
) -> (TcpStream, Ending) {
    let ending = loop {
        let ended = poll_fn(|context| match connection.poll_without_shutdown(context) {
            Poll::Ready(Err(error)) if error.is_timeout() => Poll::Ready(Ending::HeadersTooSlow),
            Poll::Ready(_) => Poll::Ready(Ending::Closed),
            Poll::Pending => handover
                .lock()
                .take()
                .map_or(Poll::Pending, |events| Poll::Ready(Ending::Stream(events))),
        });
        tokio::select! {
            ending = ended => break ending,
            Ok(()) = draining.changed() => std::pin::Pin::new(&mut *connection).graceful_shutdown(),
        }
    };
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    let was_idle = matches!(ending, Ending::HeadersTooSlow) && read_buf.is_empty();
    (io.into_inner(), if was_idle { Ending::Closed } else { ending })
}

/// Closing a socket with unread input resets it, and the client may then lose the answer. So what
/// it still sends is discarded for a moment.
async fn close(mut socket: TcpStream, problem: Option<Problem>) {
    let shutdown = async {
        if let Some(problem) = problem {
            let (status, body) = (problem.status(), problem.to_json());
            let retry = if problem.is_retryable() { "retry-after: 1\r\n" } else { "" };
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
    let _ = timeout(LINGER, shutdown).await;
}
