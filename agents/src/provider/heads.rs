//! The start of a request's body, up to its first message, less what the server has refused.

use std::sync::Arc;

use oda_chat::{Digest, Entry};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::failure::mentions;
use super::{Format, ReasoningField, Settings, anthropic, chat, responses};
use crate::model::{ModelError, ModelErrorKind, Setup};

const MAX_CACHED_HEADS: usize = 256;

/// A field of the body that some servers refuse, the words by which they say so, and its name
/// for them.
const REFUSED_FIELDS: [(&str, &str, Option<&str>); 5] = [
    ("stream_options", "stream_options", None),
    ("max_tokens", "use 'max_completion_tokens'", Some("max_completion_tokens")),
    ("include", "encrypted content is not supported", None),
    ("cache_control", "cache_control", None),
    (DISPLAY, DISPLAY, None),
];
/// The field of Anthropic's `thinking` that asks for its text.
const DISPLAY: &str = "display";
/// How servers say that they do not know a field.
const UNKNOWN: &[&str] =
    &["unsupported", "not supported", "not permitted", "not allowed", "unknown", "unrecognized"];

/// What this server has refused.
#[derive(Clone, Copy, Default)]
struct Refused {
    fields: [bool; REFUSED_FIELDS.len()],
    /// A model's reasoning, sent back in its messages.
    reasoning: bool,
}

impl Refused {
    /// The name under which to send `field`, if it is still sent.
    fn name_for(&self, field: &'static str) -> Option<&'static str> {
        let mut fields = REFUSED_FIELDS.iter().zip(self.fields);
        let refusal = fields.find(|((name, ..), known)| *known && *name == field);
        refusal.map_or(Some(field), |((.., new_name), _)| *new_name)
    }
}

/// One head for each system prompt and tool list.
#[derive(Default)]
pub(super) struct Heads(RwLock<Known>);

#[derive(Default)]
struct Known {
    written: FxHashMap<Digest, Arc<str>>,
    refused: Refused,
}

pub(super) struct Head {
    pub(super) json: Arc<str>,
    /// What was known to be refused when it was written.
    refused: Refused,
}

impl Heads {
    pub(super) fn get(&self, settings: &Settings, setup: &Setup) -> Head {
        let known = self.0.read();
        if let Some(json) = known.written.get(&setup.digest()) {
            return Head { json: json.clone(), refused: known.refused };
        }
        drop(known);
        let mut known = self.0.write();
        if known.written.len() >= MAX_CACHED_HEADS {
            known.written.clear();
        }
        let json: Arc<str> = write_head(settings, setup, known.refused).into();
        known.written.insert(setup.digest(), json.clone());
        Head { json, refused: known.refused }
    }

    /// Notes the field that `error` complains of, if it was sent and Oda can do without it.
    pub(super) fn learn(
        &self,
        error: &ModelError,
        head: &Head,
        settings: &Settings,
        history: &[Entry],
    ) -> bool {
        if error.kind != ModelErrorKind::Fatal {
            return false;
        }
        let message = error.message.to_lowercase();
        let mut fields = REFUSED_FIELDS.iter().zip(head.refused.fields);
        let found = fields.position(|((field, words, _), known)| {
            !known && message.contains(words) && head.json.contains(&format!(r#""{field}":"#))
        });
        let mut known = self.0.write();
        if let Some(found) = found {
            known.refused.fields[found] = true;
            known.written.clear();
            return true;
        }
        let sent_reasoning = settings.api == Format::OpenAi
            && head.reasoning_field(settings) == ReasoningField::Auto
            && history
                .iter()
                .any(|e| matches!(e, Entry::Reply(reply) if !reply.reasoning.is_empty()));
        let mut words = message.split(|c: char| !c.is_alphanumeric() && c != '_');
        let refuses_reasoning = sent_reasoning
            && mentions(&message, UNKNOWN)
            && words.any(|word| matches!(word, "reasoning" | "reasoning_content"));
        known.refused.reasoning |= refuses_reasoning;
        refuses_reasoning
    }
}

impl Head {
    /// How reasoning goes back in the messages that follow.
    pub(super) fn reasoning_field(&self, settings: &Settings) -> ReasoningField {
        if self.refused.reasoning { ReasoningField::None } else { settings.reasoning_field }
    }
}

/// The messages come last, so that a request's bytes extend those of the one before.
fn write_head(settings: &Settings, setup: &Setup, refused: Refused) -> String {
    let (fields, list) = match settings.api {
        Format::OpenAi => (chat::fields(settings, setup), "messages"),
        Format::OpenAiResponses => (responses::fields(settings, setup), "input"),
        Format::Anthropic => (anthropic::fields(settings, setup), "messages"),
    };
    let mut body = serde_json::json!({ "model": settings.name, "stream": true });
    merge(&mut body, "temperature", settings.temperature.into());
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        if let Some(name) = refused.name_for(name) {
            body[name] = value;
        }
    }
    for (name, value) in &settings.body {
        merge(&mut body, name, value.clone());
    }
    // Newer models otherwise think unseen, and send only pings meanwhile.
    let is_chosen = settings.body.iter().any(|(n, v)| n == "thinking" && v.get(DISPLAY).is_some());
    if settings.api == Format::Anthropic
        && body["thinking"]["type"] == "adaptive"
        && let Some(display) = refused.name_for(DISPLAY).filter(|_| !is_chosen)
    {
        body["thinking"][display] = "summarized".into();
    }
    let mut head = body.to_string();
    head.pop();
    head + &format!(r#","{list}":["#)
}

/// Sets a field of `object` as a JSON merge patch would.
fn merge(object: &mut Value, name: &str, value: Value) {
    let Some(object) = object.as_object_mut() else { return };
    match (object.get_mut(name), value) {
        (_, Value::Null) => drop(object.remove(name)),
        (Some(inner @ Value::Object(_)), Value::Object(fields)) => {
            fields.into_iter().for_each(|(name, value)| merge(inner, &name, value));
        }
        (_, value) => drop(object.insert(name.to_owned(), value)),
    }
}
