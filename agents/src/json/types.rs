//! Sets of JSON types.

use serde_json::Value;

/// A set of JSON types.
pub(crate) type Types = u8;

pub(crate) const NULL: Types = 1;
pub(crate) const BOOLEAN: Types = 1 << 1;
pub(crate) const INTEGER: Types = 1 << 2;
/// A number that is written with a point or an exponent.
pub(crate) const DECIMAL: Types = 1 << 3;
pub(crate) const STRING: Types = 1 << 4;
pub(crate) const ARRAY: Types = 1 << 5;
pub(crate) const OBJECT: Types = 1 << 6;
pub(crate) const ANY: Types = Types::MAX;

/// The type of the value that `json` spells.
pub(crate) fn type_of_text(json: &str) -> Types {
    match json.as_bytes().first() {
        Some(b'"') => STRING,
        Some(b'{') => OBJECT,
        Some(b'[') => ARRAY,
        Some(b't' | b'f') => BOOLEAN,
        Some(b'n') => NULL,
        _ if json.contains(['.', 'e', 'E']) => DECIMAL,
        _ => INTEGER,
    }
}

pub(crate) fn type_of_value(value: &Value) -> Types {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(number) if number.is_f64() => INTEGER | DECIMAL,
        Value::Number(_) => INTEGER,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}

/// The types that a schema's `type` keyword names.
pub(crate) fn types_named(name: &Value) -> Types {
    match name.as_str() {
        Some("null") => NULL,
        Some("boolean") => BOOLEAN,
        Some("integer") => INTEGER,
        Some("number") => INTEGER | DECIMAL,
        Some("string") => STRING,
        Some("array") => ARRAY,
        Some("object") => OBJECT,
        Some(_) => ANY,
        None => name
            .as_array()
            .map_or(ANY, |names| names.iter().fold(0, |all, name| all | types_named(name))),
    }
}
