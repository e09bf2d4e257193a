//! The short form in which a command line names a model.

use std::fmt;
use std::str::FromStr;

use super::TeamError;
use super::file::{ApiEntry, DEMO, ModelEntry, Name, unplaced};
use super::source::Source;
use crate::provider::Format;

/// A model as a command line names it. It parses from `openai:NAME`, `openai-responses:NAME`,
/// `anthropic:NAME` or `demo`.
#[derive(Clone)]
#[must_use]
pub struct ModelSpec {
    api: Option<Format>,
    name: String,
    base_url: Option<String>,
    api_key_env: Option<String>,
}

impl FromStr for ModelSpec {
    type Err = TeamError;

    fn from_str(spec: &str) -> Result<Self, TeamError> {
        let named = spec.split_once(':').filter(|(_, name)| !name.trim().is_empty());
        let (api, name) = match named.map(|(api, name)| (api.parse(), name)) {
            Some((Ok(api), name)) => (Some(api), name),
            None if spec == DEMO => (None, DEMO),
            _ => {
                return Err(Source::default().error(format!(
                    "{spec:?} is not a model. Give openai:NAME, openai-responses:NAME, \
                     anthropic:NAME or demo"
                )));
            }
        };
        Ok(Self { api, name: name.to_owned(), base_url: None, api_key_env: None })
    }
}

impl fmt::Debug for ModelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelSpec").field("name", &self.name).finish_non_exhaustive()
    }
}

impl ModelSpec {
    /// Points it at another server than the vendor's. The URL includes its `/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = Some(url.into());
        self
    }

    /// Names the environment variable that holds its key. Without one, the vendor's own server
    /// gets `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`, and any other server gets no key.
    pub fn api_key_env(mut self, variable: impl Into<String>) -> Self {
        self.api_key_env = Some(variable.into());
        self
    }

    pub(super) fn into_entry(self) -> (Name, ModelEntry) {
        let entry = ModelEntry {
            api: ApiEntry(self.api),
            name: Some(self.name.clone()),
            base_url: self.base_url.map(unplaced),
            api_key_env: self.api_key_env.map(unplaced),
            ..ModelEntry::default()
        };
        (unplaced(self.name), entry)
    }
}
