//! Where requests go and the headers that they carry, checked once.

use hyper::Uri;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::provider::settings::Settings;
use crate::provider::{Format, ProviderError};

/// A shorter key is a stand-in such as `x`, and hiding it would garble every message.
const MIN_KEY_BYTES: usize = 4;

pub(crate) struct Endpoint {
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    /// What must not appear in an error, longest first.
    pub(crate) secrets: Vec<String>,
}

impl Endpoint {
    pub(crate) fn new(settings: &Settings) -> Result<Self, ProviderError> {
        let uri = uri(settings)?;
        let mut endpoint = Self { uri, headers: HeaderMap::new(), secrets: Vec::new() };
        for (name, value) in [
            (header::HOST, endpoint.authority().to_owned().as_str()),
            (header::CONTENT_TYPE, "application/json"),
            (header::ACCEPT, "text/event-stream"),
            (header::USER_AGENT, concat!("oda/", env!("CARGO_PKG_VERSION"))),
        ] {
            endpoint.headers.insert(name, header_value(value, "The base URL")?);
        }
        if settings.api == Format::Anthropic {
            endpoint.headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        }
        if let Some(key) = key(settings)? {
            let (name, value) = match settings.api {
                Format::Anthropic => ("x-api-key", key.clone()),
                Format::OpenAi | Format::OpenAiResponses => {
                    ("authorization", format!("Bearer {key}"))
                }
            };
            endpoint.headers.insert(name, header_value(&value, "The API key")?);
            endpoint.secrets.extend((key.len() >= MIN_KEY_BYTES).then_some(key));
        }
        for (name, value) in &settings.headers {
            endpoint.add_header(name, value.trim())?;
        }
        let query = endpoint.uri.query().unwrap_or_default().to_owned();
        for (_, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            endpoint.suspect(value);
        }
        endpoint.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(endpoint)
    }

    /// The host, with its port if one was given.
    pub(crate) fn authority(&self) -> &str {
        self.uri.authority().map_or("", |authority| authority.as_str())
    }

    fn add_header(&mut self, name: &str, value: &str) -> Result<(), ProviderError> {
        // A name that is not valid may be a whole header, secret and all, so it is not quoted.
        let name = HeaderName::try_from(name)
            .map_err(|_| ProviderError("An extra header's name is not valid.".into()))?;
        if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
            return Err(ProviderError(format!("The header {name} is Oda's to set.")));
        }
        self.headers.insert(&name, header_value(value, &format!("The header {name}"))?);
        value.split_whitespace().for_each(|word| self.suspect(word));
        Ok(())
    }

    /// Takes `value` for a secret, unless it is so short that hiding it would garble messages.
    fn suspect(&mut self, value: &str) {
        const MIN_SECRET_BYTES: usize = 8;
        if value.len() >= MIN_SECRET_BYTES {
            self.secrets.push(value.to_owned());
        }
    }
}

fn header_value(text: &str, what: &str) -> Result<HeaderValue, ProviderError> {
    let mut value =
        HeaderValue::from_str(text).ok().filter(|_| text.is_ascii()).ok_or_else(|| {
            ProviderError(format!("{what} holds a character that an HTTP header cannot."))
        })?;
    value.set_sensitive(true);
    Ok(value)
}

fn key(settings: &Settings) -> Result<Option<String>, ProviderError> {
    let variable = settings.api.key_variable();
    let usual = || settings.is_vendor().then(|| std::env::var(variable).ok()).flatten();
    let key = settings.api_key.clone().or_else(usual).unwrap_or_default();
    let key = key.trim_start_matches('\u{feff}').trim();
    let in_header = settings.headers.iter().any(|(name, _)| {
        ["authorization", "x-api-key"].iter().any(|known| name.eq_ignore_ascii_case(known))
    });
    if key.is_empty() && settings.is_vendor() && !in_header {
        let name = &settings.name;
        return Err(ProviderError(format!("The model {name} needs a key: set {variable}.")));
    }
    Ok((!key.is_empty()).then(|| key.to_owned()))
}

pub(crate) fn uri(settings: &Settings) -> Result<Uri, ProviderError> {
    let url = settings.base_url.trim();
    let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let path = settings.api.path();
    let base = base.trim_end_matches('/').trim_end_matches(path);
    let uri = format!("{base}{path}{query}").parse::<Uri>().ok().filter(|uri| {
        let host = uri.host().unwrap_or_default();
        let port_is_valid = uri.port().is_some()
            || uri.authority().is_some_and(|authority| authority.as_str().ends_with(host));
        let is_http = matches!(uri.scheme_str(), Some("http" | "https"));
        is_http && !host.is_empty() && port_is_valid && !url.contains('#')
    });
    let problem = match uri {
        None => "The base URL is not an http or https URL, such as http://127.0.0.1:8080/v1.",
        Some(uri) if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) => {
            "The base URL holds a user name or password; give a key or a header instead."
        }
        Some(uri) => return Ok(uri),
    };
    Err(ProviderError(problem.into()))
}
