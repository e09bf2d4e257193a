//! What a client sends. Fields that Oda has no use for are ignored, as the protocol asks.

use oda::{File, Text, ToolSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::wire::MessageId;
use crate::Problem;
use crate::request::{off_thread, upload};

/// AG-UI's run input.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunAgentInput {
    pub(super) thread_id: Text,
    pub(super) run_id: Text,
    #[schemars(with = "Vec<Head>")]
    pub(super) messages: Vec<Message>,
    pub(super) tools: Option<Vec<ClientTool>>,
    pub(super) context: Option<Vec<ContextEntry>>,
    pub(super) resume: Option<Vec<ResumeEntry>>,
    #[serde(default)]
    pub(super) state: Value,
}

impl RunAgentInput {
    pub(super) fn tool_specs(&self) -> Vec<ToolSpec> {
        self.tools.iter().flatten().map(ClientTool::spec).collect()
    }
}

/// A tool that the client carries out.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ClientTool {
    pub(super) name: Text,
    description: Text,
    parameters: Option<serde_json::Map<String, Value>>,
}

impl ClientTool {
    fn spec(&self) -> ToolSpec {
        let given = self.parameters.clone().filter(|schema| !schema.is_empty());
        let parameters = given.map_or(json!({ "type": "object", "properties": {} }), Value::Object);
        ToolSpec::new(self.name.clone(), self.description.clone(), parameters)
    }
}

/// Something that the client wants the model to know.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ContextEntry {
    pub(super) description: String,
    pub(super) value: String,
}

/// The answer to an interrupt.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ResumeEntry {
    pub(super) interrupt_id: String,
    pub(super) status: ResumeStatus,
    /// A `Decision`.
    #[serde(default)]
    pub(super) payload: Value,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum ResumeStatus {
    Resolved,
    Cancelled,
}

/// A message of the client's history. Most are old, so its content is read only on demand.
pub(super) struct Message {
    pub(super) head: Head,
    pub(super) json: Box<RawValue>,
}

/// An AG-UI message.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AgUiMessage")]
pub(super) struct Head {
    pub(super) id: String,
    #[schemars(with = "String")]
    pub(super) role: Role,
    pub(super) tool_call_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Role {
    User,
    Assistant,
    Tool,
    #[serde(alias = "developer")]
    System,
    #[serde(other)]
    Other,
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(from)?;
        if !json.get().starts_with('{') {
            return Err(de::Error::custom("a message must be an object"));
        }
        Ok(Self { head: serde_json::from_str(json.get()).map_err(de::Error::custom)?, json })
    }
}

/// What a message holds.
#[derive(Default)]
pub(super) struct Content {
    pub(super) text: String,
    pub(super) files: Vec<File>,
    /// Whether it had parts that are not inline. Nothing is ever fetched.
    pub(super) is_partial: bool,
    /// Why a tool failed.
    pub(super) error: Option<String>,
}

#[derive(Deserialize)]
struct Body {
    content: Option<Parts>,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "its content must be a string or a list of parts")]
enum Parts {
    Text(String),
    List(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    source: Option<Source>,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    r#type: String,
    value: String,
    mime_type: Option<String>,
}

impl Source {
    /// Its media type and base64, if it carries them.
    fn inline(&self) -> Option<(&str, &str)> {
        match &*self.r#type {
            "data" => Some((self.mime_type.as_deref()?, &self.value)),
            "url" => self.value.strip_prefix("data:")?.split_once(";base64,"),
            _ => None,
        }
    }
}

impl Message {
    /// Its id, parsed. None for a message that the client wrote.
    pub(super) fn oda_id(&self) -> Option<MessageId> {
        MessageId::parse(&self.head.id)
    }

    pub(super) fn is_from_client(&self, role: Role) -> bool {
        self.head.role == role && self.oda_id().is_none()
    }

    pub(super) async fn content(&self) -> Result<Content, Problem> {
        let read = off_thread(self.json.get().to_owned().into(), Content::read).await;
        read.map_err(|cause| Problem::invalid(format!("A message cannot be read: {cause}.")))
    }
}

impl Content {
    fn read(json: &[u8]) -> Result<Self, String> {
        let Body { content, error } = serde_json::from_slice(json).map_err(|e| e.to_string())?;
        let parts = match content {
            None => Vec::new(),
            Some(Parts::Text(text)) => return Ok(Self { text, error, ..Self::default() }),
            Some(Parts::List(parts)) => parts,
        };
        let (mut content, mut texts) = (Self { error, ..Self::default() }, Vec::new());
        for Part { text, source, metadata } in parts {
            if let Some(text) = text {
                texts.push(text);
            } else if let Some((media_type, data)) = source.as_ref().and_then(Source::inline) {
                let name = metadata["filename"].as_str().unwrap_or("attachment");
                content.files.push(upload::file(name, media_type, data)?);
            } else {
                content.is_partial = true;
            }
        }
        Ok(Self { text: texts.join("\n"), ..content })
    }
}
