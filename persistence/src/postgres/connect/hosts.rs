//! The servers that a URL lists, and the driver's settings for each.

use std::net::IpAddr;
use std::time::Duration;
use std::{fmt, io};

use tokio::sync::OnceCell;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation, TargetSessionAttrs};

use super::options::{Options, bad_port, invalid};
use super::passfile::Passfile;
use super::tls::Tls;
use crate::StoreError;

const DEFAULT_PORT: u16 = 5432;
/// A server that has not acknowledged a packet for this long is taken to be gone.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Host {
    /// A host name, an IP address or the folder of a Unix socket.
    name: String,
    /// Its `hostaddr`, which is used instead of looking the name up.
    address: Option<IpAddr>,
    port: u16,
    config: Config,
    /// Set once it is known to give each client a session of its own.
    pub(super) keeps_sessions: OnceCell<()>,
}

impl Host {
    /// At least one host, in the URL's order.
    pub(super) fn list(options: &Options, tls: &Tls) -> Result<Vec<Self>, StoreError> {
        let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|it| options.list(it));
        let count = names.len().max(addresses.len()).max(1);
        if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
            return Err(invalid("needs one hostaddr for each host"));
        }
        if ![0, 1, count].contains(&ports.len()) {
            return Err(invalid("needs one port, or one for each host"));
        }
        let (shared, passfile) = (shared_config(options, tls)?, Passfile::read(options)?);
        let host = |index: usize| {
            let [name, address] =
                [&names, &addresses].map(|it| it.get(index).copied().filter(|it| !it.is_empty()));
            let port = match ports.get(index).or(ports.first()) {
                None | Some(&"") => DEFAULT_PORT,
                Some(port) => port.parse().ok().filter(|port| *port != 0).ok_or_else(bad_port)?,
            };
            if name.is_none() && address.is_some() && tls.checks_name {
                return Err(invalid(
                    "needs a host beside hostaddr, to check the certificate's name",
                ));
            }
            let name = name.or(address).ok_or_else(|| invalid("names no host"))?;
            if name.starts_with('@') {
                return Err(invalid("has an abstract socket as its host; use a socket's folder"));
            }
            let address = address.map(str::parse).transpose();
            let address = address.map_err(|_| invalid("needs an IP address for hostaddr"))?;
            let mut config = shared.clone();
            config.host(name).port(port);
            let user = options.get("user").unwrap_or_default();
            let database = options.get("dbname").unwrap_or(user);
            let entry = |host| passfile.find([host, &port.to_string(), database, user]);
            let local = || entry("localhost").filter(|_| is_default_socket(name));
            if let Some(password) = entry(name).or_else(local) {
                config.password(password);
            }
            Ok(Self { name: name.into(), address, port, config, keeps_sessions: OnceCell::new() })
        };
        (0..count).map(host).collect()
    }

    /// The settings for each address that the host has now.
    pub(super) async fn resolve(&self) -> io::Result<Vec<Config>> {
        let at = |address| {
            let mut config = self.config.clone();
            config.hostaddr(address);
            config
        };
        if let Some(address) = self.address {
            return Ok(vec![at(address)]);
        }
        if self.name.starts_with('/') {
            // PostgreSQL has no TLS on a Unix socket, and libpq does not ask for it there.
            let mut config = self.config.clone();
            config.ssl_mode(SslMode::Disable);
            return Ok(vec![config]);
        }
        let found = tokio::net::lookup_host((self.name.as_str(), self.port)).await?;
        Ok(found.map(|socket| at(socket.ip())).collect())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port, .. } = self;
        if name.contains(':') {
            write!(formatter, "[{name}]:{port}")
        } else {
            write!(formatter, "{name}:{port}")
        }
    }
}

/// Whether this is where builds of libpq look for a socket, which a password file calls `localhost`.
fn is_default_socket(folder: &str) -> bool {
    ["/tmp", "/run/postgresql", "/var/run/postgresql"].contains(&folder)
}

/// The settings that are the same for every host.
fn shared_config(options: &Options, tls: &Tls) -> Result<Config, StoreError> {
    let mut config = Config::new();
    config.target_session_attrs(TargetSessionAttrs::ReadWrite).ssl_mode(tls.mode);
    let name = options.get("application_name").or(options.get("fallback_application_name"));
    config.application_name(name.unwrap_or("oda"));
    if let Some(user) = options.get("user") {
        config.user(user);
    }
    if let Some(password) = options.password() {
        config.password(password);
    }
    if let Some(database) = options.get("dbname") {
        config.dbname(database);
    }
    if let Some(settings) = options.get("options") {
        config.options(settings);
    }
    if options.get("sslnegotiation") == Some("direct") {
        if tls.mode != SslMode::Require {
            return Err(invalid("needs sslmode=require or stronger for sslnegotiation=direct"));
        }
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    config.channel_binding(channel_binding(options)?);

    let positive = |name| {
        options.integer(name).map(|it| it.filter(|number| *number > 0).map(i32::unsigned_abs))
    };
    let seconds =
        |name| positive(name).map(|it| it.map(|number| Duration::from_secs(number.into())));
    let silence = positive("tcp_user_timeout")?.map(|it| Duration::from_millis(it.into()));
    config.tcp_user_timeout(silence.unwrap_or(SILENCE_TIMEOUT));
    config.keepalives(options.integer("keepalives")? != Some(0));
    config.keepalives_idle(seconds("keepalives_idle")?.unwrap_or(SILENCE_TIMEOUT / 3));
    if let Some(interval) = seconds("keepalives_interval")? {
        config.keepalives_interval(interval);
    }
    if let Some(count) = positive("keepalives_count")? {
        config.keepalives_retries(count);
    }
    Ok(config)
}

/// The driver cannot limit the ways to sign in, except that channel binding allows only SCRAM.
fn channel_binding(options: &Options) -> Result<ChannelBinding, StoreError> {
    let binding = match options.get("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        Some("require") => ChannelBinding::Require,
        _ => ChannelBinding::Prefer,
    };
    let methods = options.list("require_auth");
    let is_met = binding == ChannelBinding::Require && methods.contains(&"scram-sha-256");
    if !methods.is_empty() && !is_met {
        return Err(invalid(
            "or PGREQUIREAUTH sets require_auth, which is supported only as \
             require_auth=scram-sha-256 together with channel_binding=require",
        ));
    }
    Ok(binding)
}
