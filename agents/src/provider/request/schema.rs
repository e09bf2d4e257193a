//! A tool's JSON Schema in a form that every provider takes.
//!
//! One schema that a provider refuses fails every request of its agent. Anthropic and OpenAI want
//! a plain object at the top, in the 2020-12 draft. A rewritten schema allows all that the original
//! did, and its description gives the rules that it lost.

use oda_chat::ToolSpec;
use serde_json::{Map, Value, json};

use crate::json::schema::{list, referenced, visit};

type Object = Map<String, Value>;

const REFUSED_AT_TOP: [&str; 6] = ["allOf", "anyOf", "oneOf", "enum", "const", "not"];
/// The most parts that are merged into the top. It ends a cycle of references.
const MAX_PARTS: usize = 128;
const MAX_RULES_BYTES: usize = 4_000;

/// `tool`, with a schema that providers take.
pub(crate) fn portable(tool: &ToolSpec) -> ToolSpec {
    ToolSpec::new(tool.name.clone(), tool.description.clone(), rewrite(&tool.parameters))
}

fn rewrite(original: &Value) -> Value {
    let mut top = flatten(original, original, &mut { MAX_PARTS });
    let lost: Object = REFUSED_AT_TOP.iter().filter_map(|key| top.remove_entry(*key)).collect();
    top.remove("$schema");
    top.insert("type".into(), "object".into());
    object_at(&mut top, "properties");
    let rules = Value::from(lost.clone()).to_string();
    if !lost.is_empty() && rules.len() <= MAX_RULES_BYTES {
        let said = top.get("description").and_then(Value::as_str).unwrap_or_default();
        let text = format!("{said}\nThe arguments must also match this schema: {rules}");
        top.insert("description".into(), text.trim_start().into());
    }
    let mut top = Value::from(top);
    // What was taken from the top moves to the definitions, if a reference leads into it.
    if redirect_references(&mut top, &lost)
        && let Some(top) = top.as_object_mut()
    {
        let mut moved = Value::from(lost.clone());
        redirect_references(&mut moved, &lost);
        object_at(top, "$defs").insert("top".into(), moved);
    }
    visit(&mut top, &mut modernise);
    top
}

/// `schema` with the properties of its reference and of its branches as its own.
fn flatten(schema: &Value, root: &Value, parts_left: &mut usize) -> Object {
    let (Some(schema), 1..) = (schema.as_object(), *parts_left) else { return Object::new() };
    *parts_left -= 1;
    let mut flat = schema.clone();
    let reference = flat.remove("$ref");
    if let Some(target) = reference.and_then(|to| referenced(root, &to)) {
        let target = flatten(target, root, parts_left);
        merge(&mut flat, &[&target], "allOf");
        for (key, value) in target {
            flat.entry(key).or_insert(value);
        }
    }
    for keyword in ["allOf", "anyOf", "oneOf"] {
        let branches = schema.get(keyword).into_iter().flat_map(list);
        // Arguments are an object, so a branch such as `null` never applies.
        let branches = branches.filter(|b| b["type"].as_str().is_none_or(|kind| kind == "object"));
        let branches: Vec<_> = branches.map(|branch| flatten(branch, root, parts_left)).collect();
        merge(&mut flat, &Vec::from_iter(&branches), keyword);
    }
    flat
}

/// Adds the properties of `branches` to `schema`, and requires those that no match can lack.
fn merge(schema: &mut Object, branches: &[&Object], keyword: &str) {
    let needs_all = keyword == "allOf";
    let mut forms = std::collections::BTreeMap::<&String, Vec<&Value>>::new();
    for (name, form) in branches.iter().filter_map(|b| b.get("properties")?.as_object()).flatten() {
        let known = forms.entry(name).or_default();
        if !known.contains(&form) {
            known.push(form);
        }
    }
    for (name, forms) in forms {
        let form = match &forms[..] {
            [form] => (*form).clone(),
            _ if needs_all => json!({ "allOf": forms }),
            _ => json!({ "anyOf": forms }),
        };
        object_at(schema, "properties").entry(name).or_insert(form);
    }
    let mut names = required(schema).to_vec();
    for name in branches.iter().flat_map(|branch| required(branch)) {
        let is_needed = needs_all || branches.iter().all(|branch| required(branch).contains(name));
        if is_needed && !names.contains(name) {
            names.push(name.clone());
        }
    }
    if !names.is_empty() {
        schema.insert("required".into(), names.into());
    }
}

fn required(schema: &Object) -> &[Value] {
    schema.get("required").map_or(&[], list)
}

/// The object under `key`, which replaces anything else that is there.
fn object_at<'a>(schema: &'a mut Object, key: &str) -> &'a mut Object {
    let value = schema.entry(key).or_insert(Value::Null);
    if !value.is_object() {
        *value = Object::new().into();
    }
    value.as_object_mut().expect("it was made an object")
}

/// Points references into `moved` at `#/$defs/top`, and says whether there were any.
fn redirect_references(schema: &mut Value, moved: &Object) -> bool {
    let mut found = false;
    visit(schema, &mut |schema| {
        if let Some(Value::String(to)) = schema.get_mut("$ref")
            && let Some(path) = to.strip_prefix("#/")
            && path.split('/').next().is_some_and(|first| moved.contains_key(first))
        {
            (*to, found) = (format!("#/$defs/top/{path}"), true);
        }
    });
    found
}

/// Rewrites the keywords of older drafts, and gives an array the `items` that OpenAI insists on.
fn modernise(schema: &mut Object) {
    schema.retain(|key, value| match key.as_str() {
        "required" => value.is_array(),
        "properties" => value.is_object(),
        "description" | "title" | "type" | "items" | "enum" => !value.is_null(),
        _ => true,
    });
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(&Value::Bool(is_exclusive)) = schema.get(exclusive) {
            schema.remove(exclusive);
            if is_exclusive && let Some(bound) = schema.remove(bound) {
                schema.insert(exclusive.into(), bound);
            }
        }
    }
    if schema.get("items").is_some_and(Value::is_array)
        && let Some(tuple) = schema.remove("items")
    {
        schema.insert("prefixItems".into(), tuple);
    }
    if schema
        .get("type")
        .is_some_and(|kind| kind == "array" || list(kind).iter().any(|k| k == "array"))
    {
        schema.entry("items").or_insert_with(|| json!({}));
    }
}
