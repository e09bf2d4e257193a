//! Reading a `postgres://` URL, with libpq's meanings for its TLS parameters.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::StoreError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that has not acknowledged a packet for this long is taken to be gone.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(super) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

/// No error quotes the URL, since any part of a malformed one may be the password.
fn invalid(why: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(format!("the PostgreSQL URL {why}"))
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, StoreError> {
        let url = url.trim();
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| invalid("must start with postgres://"))?;
        if rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(['@', '/', '?'])) {
            return Err(invalid(
                "is ambiguous; write @, / and ? in a password as %40, %2F and %3F",
            ));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut tls, mut others) = (Tls::default(), Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
            match name {
                "sslmode" => tls.mode = value,
                "sslrootcert" => tls.roots = value,
                "sslcert" => tls.certificate = value,
                "sslkey" => tls.key = value,
                _ => others.push(parameter),
            }
        }
        let config = format!("{base}?{}", others.join("&")).parse::<Config>();
        let mut config = config.map_err(|_| {
            invalid("has a bad port or parameter; its form is postgres://USER:PASSWORD@HOST:PORT/DATABASE")
        })?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(invalid("names no host"));
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("oda");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(SILENCE_TIMEOUT).keepalives_idle(SILENCE_TIMEOUT / 3);
        }
        let (mode, tls) = tls.build()?;
        config.ssl_mode(mode);
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    /// The first host and port, for messages.
    pub(super) fn server(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(path)) => path.display().to_string(),
            None => self.config.get_hostaddrs()[0].to_string(),
        };
        format!("{host}:{}", self.config.get_ports().first().unwrap_or(&5432))
    }
}

#[derive(Default)]
struct Tls {
    mode: Option<String>,
    roots: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Tls {
    fn build(&self) -> Result<(SslMode, ClientConfig), StoreError> {
        let system = self.roots.as_deref() == Some("system");
        let default = if system { "verify-full" } else { "prefer" };
        let (mode, checks_issuer, checks_name) = match self.mode.as_deref().unwrap_or(default) {
            "disable" => (SslMode::Disable, false, false),
            "allow" | "prefer" => (SslMode::Prefer, self.roots.is_some(), system),
            "require" => (SslMode::Require, self.roots.is_some(), system),
            // Anyone can get a certificate from the system's authorities, so there the name counts.
            "verify-ca" => (SslMode::Require, true, system || self.roots.is_none()),
            "verify-full" => (SslMode::Require, true, true),
            _ => {
                let modes = "disable, prefer, require, verify-ca or verify-full";
                return Err(invalid(format!("has an unknown sslmode; use {modes}")));
            }
        };
        #[allow(deprecated, reason = "the alternative, aws-lc, takes minutes to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier {
            roots: checks_issuer.then(|| self.roots()).transpose()?,
            checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(unusable("sslkey"))?;
                let chain = certificates(certificate, "sslcert")?;
                builder.with_client_auth_cert(chain, key).map_err(unusable("sslcert"))?
            }
            _ => return Err(invalid("needs both sslcert and sslkey, or neither")),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok((mode, config))
    }

    fn roots(&self) -> Result<RootCertStore, StoreError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.roots.as_deref() {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) => certificates(path, "sslrootcert")?,
        });
        if roots.is_empty() {
            return Err(invalid("needs an sslrootcert that holds the server's authority"));
        }
        Ok(roots)
    }
}

fn certificates(path: &str, parameter: &str) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unusable(parameter))
}

fn unusable<E: std::fmt::Display>(parameter: &str) -> impl Fn(E) -> StoreError {
    move |error| invalid(format!("names an {parameter} that cannot be used: {error}"))
}

/// Checks as much of the server's certificate as the `sslmode` asks for.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
