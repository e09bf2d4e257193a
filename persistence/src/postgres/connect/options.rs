//! Reading a `postgres://` URL into libpq's connection options.
//!
//! No error quotes a value, since any part of a malformed URL may be the password.

use std::collections::BTreeMap;
use std::fmt::Display;

use percent_encoding::percent_decode_str;

use self::Support::{Any, OneOf, Only, Refused};
use crate::StoreError;

/// Which values of an option Oda takes.
enum Support {
    Any,
    /// These, which are all that libpq takes.
    OneOf(&'static [&'static str]),
    /// Only these of libpq's values, for the reason given.
    Only(&'static [&'static str], &'static str),
    /// None. The text says what to do instead.
    Refused(&'static str),
}

const TLS_VERSIONS: &[&str] = &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
const NO_REVOCATION: &str = "revocation lists are not checked, so remove it, and have sslrootcert \
    hold only authorities that have revoked nothing";
const PASSWORD_ONLY: &str = "remove it, and sign in with a password or a client certificate";

/// Every connection option of libpq. `None` for a name that is not one.
fn support(name: &str) -> Option<Support> {
    Some(match name {
        "host"
        | "hostaddr"
        | "port"
        | "dbname"
        | "user"
        | "password"
        | "passfile"
        | "options"
        | "application_name"
        | "fallback_application_name"
        | "connect_timeout"
        | "keepalives"
        | "keepalives_idle"
        | "keepalives_interval"
        | "keepalives_count"
        | "tcp_user_timeout"
        | "sslrootcert"
        | "sslcert"
        | "sslkey"
        | "require_auth" => Any,
        // These change nothing: Oda always speaks UTF-8 and protocol 3.0, and has no TLS
        // compression or GSSAPI. An encrypted key is refused when it is read.
        "client_encoding"
        | "max_protocol_version"
        | "sslcompression"
        | "krbsrvname"
        | "gsslib"
        | "gssdelegation"
        | "sslpassword" => Any,
        "sslmode" => OneOf(&["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]),
        "ssl" => OneOf(&["true"]),
        "requiressl" | "sslsni" => OneOf(&["0", "1"]),
        "sslnegotiation" => OneOf(&["postgres", "direct"]),
        "ssl_min_protocol_version" => OneOf(TLS_VERSIONS),
        "channel_binding" => OneOf(&["disable", "prefer", "require"]),
        "load_balance_hosts" => OneOf(&["disable", "random"]),
        "ssl_max_protocol_version" => Only(&["TLSv1.2", "TLSv1.3"], "older TLS is not supported"),
        "target_session_attrs" => {
            Only(&["primary", "read-write", "any", "prefer-standby"], "Oda needs to write")
        }
        "gssencmode" => Only(&["disable", "prefer"], "Oda encrypts only with TLS (see sslmode)"),
        "sslcertmode" => {
            Only(&["allow", "disable"], "Oda cannot insist that the server asks for a certificate")
        }
        "replication" => Only(&["false", "off", "no", "0"], "Oda needs an ordinary connection"),
        "min_protocol_version" => Only(&["3.0"], "Oda speaks only that version"),
        "sslcrl" | "sslcrldir" => Refused(NO_REVOCATION),
        "service" | "servicefile" => Refused("write the service's options in the URL"),
        "requirepeer" => {
            Refused("remove it, and keep the socket in a folder that only the server can write to")
        }
        "sslkeylogfile" => Refused("remove it, since TLS keys are never logged"),
        "scram_client_key"
        | "scram_server_key"
        | "oauth_issuer"
        | "oauth_client_id"
        | "oauth_client_secret"
        | "oauth_scope" => Refused(PASSWORD_ONLY),
        _ => return None,
    })
}

/// The environment variables that secure a connection. Those that choose a server or a database
/// are not read, so that one set for another program cannot move the store.
const VARIABLES: [(&str, &str); 18] = [
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
];

pub(super) fn invalid(why: impl Display) -> StoreError {
    StoreError::Unavailable(format!("the PostgreSQL URL {why}"))
}

pub(super) fn bad_port() -> StoreError {
    invalid("has a bad port; its form is postgres://USER:PASSWORD@HOST:PORT/DATABASE")
}

fn ambiguous() -> StoreError {
    invalid("is ambiguous; write @, /, ? and & in a password as %40, %2F, %3F and %26")
}

/// Options by name, each with a value that Oda takes.
#[derive(Default)]
pub(super) struct Options(BTreeMap<String, Vec<u8>>);

impl Options {
    /// Later options replace earlier ones, and the environment supplies those that are missing.
    pub(super) fn parse(url: &str) -> Result<Self, StoreError> {
        let url = url.trim_start_matches('\u{feff}').trim();
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| invalid("must start with postgres://"))?;
        let (base, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut options = Self::default();
        options.read_base(base)?;
        options.read_query(query)?;
        options.read_environment()?;
        Ok(options)
    }

    /// Reads `USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE`.
    fn read_base(&mut self, base: &str) -> Result<(), StoreError> {
        let (account, rest) = base.rsplit_once('@').unwrap_or(("", base));
        if account.contains(['@', '/']) {
            return Err(ambiguous());
        }
        let (user, password) = account.split_once(':').unwrap_or((account, ""));
        let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (mut hosts, mut ports) = (Vec::new(), Vec::new());
        for server in servers.split(',') {
            let (host, port) = match server.strip_prefix('[').and_then(|it| it.split_once(']')) {
                Some((host, "")) => (host, ""),
                Some((host, rest)) => (host, rest.strip_prefix(':').ok_or_else(bad_port)?),
                None => server.split_once(':').unwrap_or((server, "")),
            };
            hosts.push(host);
            ports.push(port);
        }
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        [
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ]
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .try_for_each(|(name, value)| self.set(name, percent_decode_str(value).collect(), None))
    }

    fn read_query(&mut self, query: &str) -> Result<(), StoreError> {
        // An unknown name may be the tail of a password with a bare `?` or `&` in it.
        let mut may_be_password = query.contains('@');
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unzip();
            let name = percent_decode_str(name.unwrap_or(parameter)).decode_utf8_lossy();
            let is_word = name.chars().all(|it| it.is_ascii_alphanumeric() || "_-.".contains(it));
            match (support(&name), value) {
                (Some(_), Some(value)) => {
                    self.set(&name, percent_decode_str(value).collect(), None)?;
                }
                (Some(_), None) => return Err(invalid(format!("gives {name} no value"))),
                (None, Some(_)) if is_word && !may_be_password => {
                    return Err(invalid(format!(
                        "has the unknown option {name}; remove it, or check its spelling"
                    )));
                }
                (None, _) => {
                    return Err(invalid(
                        "has an unknown option, which is not shown in case it is part of a password; \
                         write @, /, ? and & in a password as %40, %2F, %3F and %26",
                    ));
                }
            }
            may_be_password |= name.ends_with("password");
        }
        Ok(())
    }

    fn read_environment(&mut self) -> Result<(), StoreError> {
        for (name, variable) in VARIABLES {
            let is_overridden = name == "requiressl" && self.get("sslmode").is_some();
            if let Some(value) = std::env::var_os(variable).filter(|value| !value.is_empty())
                && !self.0.contains_key(name)
                && !is_overridden
            {
                self.set(name, value.into_encoded_bytes(), Some(variable))?;
            }
        }
        Ok(())
    }

    fn set(
        &mut self,
        name: &str,
        value: Vec<u8>,
        variable: Option<&str>,
    ) -> Result<(), StoreError> {
        if name != "password" {
            check(name, &value).map_err(|why| match variable {
                Some(variable) => StoreError::Unavailable(format!("{variable} {why}")),
                None => invalid(why),
            })?;
        }
        self.0.insert(name.into(), value);
        Ok(())
    }

    /// An option's value. As in libpq, an empty one stands for the default.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        debug_assert!(support(name).is_some(), "{name} is not an option");
        self.0.get(name).and_then(|it| str::from_utf8(it).ok()).filter(|it| !it.is_empty())
    }

    pub(super) fn password(&self) -> Option<&[u8]> {
        self.0.get("password").map(Vec::as_slice).filter(|password| !password.is_empty())
    }

    pub(super) fn integer(&self, name: &str) -> Result<Option<i32>, StoreError> {
        let number = self.get(name).map(|text| text.trim().parse()).transpose();
        number.map_err(|_| invalid(format!("needs a whole number for {name}")))
    }

    /// The items of a comma-separated option.
    pub(super) fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map_or_else(Vec::new, |list| list.split(',').collect())
    }
}

/// Says what is wrong with a value, if anything.
fn check(name: &str, value: &[u8]) -> Result<(), String> {
    let Ok(value) = str::from_utf8(value) else {
        return Err(format!("has a {name} that is not UTF-8"));
    };
    // The server's errors quote names, so a password after the wrong separator must stop here.
    if value.to_ascii_lowercase().contains("password=") && name != "options" {
        return Err(format!(
            "has a password inside its {name}; start options with ? and separate them with &"
        ));
    }
    match support(name) {
        Some(OneOf(values)) if !values.contains(&value) => {
            Err(format!("has an unknown {name}; use one of: {}", values.join(", ")))
        }
        Some(Only(values, why)) if !values.contains(&value) => Err(format!(
            "has a {name} that is not supported: {why}; use one of: {}",
            values.join(", ")
        )),
        Some(Refused(advice)) if !value.is_empty() => {
            Err(format!("sets {name}, which is not supported: {advice}"))
        }
        _ => Ok(()),
    }
}
