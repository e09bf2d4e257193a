//! Reading a call's arguments one level at a time, so that their order and digits stay as written.

use std::borrow::Cow;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// Arguments that are nested deeper than this are not looked at.
pub(super) const MAX_DEPTH: usize = 32;

/// The most subschemas that one look-up visits, as references may form a cycle.
pub(super) const MAX_SUBSCHEMAS: usize = 512;

/// An object's names, each with the JSON text of its value. Duplicates are kept.
pub(super) struct Members<'a>(pub(super) Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Members<'a> {
    pub(super) fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// Whether the object can be meant for `branch` of a union: it has the required names, and
    /// the branch's tag.
    pub(super) fn suit(&self, branch: &Value) -> bool {
        let has = |wanted: &Value| self.0.iter().any(|(name, _)| wanted == &**name);
        let tag_differs = |(name, json): &(Cow<str>, &str)| {
            let property = &branch["properties"][&**name];
            let tag = match property["enum"].as_array().map(Vec::as_slice) {
                Some([only]) => only,
                _ => &property["const"],
            };
            let differs = |given: String| *tag != given;
            tag.is_string() && serde_json::from_str(json).is_ok_and(differs)
        };
        list(&branch["required"]).iter().all(has) && !self.0.iter().any(tag_differs)
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Name(name), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}

/// The JSON text of each of an array's items.
pub(super) fn items(json: &str) -> Option<Vec<&str>> {
    let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}

/// The items of a schema's keyword, or none if it is not an array.
pub(super) fn list(keyword: &Value) -> &[Value] {
    keyword.as_array().map_or(&[], Vec::as_slice)
}

/// The part of `root` that a `$ref` names.
pub(super) fn referenced<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?)
}

/// The schema that `schema` itself gives for the item at `index` of an array.
pub(super) fn item_schema(schema: &Value, index: usize) -> Option<&Value> {
    match schema.get("items") {
        Some(Value::Array(tuple)) => tuple.get(index),
        rest => schema["prefixItems"].get(index).or(rest),
    }
}
