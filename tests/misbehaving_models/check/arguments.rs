//! What a call asks for, judged by the schema that its request offered.

use serde_json::{Map, Value};

use crate::wire::{Call, Request};

/// The call's arguments in their schema's types, or why it does not ask for any one thing.
pub(super) fn exact(request: &Request, call: &Call) -> Result<Value, String> {
    let schema = request.tools.get(&call.name).ok_or("no such tool was offered")?;
    let given: Map<_, _> =
        serde_json::from_str(&call.arguments).or(Err("its arguments are not a JSON object"))?;
    let mut required = schema["required"].as_array().into_iter().flatten().flat_map(Value::as_str);
    if let Some(field) = required.find(|field| !given.contains_key(*field)) {
        return Err(format!("{field} is missing"));
    }
    let fields = given.into_iter().map(|(field, value)| {
        let property = schema["properties"].get(&field).ok_or(format!("{field} is unknown"))?;
        let value = convert(&property["type"], value).ok_or(format!("{field} has another type"))?;
        Ok((field, value))
    });
    fields.collect::<Result<Map<_, _>, _>>().map(Value::Object)
}

/// Applies the conversions that docs/tools.md lists.
fn convert(types: &Value, value: Value) -> Option<Value> {
    let allows = |name| {
        types == name || types.as_array().is_some_and(|all| all.contains(&Value::from(name)))
    };
    match value {
        Value::String(_) if allows("string") => Some(value),
        Value::Bool(_) if allows("boolean") => Some(value),
        Value::String(text) if allows("boolean") => {
            text.to_lowercase().parse().ok().map(Value::Bool)
        }
        Value::String(text) if allows("integer") => text.parse::<i64>().ok().map(Value::from),
        Value::Number(number) if allows("integer") => {
            number.as_f64().filter(|n| n.fract() == 0.0).map(|n| Value::from(n as i64))
        }
        _ => None,
    }
}
