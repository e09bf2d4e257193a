//! The TLS client that libpq's `ssl…` options ask for.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::{Certificate, public_key};
use super::options::{Options, invalid};
use super::verifier::Verifier;
use crate::StoreError;

pub(super) struct Tls {
    pub(super) mode: SslMode,
    pub(super) checks_issuer: bool,
    pub(super) checks_name: bool,
    pub(super) connector: MakeRustlsConnect,
}

impl Tls {
    pub(super) fn new(options: &Options) -> Result<Self, StoreError> {
        let sslmode = sslmode(options);
        let mode = match sslmode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            _ => SslMode::Require,
        };
        let file = match (options.get("sslrootcert"), mode) {
            (Some("system"), _) | (_, SslMode::Disable) => None,
            (Some(path), _) => Some(PathBuf::from(path)),
            (None, SslMode::Require) => default_file("root.crt"),
            (None, _) => None,
        };
        let wants_roots = sslmode.starts_with("verify") || options.get("sslrootcert").is_some();
        let uses_system = file.is_none() && wants_roots && mode != SslMode::Disable;
        let checks_issuer = uses_system || file.is_some();
        // Anyone can get a certificate from the system's authorities, so there the name counts.
        let checks_name = sslmode == "verify-full" || uses_system;

        #[allow(deprecated, reason = "the alternative, aws-lc, takes minutes to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier {
            trusted: checks_issuer.then(|| trusted(file.as_deref())).transpose()?,
            checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let bounds =
            (options.get("ssl_min_protocol_version"), options.get("ssl_max_protocol_version"));
        let versions: &[_] = match bounds {
            (Some("TLSv1.3"), Some("TLSv1.2")) => {
                return Err(invalid(
                    "has an ssl_min_protocol_version above its ssl_max_protocol_version",
                ));
            }
            (Some("TLSv1.3"), _) => &[&TLS13],
            (_, Some("TLSv1.2")) => &[&TLS12],
            _ => &[&TLS13, &TLS12],
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .expect("ring supports TLS 1.2 and 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let may_send = mode != SslMode::Disable && options.get("sslcertmode") != Some("disable");
        let identity = if may_send { identity(options, &provider)? } else { None };
        let mut config = match identity {
            Some(it) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = options.get("sslsni") != Some("0");
        Ok(Self { mode, checks_issuer, checks_name, connector: MakeRustlsConnect::new(config) })
    }
}

/// The older `ssl=true` and `requiressl=1` raise the mode to `require`, and never lower it.
fn sslmode(options: &Options) -> &str {
    let default =
        if options.get("sslrootcert") == Some("system") { "verify-full" } else { "prefer" };
    let is_required = options.get("ssl").is_some() || options.get("requiressl") == Some("1");
    match options.get("sslmode").unwrap_or(default) {
        "disable" | "allow" | "prefer" if is_required => "require",
        mode => mode,
    }
}

/// A file in `~/.postgresql`, if it is there.
fn default_file(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".postgresql").join(name)).filter(|path| path.exists())
}

/// The certificates in `file`, or else the system's.
fn trusted(file: Option<&Path>) -> Result<Vec<Certificate>, StoreError> {
    if default_file("root.crl").is_some() {
        return Err(StoreError::Unavailable(
            "~/.postgresql/root.crl is not supported: revocation lists are not checked, so move it \
             away, and have sslrootcert hold only authorities that have revoked nothing"
                .into(),
        ));
    }
    let encoded = match file {
        Some(path) => certificates(path, "sslrootcert")?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let trusted: Vec<_> = encoded.iter().filter_map(|it| Certificate::parse(it).ok()).collect();
    if trusted.is_empty() {
        return Err(invalid("needs an sslrootcert that holds the server's authority"));
    }
    Ok(trusted)
}

/// The client's certificate and key, if it has them.
fn identity(
    options: &Options,
    provider: &CryptoProvider,
) -> Result<Option<CertifiedKey>, StoreError> {
    let file =
        |name, default| options.get(name).map(PathBuf::from).or_else(|| default_file(default));
    let (chain, key) = match (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key")) {
        (Some(chain), Some(key)) => (certificates(&chain, "sslcert")?, key),
        _ if options.get("sslcert").or(options.get("sslkey")).is_none() => return Ok(None),
        _ => return Err(invalid("needs both sslcert and sslkey, or neither")),
    };
    let key = std::fs::read(key).map_err(unusable("sslkey"))?;
    if String::from_utf8_lossy(&key).contains("ENCRYPTED") {
        let advice =
            "it is encrypted, and sslpassword is not supported; decrypt it with `openssl pkey`";
        return Err(unusable("sslkey")(advice));
    }
    let key = PrivateKeyDer::from_pem_slice(without_byte_order_mark(&key))
        .or_else(|_| PrivateKeyDer::try_from(key))
        .map_err(|_| unusable("sslkey")("it holds no private key"))?;
    let key = provider.key_provider.load_private_key(key).map_err(unusable("sslkey"))?;
    // rustls would compare the keys too, but it cannot read an X.509 v1 certificate.
    let certified = public_key(&chain[0]).map_err(unusable("sslcert"))?;
    if key.public_key().is_some_and(|public| public != certified) {
        return Err(unusable("sslkey")("it is not the key of sslcert"));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// The certificates of a PEM file, of which there is at least one.
fn certificates(path: &Path, option: &str) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    let text = std::fs::read(path).map_err(unusable(option))?;
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(without_byte_order_mark(&text)).collect();
    found
        .ok()
        .filter(|it| !it.is_empty())
        .ok_or_else(|| unusable(option)("it is not a PEM file of certificates"))
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn unusable<E: Display>(option: &str) -> impl Fn(E) -> StoreError {
    move |error| invalid(format!("has an {option} that cannot be used: {error}"))
}
