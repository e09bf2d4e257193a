//! Converting arguments to the types of a tool's schema, where their meaning is plain.

use std::borrow::Cow;

use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{MAX_DEPTH, MAX_SUBSCHEMAS, Members, item_schema, items, list, referenced};

/// `arguments` with each value in the type that `schema` asks for, if any had to change.
///
/// A value that the schema allows is never changed, and neither is one whose meaning would be a
/// guess. A `null` for an optional property that does not allow one is left out.
pub fn fit_arguments(arguments: &str, schema: &Value) -> Option<String> {
    fit_members(arguments, schema, None)
}

/// A set of JSON types.
type Types = u8;

const NULL: Types = 1;
const BOOLEAN: Types = 1 << 1;
const INTEGER: Types = 1 << 2;
/// A number that is written with a point or an exponent.
const DECIMAL: Types = 1 << 3;
const STRING: Types = 1 << 4;
const ARRAY: Types = 1 << 5;
const OBJECT: Types = 1 << 6;
/// The value may be left out.
const ABSENT: Types = 1 << 7;
const ANY: Types = Types::MAX;

/// The way from the top of the arguments to one value.
struct Path<'a> {
    parent: Option<&'a Path<'a>>,
    /// How many steps come before this one.
    depth: usize,
    step: Step<'a>,
}

enum Step<'a> {
    Member(&'a str, &'a Members<'a>),
    Item(usize),
}

impl<'a> Path<'a> {
    fn new(parent: Option<&'a Path<'a>>, step: Step<'a>) -> Self {
        Self { parent, depth: parent.map_or(0, |parent| parent.depth + 1), step }
    }

    fn step_at(&self, depth: usize) -> Option<&Step<'a>> {
        if depth == self.depth { Some(&self.step) } else { self.parent?.step_at(depth) }
    }

    fn allowed(&self, root: &Value) -> Types {
        Lookup { root, path: self, budget: MAX_SUBSCHEMAS }.allowed(root, 0)
    }
}

fn fit_members(json: &str, root: &Value, parent: Option<&Path>) -> Option<String> {
    let members = Members::parse(json)?;
    // By index: the new value, or `None` to leave the member out.
    let mut changes = Vec::new();
    for (index, (name, value)) in members.0.iter().enumerate() {
        let path = Path::new(parent, Step::Member(name, &members));
        let allowed = path.allowed(root);
        if *value == "null" && allowed & (NULL | ABSENT) == ABSENT {
            // Leaving out one of two would hide that the name is given twice.
            if members.0.iter().filter(|(other, _)| other == name).count() == 1 {
                changes.push((index, None));
            }
        } else if let Some(fitted) = fit_value(value, allowed, root, &path) {
            changes.push((index, Some(fitted)));
        }
    }
    if changes.is_empty() {
        return None;
    }
    let mut changes = changes.into_iter().peekable();
    let written = members.0.iter().enumerate().filter_map(|(index, (name, value))| {
        let value = match changes.next_if(|(changed, _)| *changed == index) {
            Some((_, fitted)) => Cow::Owned(fitted?),
            None => Cow::Borrowed(*value),
        };
        Some(format!("{}:{value}", Value::from(&**name)))
    });
    Some(format!("{{{}}}", written.collect::<Vec<_>>().join(",")))
}

fn fit_items(json: &str, root: &Value, parent: &Path) -> Option<String> {
    let fitted = items(json)?.into_iter().enumerate().map(|(index, item)| {
        let path = Path::new(Some(parent), Step::Item(index));
        fit_value(item, path.allowed(root), root, &path).map_or(Cow::Borrowed(item), Cow::Owned)
    });
    let fitted: Vec<_> = fitted.collect();
    let changed = fitted.iter().any(|item| matches!(item, Cow::Owned(_)));
    changed.then(|| format!("[{}]", fitted.join(",")))
}

fn fit_value(json: &str, allowed: Types, root: &Value, path: &Path) -> Option<String> {
    let given = type_of_text(json);
    match (given, allowed & given != 0) {
        _ if path.depth >= MAX_DEPTH => None,
        (OBJECT, true) => fit_members(json, root, Some(path)),
        (ARRAY, true) => fit_items(json, root, path),
        (DECIMAL, false) if allowed & INTEGER != 0 => as_integer(json),
        // Not so a decimal: on its way here, version 1.10 may have become 1.1.
        (INTEGER, false) if allowed & STRING != 0 => Some(format!("\"{json}\"")),
        (STRING, false) => {
            let mut text: String = serde_json::from_str(json).ok()?;
            if matches!(text.trim(), "True" | "False" | "TRUE" | "FALSE") {
                text.make_ascii_lowercase();
            }
            let inner = serde_json::from_str::<&RawValue>(&text).ok()?.get();
            match type_of_text(inner) {
                STRING => None,
                kind => fit_value(inner, allowed, root, path)
                    .or_else(|| (allowed & kind != 0).then(|| inner.to_owned())),
            }
        }
        _ => None,
    }
}

