//! The short form in which a command line names a model.

use std::str::FromStr;

use super::file::{ApiEntry, DEMO, ModelEntry, Name, unplaced};
use super::{TeamError, TomlFile};

/// A model as a command line names it. It parses from `openai:NAME`, `openai-responses:NAME`,
/// `anthropic:NAME` or `demo`.
#[derive(Clone, derive_more::Debug)]
#[must_use]
pub struct ModelSpec {
    #[debug("{:?}", name.get_ref())]
    pub(super) name: Name,
    #[debug(skip)]
    pub(super) entry: ModelEntry,
}

impl FromStr for ModelSpec {
    type Err = TeamError;

    fn from_str(spec: &str) -> Result<Self, TeamError> {
        let named = spec.split_once(':').filter(|(_, name)| !name.trim().is_empty());
        let (api, name) = match named.map(|(api, name)| (api.parse(), name)) {
            Some((Ok(api), name)) => (Some(api), name),
            None if spec == DEMO => (None, DEMO),
            _ => {
                return Err(TomlFile::default().error(
                    None,
                    format!(
                        "{spec:?} is not a model. Give openai:NAME, openai-responses:NAME, \
                     anthropic:NAME or demo"
                    ),
                ));
            }
        };
        let entry = ModelEntry { api: ApiEntry(api), name: Some(name.into()), ..<_>::default() };
        Ok(Self { name: unplaced(name), entry })
    }
}

impl ModelSpec {
    /// Points it at another server than the vendor's. The URL includes its `/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.entry.base_url = Some(unplaced(url));
        self
    }

    /// Names the environment variable that holds its key. Without one, the vendor's own server
    /// gets `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`, and any other server gets no key.
    pub fn api_key_env(mut self, variable: impl Into<String>) -> Self {
        self.entry.api_key_env = Some(unplaced(variable));
        self
    }
}
