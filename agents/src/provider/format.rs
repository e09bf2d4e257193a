//! The wire formats.

use std::fmt;
use std::str::FromStr;

use super::ProviderError;

/// The format that a server speaks: a team file's `api`. It parses from its name, and displays as it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `openai`: chat completions, which most other servers speak too.
    OpenAi,
    /// `openai-responses`: the Responses API, with nothing stored at the server.
    OpenAiResponses,
    /// `anthropic`: the Messages API.
    Anthropic,
}

/// Every format.
pub const FORMATS: [Format; 3] = [Format::OpenAi, Format::OpenAiResponses, Format::Anthropic];

impl Format {
    /// The name that it parses from.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::OpenAiResponses => "openai-responses",
            Self::Anthropic => "anthropic",
        }
    }

    /// The vendor's own server.
    pub(super) fn default_base_url(self) -> &'static str {
        match self {
            Self::OpenAi | Self::OpenAiResponses => "https://api.openai.com/v1",
            Self::Anthropic => "https://api.anthropic.com/v1",
        }
    }

    /// The environment variable that usually holds the vendor's key.
    pub(super) fn key_variable(self) -> &'static str {
        match self {
            Self::OpenAi | Self::OpenAiResponses => "OPENAI_API_KEY",
            Self::Anthropic => "ANTHROPIC_API_KEY",
        }
    }

    pub(super) fn path(self) -> &'static str {
        match self {
            Self::OpenAi => "/chat/completions",
            Self::OpenAiResponses => "/responses",
            Self::Anthropic => "/messages",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = ProviderError;

    fn from_str(text: &str) -> Result<Self, ProviderError> {
        FORMATS.into_iter().find(|api| api.name() == text).ok_or_else(|| {
            let known = "openai, openai-responses and anthropic";
            ProviderError(format!("There is no API called {text:?}; there are {known}."))
        })
    }
}
