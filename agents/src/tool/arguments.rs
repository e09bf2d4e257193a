//! Reading a call's arguments into a type, so that none is dropped in silence.

use std::fmt::Display;

use oda_chat::ToolKind;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fit::fit_arguments;
use super::{ToolError, ToolOutput};
use crate::json::members::{MAX_DEPTH, Members, items};
use crate::json::schema::{Parts, Schema, item_schema};

/// The most unknown arguments that are named to the model.
const MAX_NAMED: usize = 5;

/// Reads a call's arguments. The error tells the model which one to mend.
pub fn parse_arguments<A: DeserializeOwned>(arguments: &str) -> Result<A, ToolError> {
    // Tracking the path costs allocations, so only a failure pays for it.
    serde_json::from_str(arguments).or_else(|_| {
        let mut json = serde_json::Deserializer::from_str(arguments);
        serde_path_to_error::deserialize(&mut json).map_err(|error| {
            ToolError(format!(
                "The arguments do not fit this tool: {error}. Mend them and call again."
            ))
        })
    })
}

/// Reads the arguments of a tool whose `schema` was made from `A`, converting values where that is
/// plain. An unknown argument is an error, unless the tool only reads: then it gets the
/// sentences for [`report_ignored`].
pub(crate) fn read_arguments<A: DeserializeOwned>(
    arguments: &str,
    schema: &Value,
    kind: ToolKind,
) -> Result<(A, String), ToolError> {
    let fitted;
    let (value, arguments) = match serde_json::from_str(arguments) {
        Ok(value) => (value, arguments),
        Err(_) => {
            fitted = fit_arguments(arguments, schema);
            let arguments = fitted.as_deref().unwrap_or(arguments);
            (parse_arguments(arguments)?, arguments)
        }
    };
    let parses = |json: &str| serde_json::from_str::<A>(json).is_ok();
    let mut finder =
        UnknownFinder { arguments, root: schema, parses, aliases: Vec::new(), found: Vec::new() };
    finder.visit(arguments, schema, &[]);
    let unknown = finder.found.join(" ");
    if unknown.is_empty() || kind == ToolKind::Read {
        return Ok((value, unknown));
    }
    Err(ToolError(format!("{unknown} Nothing was done. Call again with only known arguments.")))
}

/// Ends a call's result with a remark on the `unknown` arguments that it ran without, if any.
pub(super) fn report_ignored(
    unknown: &str,
    result: Result<ToolOutput, ToolError>,
) -> Result<ToolOutput, ToolError> {
    let remarked = |text: &str| {
        let text = text.strip_suffix('\n').unwrap_or(text);
        format!("{text}\n[{unknown} What is unknown was ignored.]")
    };
    match result {
        _ if unknown.is_empty() => result,
        Ok(output) if output.deferred => Ok(output),
        Ok(output) => Ok(ToolOutput { text: remarked(&output.text).into(), ..output }),
        Err(error) => Err(ToolError(remarked(&error.0))),
    }
}

/// Finds the arguments that the schema does not name and the type does not read.
struct UnknownFinder<'a, P> {
    arguments: &'a str,
    root: &'a Value,
    parses: P,
    /// The names that the type was found to read, each with the schema of its object.
    aliases: Vec<(&'a Value, String)>,
    /// A sentence on each.
    found: Vec<String>,
}

impl<'a, P: Fn(&str) -> bool> UnknownFinder<'a, P> {
    /// `json` is a slice of the arguments, and `path` names the way to it.
    fn visit(&mut self, json: &'a str, schema: &'a Value, path: &[&dyn Display]) {
        match json.trim_start().as_bytes().first() {
            _ if path.len() > MAX_DEPTH => {}
            Some(b'{') => self.visit_object(json, schema, path),
            Some(b'[') => {
                let array = Schema::new(self.root, schema).for_array();
                for (index, item) in items(json).into_iter().flatten().enumerate() {
                    let mut parts = array.alternatives.iter().flatten();
                    if let Some(schema) = parts.find_map(|part| item_schema(part, index)) {
                        self.visit(item, schema, &[path, &[&index]].concat());
                    }
                }
            }
            _ => {}
        }
    }

    fn visit_object(&mut self, json: &'a str, schema: &'a Value, path: &[&dyn Display]) {
        let Some(members) = Members::parse(json) else { return };
        // Of a union's branches, the one that knows most of the names is taken to be meant.
        let unknown_to = |parts: &Parts| match other_properties(parts) {
            Some(_) => 0,
            None => members.0.iter().filter(|(name, _)| property(parts, name).is_none()).count(),
        };
        let alternatives = Schema::new(self.root, schema).for_object(&members).alternatives;
        let parts = alternatives.into_iter().min_by_key(unknown_to).unwrap_or_default();
        for (name, value) in &members.0 {
            let described = property(&parts, name).or_else(|| other_properties(&parts));
            if let Some(described) = described {
                self.visit(value, described, &[path, &[name]].concat());
            } else if self.found.len() < MAX_NAMED
                && parts.iter().any(|part| part.get("properties").is_some())
                && !self.is_alias(schema, name, value)
            {
                self.found.push(describe(name, path, &parts));
            }
        }
    }

    /// A schema does not list a field's aliases. But serde refuses a field that it is given twice,
    /// also in a flattened struct, and does not mind an unknown name twice.
    fn is_alias(&mut self, schema: &'a Value, name: &str, value: &str) -> bool {
        if self.aliases.iter().any(|known| std::ptr::eq(known.0, schema) && known.1 == name) {
            return true;
        }
        debug_assert!(self.arguments.as_bytes().as_ptr_range().contains(&value.as_ptr()));
        let end = value.as_ptr().addr() - self.arguments.as_ptr().addr() + value.len();
        let (before, after) = self.arguments.split_at(end);
        let is_read = !(self.parses)(&format!("{before},{}:{value}{after}", Value::from(name)));
        if is_read {
            self.aliases.push((schema, name.to_owned()));
        }
        is_read
    }
}

fn property<'a>(parts: &[&'a Value], name: &str) -> Option<&'a Value> {
    parts.iter().find_map(|part| part["properties"].get(name))
}

/// The schema of the values, if the object is a map or has one flattened into it.
fn other_properties<'a>(parts: &[&'a Value]) -> Option<&'a Value> {
    parts.iter().find_map(|part| {
        let by_pattern = part["patternProperties"].as_object().and_then(|all| all.values().next());
        let others = part.get("additionalProperties").or(part.get("unevaluatedProperties"));
        by_pattern.or(others).filter(|values| **values != false)
    })
}

fn describe(name: &str, path: &[&dyn Display], parts: &[&Value]) -> String {
    let known = parts.iter().filter_map(|part| part["properties"].as_object()).flatten();
    let known: Vec<_> = known.map(|(name, _)| name.as_str()).collect();
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    let path: Vec<_> = path.iter().map(ToString::to_string).collect();
    let place = if path.is_empty() { String::new() } else { format!(" in `{}`", path.join(".")) };
    format!("Unknown argument `{name:.80}`{place} (known: {known}).")
}
