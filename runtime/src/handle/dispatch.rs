//! Taking an operation to its chat, on this node or on another.

use std::sync::Arc;

use oda_chat::Error;
use tokio_util::sync::CancellationToken;

use super::store::Store;
use crate::actors::Router;
use crate::cluster::Cluster;
use crate::protocol::{Operation, Response};

#[derive(Clone)]
pub(crate) struct Dispatcher {
    pub(crate) router: Router,
    /// The way to the other nodes, if the store is one that nodes share.
    pub(crate) cluster: Option<Arc<Cluster>>,
}

impl Dispatcher {
    pub(crate) async fn send(&self, operation: Operation) -> Result<Response, Error> {
        match &self.cluster {
            Some(cluster) => Box::pin(cluster.send(&self.router, operation)).await,
            None => self.router.send(operation).await,
        }
    }
}

/// A started runtime. Dropping it shuts the runtime down in the background.
pub(crate) struct Running {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) store: Store,
    pub(crate) stop: CancellationToken,
    pub(crate) stopped: CancellationToken,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
