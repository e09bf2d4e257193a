//! Reading JSON leniently, with few copies.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, Visitor};
use serde_json::value::RawValue;

/// A field that may be missing or of any type. It is decoded only when asked.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Loose<'a>(#[serde(borrow)] pub(super) Option<&'a RawValue>);

impl<'a> Loose<'a> {
    /// Its JSON, unless it is missing or null.
    pub(super) fn raw(self) -> Option<&'a RawValue> {
        self.0
    }

    /// Its JSON, unless it is one of the ways in which servers say that there is nothing.
    pub(super) fn present(self) -> Option<&'a str> {
        self.0.map(RawValue::get).filter(|json| !matches!(*json, "\"\"" | "{}" | "[]" | "false"))
    }

    /// What stands between its quotes, still escaped, if it is a string.
    pub(super) fn escaped(self) -> Option<&'a str> {
        self.0?.get().strip_prefix('"')?.strip_suffix('"')
    }

    /// Its text, if it is a string that is not empty.
    pub(super) fn string(self) -> Option<Cow<'a, str>> {
        self.0.filter(|_| self.escaped().is_some_and(|s| !s.is_empty())).map(|s| unescape(s.get()))
    }

    /// A name that needs no unescaping, such as an event's type; empty if there is none.
    pub(super) fn tag(self) -> &'a str {
        self.escaped().unwrap_or_default()
    }

    /// A count, even one written as a string or with a fraction.
    pub(super) fn number(self) -> Option<u64> {
        let digits = self.0?.get().trim_matches('"');
        digits.parse().ok().or_else(|| digits.parse().ok().map(|number: f64| number as u64))
    }

    /// Its fields; none if it is not an object.
    pub(super) fn object<T: Deserialize<'a> + Default>(self) -> serde_json::Result<T> {
        self.parse_if('{')
    }

    /// Its items; none if it is not an array.
    pub(super) fn items(self) -> serde_json::Result<Vec<Loose<'a>>> {
        self.parse_if('[')
    }

    fn parse_if<T: Deserialize<'a> + Default>(self, opening: char) -> serde_json::Result<T> {
        let json = self.0.map(RawValue::get).filter(|json| json.starts_with(opening));
        json.map_or_else(|| Ok(T::default()), serde_json::from_str)
    }
}

/// Decodes a well-formed JSON string. Half of a surrogate pair becomes replacement characters.
fn unescape(quoted: &str) -> Cow<'_, str> {
    struct Lossy;

    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }

    if memchr::memchr(b'\\', quoted.as_bytes()).is_none() {
        return quoted[1..quoted.len() - 1].into();
    }
    serde_json::Deserializer::from_str(quoted).deserialize_bytes(Lossy).unwrap_or_default().into()
}

/// Decodes deltas, rejoining a character whose two escapes a server has split between them.
#[derive(Default)]
pub(super) struct Deltas {
    held: String,
}

impl Deltas {
    pub(super) fn decode<'a>(&mut self, delta: Loose<'a>) -> Cow<'a, str> {
        let escaped = delta.tag();
        if escaped.is_empty() || (self.held.is_empty() && first_half(escaped).is_none()) {
            return delta.string().unwrap_or_default();
        }
        let mut joined = std::mem::take(&mut self.held) + escaped;
        if let Some(at) = first_half(&joined) {
            self.held = joined.split_off(at);
        }
        unescape(&format!("\"{joined}\"")).into_owned().into()
    }
}

/// Where the escape starts, if `escaped` ends with the first half of a surrogate pair.
fn first_half(escaped: &str) -> Option<usize> {
    let at = escaped.len().checked_sub(r"\ud83d".len())?;
    let unit = u16::from_str_radix(escaped.get(at..)?.strip_prefix("\\u")?, 16).ok()?;
    let backslashes = escaped[..at].bytes().rev().take_while(|&byte| byte == b'\\').count();
    ((0xd800..0xdc00).contains(&unit) && backslashes % 2 == 0).then_some(at)
}

/// Whether `json` is a JSON object that a server would take.
pub(super) fn is_object(json: &str) -> bool {
    // Skipping over a string does not notice half of a surrogate pair, which servers refuse.
    json.trim_start().starts_with('{')
        && match json.contains("\\u") {
            true => serde_json::from_str::<serde_json::Value>(json).is_ok(),
            false => serde_json::from_str::<IgnoredAny>(json).is_ok(),
        }
}

/// Declares structs that borrow from JSON. Any field may be missing, and one with no type is [`Loose`].
macro_rules! loose_structs {
    (@type) => { Loose<'a> };
    (@type $type:ty) => { $type };
    ($($(#[$doc:meta])* struct $name:ident {
        $($(#[$field_doc:meta])* $field:ident $(: $type:ty)?),* $(,)?
    })*) => {$(
        $(#[$doc])*
        #[derive(Default, serde::Deserialize)]
        #[serde(default, bound(deserialize = "'de: 'a"))]
        struct $name<'a> {
            $($(#[$field_doc])* $field: loose_structs!(@type $($type)?)),*
        }
    )*};
}
pub(super) use loose_structs;
