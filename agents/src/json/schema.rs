//! Reading a JSON Schema: what it says of one value, and the subschemas that it holds.

use serde_json::Value;

use super::members::Members;
use super::types::{ANY, ARRAY, NULL, OBJECT, Types, type_of_value, types_named};

/// The most subschemas that are expanded for one value, as references may form a cycle.
const MAX_SUBSCHEMAS: usize = 512;

/// Subschemas that all apply to one value.
pub(crate) type Parts<'a> = Vec<&'a Value>;

/// What a schema says of one value, which must match at least one of the alternatives.
pub(crate) struct Schema<'a> {
    root: &'a Value,
    pub(crate) alternatives: Vec<Parts<'a>>,
}

impl<'a> Schema<'a> {
    /// The subschema `schema` of `root`.
    pub(crate) fn new(root: &'a Value, schema: &'a Value) -> Self {
        Self { root, alternatives: vec![vec![schema]] }
    }

    /// The types that the value may have.
    pub(crate) fn types(&self) -> Types {
        let allowed = |parts: &Parts| {
            let nullable = if parts.iter().any(|part| part["nullable"] == true) { NULL } else { 0 };
            parts.iter().fold(ANY, |all, part| all & own_types(part)) | nullable
        };
        self.expand(&|_| true).iter().fold(0, |any, parts| any | allowed(parts))
    }

    /// Whether it says outright that a member is a string, which saves expanding it.
    pub(crate) fn wants_string(&self, name: &str) -> bool {
        let says_so = |part: &&Value| part["properties"][name]["type"] == "string";
        self.alternatives.iter().all(|parts| parts.iter().any(says_so))
    }

    /// The expanded alternatives that can be meant for an object with `members`.
    pub(crate) fn for_object(&self, members: &Members) -> Self {
        self.narrow(OBJECT, |part| suits(members, part))
    }

    /// The expanded alternatives that allow an array.
    pub(crate) fn for_array(&self) -> Self {
        self.narrow(ARRAY, |_| true)
    }

    /// The schema of a member, from the result of [`Schema::for_object`].
    pub(crate) fn member(&self, name: &str) -> Self {
        self.descend(|part| part["properties"].get(name).or_else(|| map_values(part)))
    }

    /// The schema of an item, from the result of [`Schema::for_array`].
    pub(crate) fn item(&self, index: usize) -> Self {
        self.descend(|part| item_schema(part, index))
    }

    /// Whether a member is optional, from the result of [`Schema::for_object`]. A map's keys are
    /// not: there `null` may mean "remove this key", which leaving it out does not.
    pub(crate) fn may_omit(&self, name: &str) -> bool {
        let needs = |part: &&Value| {
            list(&part["required"]).iter().any(|required| required == name)
                || part["properties"].get(name).is_none() && map_values(part).is_some()
        };
        self.alternatives.iter().any(|parts| !parts.iter().any(needs))
    }

    fn descend(&self, child: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        let children = |parts: &Parts<'a>| parts.iter().copied().filter_map(&child).collect();
        Self { root: self.root, alternatives: self.alternatives.iter().map(children).collect() }
    }

    fn narrow(&self, kind: Types, keeps_branch: impl Fn(&Value) -> bool) -> Self {
        let allows = |part: &Value| own_types(part) & kind != 0;
        let mut alternatives = self.expand(&|part| allows(part) && keeps_branch(part));
        alternatives.retain(|parts| parts.iter().copied().all(allows));
        Self { root: self.root, alternatives }
    }

    /// Follows references and `allOf`, and makes an alternative of each branch of a union that
    /// `keeps_branch` accepts. A schema that is too large to expand allows anything.
    fn expand(&self, keeps_branch: &dyn Fn(&Value) -> bool) -> Vec<Parts<'a>> {
        let mut expansion = Expansion { root: self.root, keeps_branch, budget: MAX_SUBSCHEMAS };
        let mut all = Vec::new();
        for parts in &self.alternatives {
            let mut expanded = vec![Vec::new()];
            if parts.iter().any(|part| expansion.add(part, false, &mut expanded).is_none()) {
                return vec![Vec::new()];
            }
            all.append(&mut expanded);
        }
        all
    }
}

