//! All that can be set on a provider.

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::ProviderError;
use super::format::Format;
use crate::model::Media;

/// 5 MiB, once in base64.
const ANTHROPIC_IMAGE_BYTES: u64 = (5 << 20) / 4 * 3;

pub(super) struct Settings {
    pub(super) api: Format,
    pub(super) name: String,
    pub(super) base_url: String,
    pub(super) api_key: Option<String>,
    pub(super) proxy: Option<String>,
    pub(super) max_output_tokens: Option<u64>,
    pub(super) temperature: Option<f64>,
    pub(super) reasoning_effort: Option<String>,
    pub(super) reasoning_field: ReasoningField,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Vec<(String, Value)>,
    pub(super) images: Option<bool>,
    pub(super) pdfs: Option<bool>,
}

/// The field in which a chat-completions server gets a model's own reasoning back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReasoningField {
    /// In the field that it came in, until the server refuses that field.
    #[default]
    Auto,
    /// Always as `reasoning_content`.
    ReasoningContent,
    /// Always as `reasoning`.
    Reasoning,
    /// Nothing goes back.
    None,
}

impl Settings {
    pub(super) fn check(&self) -> Result<(), ProviderError> {
        let reserved = ["messages", "input", "stream"];
        let problem = if self.name.trim().is_empty() {
            "The model has no name.".to_owned()
        } else if self.temperature.is_some_and(|t| !t.is_finite() || t < 0.0) {
            "The temperature must be a number, 0 or more.".to_owned()
        } else if self.max_output_tokens == Some(0) {
            "The output limit must be at least one token.".to_owned()
        } else if let Some((name, _)) = self.body.iter().find(|(n, _)| reserved.contains(&&**n)) {
            format!("The body field {name} is Oda's to set.")
        } else {
            return Ok(());
        };
        Err(ProviderError(problem))
    }

    pub(super) fn is_vendor(&self) -> bool {
        self.base_url.trim().trim_end_matches('/') == self.api.default_base_url()
    }

    /// Claude caches nothing unless it is asked to. A gateway such as OpenRouter takes this field
    /// of the body, and puts the marker on the last block.
    pub(super) fn gateway_cache_control(&self) -> Value {
        self.name.contains("anthropic/").then(|| json!({ "type": "ephemeral" })).into()
    }

    pub(super) fn media(&self) -> Media {
        Media {
            images: self.images.unwrap_or_else(|| self.is_vendor()),
            pdfs: self.pdfs.unwrap_or_else(|| self.is_vendor()),
            max_image_bytes: match self.api {
                Format::Anthropic => ANTHROPIC_IMAGE_BYTES,
                Format::OpenAi | Format::OpenAiResponses => Media::ALL.max_image_bytes,
            },
        }
    }
}
