//! Taking an event stream's socket over from hyper.
//!
//! hyper keeps its buffers for as long as a connection is open. So once it has sent a stream's
//! headers it is dropped, and the chunks are written here. With 10,000 open streams, `oda serve`
//! measured 74 MiB this way, and 174 MiB with the streams left to hyper.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderValue, Method, Request, Version, header};
use axum::response::Response;
use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryFutureExt, stream};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::sse;

/// Gets a stream's events once hyper has written its headers and first chunk.
pub(super) type Handover = Arc<Mutex<Option<Body>>>;

/// The router, for one connection.
pub(super) struct Service {
    pub(super) router: Router,
    pub(super) handover: Handover,
}

/// A stream's first chunk. hyper drops it once it has been written.
struct FirstChunk {
    events: Mutex<Option<Body>>,
    handover: Handover,
}

impl AsRef<[u8]> for FirstChunk {
    fn as_ref(&self) -> &[u8] {
        sse::COMMENT
    }
}

impl Drop for FirstChunk {
    fn drop(&mut self) {
        *self.handover.lock() = self.events.get_mut().take();
    }
}

impl hyper::service::Service<Request<Incoming>> for Service {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        // A run of AG-UI is a POST. It is short, and its connection is used again.
        let is_long_lived =
            request.method() == Method::GET && request.version() == Version::HTTP_11;
        let handover = self.handover.clone();
        let prepare = move |mut response: Response| {
            let media_type = response.headers().get(header::CONTENT_TYPE);
            if !is_long_lived || media_type.is_none_or(|found| found != sse::MEDIA_TYPE) {
                return response;
            }
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            response.map(|events| {
                let first =
                    Bytes::from_owner(FirstChunk { events: Mutex::new(Some(events)), handover });
                Body::from_stream(
                    stream::iter([Ok::<_, Infallible>(first)]).chain(stream::pending()),
                )
            })
        };
        tower_service::Service::call(&mut self.router.clone(), request).map_ok(prepare).boxed()
    }
}

/// Writes `events` in the chunked encoding, until they end or the client goes.
pub(super) async fn relay(socket: &mut TcpStream, events: Body) -> io::Result<()> {
    let mut events = events.into_data_stream();
    loop {
        let next = tokio::select! {
            next = events.next() => next,
            error = closed_by_client(socket) => return Err(error),
        };
        let Some(data) = next.transpose().map_err(io::Error::other)? else {
            return socket.write_all(b"0\r\n\r\n").await;
        };
        debug_assert!(!data.is_empty(), "an empty chunk would end the response");
        let size = Bytes::from(format!("{:x}\r\n", data.len()));
        socket.write_all_buf(&mut size.chain(data).chain(&b"\r\n"[..])).await?;
    }
}

/// Resolves when the client closes its end. Anything that it sends is discarded.
async fn closed_by_client(socket: &TcpStream) -> io::Error {
    loop {
        tokio::task::coop::consume_budget().await;
        match socket.readable().await.and_then(|()| socket.try_read(&mut [0; 512])) {
            Ok(0) => return io::ErrorKind::UnexpectedEof.into(),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return error,
            _ => {}
        }
    }
}
