//! The state that every request shares.

use std::sync::Arc;

use axum::http::HeaderValue;
use oda::Runtime;

use crate::Host;
use crate::limits::quotas::Quotas;
use crate::metrics::Responses;

pub(crate) struct App {
    pub(crate) runtime: Runtime,
    pub(crate) host: Box<dyn Host>,
    pub(crate) origins: Vec<HeaderValue>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) responses: Responses,
}
