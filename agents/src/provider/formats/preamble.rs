//! The preamble of a request: its body up to the chat's first message. It is cached, and leaves out the
//! optional fields that the server has refused.

use bytes::Bytes;
use memchr::memmem;
use oda_chat::{Digest, Entry, History};
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::{anthropic, chat, responses};
use crate::model::{ModelError, ModelErrorKind, Setup};
use crate::provider::failure::mentions;
use crate::provider::settings::Settings;
use crate::provider::{Format, ReasoningField};

const MAX_CACHED: usize = 256;

/// Each field that some servers refuse, the words of their error, and the name to use instead.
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

/// One preamble for each system prompt and tool list.
#[derive(Default)]
pub(crate) struct Preambles(RwLock<Cache>);

#[derive(Default)]
struct Cache {
    written: FxHashMap<Digest, Bytes>,
    refused: Refused,
}

pub(crate) struct Preamble {
    pub(crate) json: Bytes,
    /// What was known to be refused when it was written.
    refused: Refused,
}

impl Preambles {
    pub(crate) fn get(&self, settings: &Settings, setup: &Setup) -> Preamble {
        let cache = self.0.read();
        if let Some(json) = cache.written.get(&setup.digest()) {
            return Preamble { json: json.clone(), refused: cache.refused };
        }
        drop(cache);
        let mut cache = self.0.write();
        if cache.written.len() >= MAX_CACHED {
            cache.written.clear();
        }
        let json = Bytes::from(write_preamble(settings, setup, cache.refused));
        cache.written.insert(setup.digest(), json.clone());
        Preamble { json, refused: cache.refused }
    }

    /// Notes the field that `error` complains of, if it was sent and Oda can do without it.
    pub(crate) fn learn(
        &self,
        error: &ModelError,
        preamble: &Preamble,
        settings: &Settings,
        history: &History,
    ) -> bool {
        if error.kind != ModelErrorKind::Fatal {
            return false;
        }
        let message = error.message.to_lowercase();
        let mut fields = REFUSED_FIELDS.iter().zip(preamble.refused.fields);
        let found = fields.position(|((field, words, _), known)| {
            !known
                && message.contains(words)
                && memmem::find(&preamble.json, format!(r#""{field}":"#).as_bytes()).is_some()
        });
        let mut cache = self.0.write();
        if let Some(found) = found {
            cache.refused.fields[found] = true;
            cache.written.clear();
            return true;
        }
        let sent_reasoning = settings.api == Format::OpenAi
            && preamble.reasoning_field(settings) == ReasoningField::Auto
            && history
                .entries()
                .iter()
                .any(|e| matches!(e, Entry::Reply(reply) if !reply.reasoning.is_empty()));
        let mut words = message.split(|c: char| !c.is_alphanumeric() && c != '_');
        let refuses_reasoning = sent_reasoning
            && mentions(&message, UNKNOWN)
            && words.any(|word| matches!(word, "reasoning" | "reasoning_content"));
        cache.refused.reasoning |= refuses_reasoning;
        refuses_reasoning
    }
}

impl Preamble {
    /// How reasoning goes back in the messages that follow.
    pub(crate) fn reasoning_field(&self, settings: &Settings) -> ReasoningField {
        if self.refused.reasoning { ReasoningField::None } else { settings.reasoning_field }
    }
}

/// The messages come last, so that a request's bytes extend those of the one before.
fn write_preamble(settings: &Settings, setup: &Setup, refused: Refused) -> String {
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
    let mut preamble = body.to_string();
    preamble.pop();
    let system = (settings.api == Format::OpenAi).then(|| chat::system_message(setup)).flatten();
    preamble + &format!(r#","{list}":[{}"#, system.unwrap_or_default())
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
