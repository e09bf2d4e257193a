//! Converting arguments to the types of a tool's schema, where their meaning is plain.

use std::borrow::Cow;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::members::{MAX_DEPTH, Members, items};
use crate::json::schema::Schema;
use crate::json::types::{ARRAY, DECIMAL, INTEGER, NULL, OBJECT, STRING, type_of_text};

/// `arguments` with each value in the type that `schema` asks for, if any had to change.
///
/// A value that the schema allows is never changed, and neither is one whose meaning would be a
/// guess. A `null` for an optional property that does not allow one is left out.
pub fn fit_arguments(arguments: &str, schema: &Value) -> Option<String> {
    fit_members(arguments, &Schema::new(schema, schema), 0)
}

fn fit_members(json: &str, schema: &Schema, depth: usize) -> Option<String> {
    let members = Members::parse(json)?;
    if members.0.iter().all(|(name, json)| json.starts_with('"') && schema.wants_string(name)) {
        return None;
    }
    let schema = schema.for_object(&members);
    let (mut kept, mut changed) = (Vec::new(), false);
    for (name, value) in &members.0 {
        let member = schema.member(name);
        let means_absent = *value == "null" && member.types() & NULL == 0 && schema.may_omit(name);
        // Leaving out one of two would hide that the name is given twice.
        if means_absent && members.0.iter().filter(|(other, _)| other == name).count() == 1 {
            changed = true;
            continue;
        }
        let fitted = fit_value(value, &member, depth);
        changed |= fitted.is_some();
        kept.push((&**name, fitted.map_or(Cow::Borrowed(*value), Cow::Owned)));
    }
    let written = kept.iter().map(|(name, value)| format!("{}:{value}", Value::from(*name)));
    changed.then(|| format!("{{{}}}", written.collect::<Vec<_>>().join(",")))
}

fn fit_items(json: &str, schema: &Schema, depth: usize) -> Option<String> {
    let schema = schema.for_array();
    let fitted = items(json)?.into_iter().enumerate().map(|(index, item)| {
        fit_value(item, &schema.item(index), depth).map_or(Cow::Borrowed(item), Cow::Owned)
    });
    let fitted: Vec<_> = fitted.collect();
    let changed = fitted.iter().any(|item| matches!(item, Cow::Owned(_)));
    changed.then(|| format!("[{}]", fitted.join(",")))
}

fn fit_value(json: &str, schema: &Schema, depth: usize) -> Option<String> {
    let (given, allowed) = (type_of_text(json), schema.types());
    match (given, allowed & given != 0) {
        _ if depth >= MAX_DEPTH => None,
        (OBJECT, true) => fit_members(json, schema, depth + 1),
        (ARRAY, true) => fit_items(json, schema, depth + 1),
        (DECIMAL, false) if allowed & INTEGER != 0 => as_integer(json),
        // A decimal never becomes a string: version 1.10 may have been rounded to 1.1 on its way.
        (INTEGER, false) if allowed & STRING != 0 => Some(format!("\"{json}\"")),
        (STRING, false) => {
            let mut text: String = serde_json::from_str(json).ok()?;
            if matches!(text.trim(), "True" | "False" | "TRUE" | "FALSE") {
                text.make_ascii_lowercase();
            }
            let inner = serde_json::from_str::<&RawValue>(&text).ok()?.get();
            match type_of_text(inner) {
                STRING => None,
                kind => fit_value(inner, schema, depth)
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
