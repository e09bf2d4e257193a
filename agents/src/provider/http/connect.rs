//! Opening a connection: directly or through a proxy, in the clear or over TLS.
//!
//! This only joins the connectors of hyper-util and hyper-rustls, as reqwest does not lend its own.

use std::error::Error;
use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::ClientConfig;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::sync::OnceCell;
use tower_service::Service;

use crate::provider::ProviderError;

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

const TCP_TIMEOUT: Duration = Duration::from_secs(4);
const KEEP_ALIVE: Duration = Duration::from_secs(30);

pub(crate) trait Socket: hyper::rt::Read + hyper::rt::Write + Send + Unpin {}

impl<T: hyper::rt::Read + hyper::rt::Write + Send + Unpin> Socket for T {}

/// The way to one server.
pub(crate) struct Route {
    server: Uri,
    proxy: Option<Intercept>,
}

impl Route {
    /// With no `proxy` the environment decides, and a server on this machine is reached directly.
    pub(crate) fn new(server: Uri, proxy: Option<&str>) -> Result<Self, ProviderError> {
        let invalid = || ProviderError("The proxy is not an http or https URL.".into());
        let proxy = match proxy {
            Some(url) => Some(
                Matcher::builder().all(url).build_lossy().intercept(&server).ok_or_else(invalid)?,
            ),
            None if is_local(&server) => None,
            None => Matcher::from_env().intercept(&server),
        };
        match proxy.as_ref().map(|proxy| proxy.uri().scheme_str()) {
            None | Some(Some("http" | "https")) => Ok(Self { server, proxy }),
            Some(_) => Err(invalid()),
        }
    }

    pub(crate) fn has_proxy(&self) -> bool {
        self.proxy.is_some()
    }

    /// What a request names as its target, and the credentials that it shows a proxy on the way.
    pub(crate) fn target(&self) -> (Uri, Option<HeaderValue>) {
        match (&self.proxy, self.server.path_and_query()) {
            (Some(proxy), _) if !is_secure(&self.server) => {
                (self.server.clone(), proxy.basic_auth().cloned())
            }
            (_, path) => (path.cloned().map(Uri::from).unwrap_or_default(), None),
        }
    }

    pub(crate) async fn open(&self) -> Result<Box<dyn Socket>, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(TCP_TIMEOUT));
        tcp.set_keepalive(Some(KEEP_ALIVE));
        let first_hop = self.proxy.as_ref().map_or(&self.server, Intercept::uri);
        if !is_secure(first_hop) && !is_secure(&self.server) {
            return call(tcp, first_hop).await;
        }
        let tls = tls().await?;
        let connector = HttpsConnector::from((tcp, tls.clone()));
        match &self.proxy {
            Some(proxy) if is_secure(&self.server) => {
                let mut tunnel = Tunnel::new(first_hop.clone(), connector);
                if let Some(credentials) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(credentials.clone());
                }
                call(HttpsConnector::from((tunnel, tls)), &self.server).await
            }
            _ => call(connector, first_hop).await,
        }
    }
}

async fn call<C>(mut connector: C, to: &Uri) -> Result<Box<dyn Socket>, BoxError>
where
    C: Service<Uri, Response: Socket + 'static, Error: Into<BoxError>>,
{
    poll_fn(|cx| connector.poll_ready(cx)).await.map_err(Into::into)?;
    Ok(Box::new(connector.call(to.clone()).await.map_err(Into::into)?))
}

/// Trusts the system's roots, which are read when first needed.
pub(crate) async fn tls() -> Result<Arc<ClientConfig>, BoxError> {
    static CONFIG: OnceCell<Arc<ClientConfig>> = OnceCell::const_new();
    let load = || -> Result<_, BoxError> {
        #[allow(deprecated, reason = "the alternative, aws-lc, takes minutes to build")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(ring);
        let builder = builder.with_safe_default_protocol_versions()?.with_platform_verifier()?;
        Ok(Arc::new(builder.with_no_client_auth()))
    };
    CONFIG.get_or_try_init(|| async { tokio::task::spawn_blocking(load).await? }).await.cloned()
}

fn is_secure(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

pub(crate) fn is_local(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
