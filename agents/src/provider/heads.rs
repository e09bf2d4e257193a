//! The start of a request's body, up to its first message, less what the server has refused.

use std::sync::Arc;

use oda_chat::Digest;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::{Format, Settings, anthropic, chat, responses};
use crate::model::{ModelError, ModelErrorKind, Setup};

const MAX_CACHED_HEADS: usize = 256;

/// A field that some servers refuse, the words by which they say so, and its name for them.
const REFUSED_FIELDS: [(&str, &str, Option<&str>); 3] = [
    ("stream_options", "stream_options", None),
    ("max_tokens", "use 'max_completion_tokens'", Some("max_completion_tokens")),
    ("include", "encrypted content is not supported", None),
];

/// Which of [`REFUSED_FIELDS`] this server has refused.
type Refused = [bool; REFUSED_FIELDS.len()];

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

    /// Notes the field of `head` that `error` complains of, if it is one that Oda can do without.
    pub(super) fn learn(&self, error: &ModelError, head: &Head) -> bool {
        let message = error.message.to_lowercase();
        let mut fields = REFUSED_FIELDS.iter().zip(head.refused);
        let found = fields.position(|((field, words, _), known)| {
            !known && message.contains(words) && head.json.contains(field)
        });
        let Some(found) = found.filter(|_| error.kind == ModelErrorKind::Fatal) else {
            return false;
        };
        let mut known = self.0.write();
        known.refused[found] = true;
        known.written.clear();
        true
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
        let refusal = REFUSED_FIELDS.iter().zip(refused).find(|(r, known)| *known && r.0 == name);
        if let Some(name) = refusal.map_or(Some(name), |((_, _, new_name), _)| *new_name) {
            body[name] = value;
        }
    }
    for (name, value) in &settings.body {
        merge(&mut body, name, value.clone());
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