struct Expansion<'a, 'k> {
    root: &'a Value,
    keeps_branch: &'k dyn Fn(&Value) -> bool,
    budget: usize,
}

impl<'a> Expansion<'a, '_> {
    /// Adds `schema` to each of `alternatives`. `None` if the budget runs out.
    fn add(
        &mut self,
        schema: &'a Value,
        in_union: bool,
        alternatives: &mut Vec<Parts<'a>>,
    ) -> Option<()> {
        self.budget = self.budget.checked_sub(alternatives.len().max(1))?;
        if in_union && !(self.keeps_branch)(schema) {
            alternatives.clear();
            return Some(());
        }
        alternatives.iter_mut().for_each(|parts| parts.push(schema));
        for part in referenced(self.root, &schema["$ref"]).into_iter().chain(list(&schema["allOf"]))
        {
            self.add(part, in_union, alternatives)?;
        }
        for union in ["anyOf", "oneOf"] {
            let mut kept = Vec::new();
            for branch in list(&schema[union]) {
                let mut with_branch = alternatives.clone();
                self.add(branch, true, &mut with_branch)?;
                kept.append(&mut with_branch);
            }
            // A union with no branch left says nothing of the value.
            if !kept.is_empty() {
                *alternatives = kept;
            }
        }
        Some(())
    }
}

/// The types that `schema` allows by its own keywords.
fn own_types(schema: &Value) -> Types {
    let listed = |values: &Value| list(values).iter().fold(0, |any, one| any | type_of_value(one));
    types_named(&schema["type"])
        & schema.get("const").map_or(ANY, type_of_value)
        & schema.get("enum").map_or(ANY, listed)
}

/// Whether an object has the required names of `branch`, and the tag that selects it.
fn suits(members: &Members, branch: &Value) -> bool {
    let has = |wanted: &Value| members.0.iter().any(|(name, _)| wanted == &**name);
    let tag_differs = members.0.iter().any(|(name, json)| {
        let property = &branch["properties"][&**name];
        let tag = if let [only] = list(&property["enum"]) { only } else { &property["const"] };
        tag.is_string() && serde_json::from_str(json).is_ok_and(|given: String| *tag != given)
    });
    !tag_differs && list(&branch["required"]).iter().all(has)
}

/// The schema of every member that `schema` does not name, if it gives one.
fn map_values(schema: &Value) -> Option<&Value> {
    let values = schema.get("additionalProperties");
    values.filter(|values| values.is_object() && schema.get("patternProperties").is_none())
}

/// The items of a schema's keyword, or none if it is not an array.
pub(crate) fn list(keyword: &Value) -> &[Value] {
    keyword.as_array().map_or(&[], Vec::as_slice)
}

/// The part of `root` that a `$ref` names.
pub(crate) fn referenced<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?)
}

/// The schema that `schema` itself gives for the item at `index` of an array.
pub(crate) fn item_schema(schema: &Value, index: usize) -> Option<&Value> {
    match schema.get("items") {
        Some(Value::Array(tuple)) => tuple.get(index),
        rest => schema["prefixItems"].get(index).or(rest),
    }
}

/// Calls `each` with `schema` and every schema in it, but not with data such as a default.
#[cfg(feature = "providers")]
pub(crate) fn visit(
    schema: &mut Value,
    each: &mut impl FnMut(&mut serde_json::Map<String, Value>),
) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| visit(schema, each)),
        Value::Object(keywords) => {
            each(keywords);
            for (keyword, value) in keywords {
                match keyword.as_str() {
                    "properties" | "patternProperties" | "dependentSchemas" | "dependencies"
                    | "$defs" | "definitions" => {
                        let named = value.as_object_mut().into_iter().flatten();
                        named.for_each(|(_, schema)| visit(schema, each));
                    }
                    "items"
                    | "prefixItems"
                    | "contains"
                    | "allOf"
                    | "anyOf"
                    | "oneOf"
                    | "not"
                    | "if"
                    | "then"
                    | "else"
                    | "additionalProperties"
                    | "unevaluatedProperties" => visit(value, each),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}
