//! Taking an event stream's socket over from hyper.
//!
//! hyper keeps about 20 KiB of buffers for each connection, which is most of what an open stream
//! would cost. So once it has sent a stream's headers it is dropped, and the chunks are written here.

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
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::sse;

/// Holds a stream's events from when hyper has written all that comes before them.
pub(crate) type Handover = Arc<Mutex<Option<Body>>>;

/// The router, for one connection.
pub(crate) struct Service {
    pub(crate) router: TowerToHyperService<Router>,
    pub(crate) handover: Handover,
}

/// A stream's first chunk. hyper drops it once it has been written.
struct Baton {
    events: Mutex<Option<Body>>,
    handover: Handover,
}

impl AsRef<[u8]> for Baton {
    fn as_ref(&self) -> &[u8] {
        sse::COMMENT
    }
}

impl Drop for Baton {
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
        let may_last = request.method() == Method::GET && request.version() == Version::HTTP_11;
        let handover = self.handover.clone();
        let prepare = move |mut response: Response| {
            let media_type = response.headers().get(header::CONTENT_TYPE);
            if !may_last || media_type.is_none_or(|found| found != sse::MEDIA_TYPE) {
                return response;
            }
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            response.map(|events| {
                let baton = Bytes::from_owner(Baton { events: Mutex::new(Some(events)), handover });
                Body::from_stream(
                    stream::iter([Ok::<_, Infallible>(baton)]).chain(stream::pending()),
                )
            })
        };
        self.router.call(request).map_ok(prepare).boxed()
    }
}

/// Writes `events` in the chunked encoding, until they end or the client goes.
pub(crate) async fn relay(socket: &mut TcpStream, events: Body) -> io::Result<()> {
    let mut events = events.into_data_stream();
    loop {
        let next = tokio::select! {
            next = events.next() => next,
            error = hang_up(socket) => return Err(error),
        };
        let Some(data) = next.transpose().map_err(io::Error::other)? else {
            return socket.write_all(b"0\r\n\r\n").await;
        };
        let size = Bytes::from(format!("{:x}\r\n", data.len()));
        socket.write_all_buf(&mut size.chain(data).chain(&b"\r\n"[..])).await?;
    }
}

/// Resolves when the client closes its end. Anything that it sends is discarded.
async fn hang_up(socket: &TcpStream) -> io::Error {
    loop {
        tokio::task::coop::consume_budget().await;
        match socket.readable().await.and_then(|()| socket.try_read(&mut [0; 512])) {
            Ok(0) => return io::ErrorKind::UnexpectedEof.into(),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return error,
            _ => {}
        }
    }
}