/// A decimal's value as an integer, if it is exactly one. It works on digits, so none is rounded.
fn as_integer(decimal: &str) -> Option<String> {
    let (mantissa, exponent) = decimal.split_once(['e', 'E']).unwrap_or((decimal, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole.trim_start_matches('-'), fraction].concat();
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Some("0".to_owned());
    }
    let point =
        (digits.len() - fraction.len()).checked_add_signed(exponent.parse::<i8>().ok()?.into())?;
    let zeros = "0".repeat(point.checked_sub(significant.len())?);
    let sign = if whole.starts_with('-') { "-" } else { "" };
    Some([sign, significant.trim_start_matches('0'), &zeros].concat())
}

fn type_of_text(json: &str) -> Types {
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

fn type_of_value(value: &Value) -> Types {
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

fn types_named(name: &Value) -> Types {
    match name.as_str() {
        Some("null") => NULL,
        Some("boolean") => BOOLEAN,
        Some("integer") => INTEGER,
        Some("number") => INTEGER | DECIMAL,
        Some("string") => STRING,
        Some("array") => ARRAY,
        Some("object") => OBJECT,
        None if name.is_array() => list(name).iter().fold(0, |all, name| all | types_named(name)),
        _ => ANY,
    }
}

/// Finds the types that a schema allows at the end of a path.
struct Lookup<'a> {
    root: &'a Value,
    path: &'a Path<'a>,
    budget: usize,
}

impl Lookup<'_> {
    /// `schema` describes the value that the first `depth` steps of the path lead to.
    fn allowed(&mut self, schema: &Value, depth: usize) -> Types {
        let Some(keywords) = schema.as_object().filter(|_| self.budget > 0) else { return ANY };
        self.budget -= 1;
        let step = self.path.step_at(depth);
        let (mut own, mut combined, mut nullable) = (ANY, ANY, 0);
        for (keyword, value) in keywords {
            match keyword.as_str() {
                "type" => own &= types_named(value),
                "const" => own &= type_of_value(value),
                "enum" => own &= list(value).iter().fold(0, |all, one| all | type_of_value(one)),
                "nullable" if value == true => nullable = NULL,
                "$ref" => {
                    let target = referenced(self.root, value);
                    combined &= target.map_or(ANY, |target| self.allowed(target, depth));
                }
                "allOf" => {
                    list(value).iter().for_each(|part| combined &= self.allowed(part, depth))
                }
                "anyOf" | "oneOf" => combined &= self.allowed_by_any(list(value), depth),
                _ => {}
            }
        }
        match step {
            None => own & combined | nullable | ABSENT,
            Some(Step::Item(index)) if own & ARRAY != 0 => {
                let item = item_schema(schema, *index);
                combined & item.map_or(ANY, |item| self.allowed(item, depth + 1))
            }
            Some(Step::Member(name, _)) if own & OBJECT != 0 => {
                combined & self.allowed_in_member(schema, name, depth)
            }
            Some(_) => 0,
        }
    }

    fn allowed_by_any(&mut self, branches: &[Value], depth: usize) -> Types {
        branches.iter().fold(0, |all, branch| {
            let target = referenced(self.root, &branch["$ref"]).unwrap_or(branch);
            match self.path.step_at(depth) {
                Some(Step::Member(_, members)) if !members.suit(target) => all,
                _ => all | self.allowed(branch, depth),
            }
        })
    }

    fn allowed_in_member(&mut self, schema: &Value, name: &str, depth: usize) -> Types {
        let (allowed, in_map) = match schema["properties"].get(name) {
            Some(property) => (self.allowed(property, depth + 1), false),
            None if schema.get("patternProperties").is_some() => (ANY, false),
            None => {
                let values = &schema["additionalProperties"];
                (self.allowed(values, depth + 1), values.is_object())
            }
        };
        // In a map, `null` may mean "remove this key", which leaving it out does not.
        let needed = || in_map || list(&schema["required"]).iter().any(|required| required == name);
        if depth == self.path.depth && needed() { allowed & !ABSENT } else { allowed }
    }
}
