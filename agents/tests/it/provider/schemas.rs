//! Tools' schemas, as providers are sent them.

use std::convert::identity;

use oda_agents::internal::FORMATS;
use oda_agents::model::ModelRequest;
use oda_chat::ToolSpec;
use serde_json::{Value, json};

use super::server::body_sent;
use crate::model::user;

/// What every format sends for `schema`, which is a plain object at its top.
async fn sent(schema: Value) -> Value {
    let tools = vec![ToolSpec::new("f", "A tool.", schema)];
    let request = ModelRequest::new("", tools, vec![user("Go.")].into());
    let places = ["/tools/0/function/parameters", "/tools/0/parameters", "/tools/0/input_schema"];
    let mut forms = Vec::new();
    for (api, place) in FORMATS.into_iter().zip(places) {
        forms.push(body_sent(api, identity, &request).await.pointer(place).unwrap().clone());
    }
    forms.dedup();
    let [form] = &forms[..] else { panic!("{forms:?}") };
    assert!(form["type"] == "object" && form["properties"].is_object(), "{form}");
    for keyword in ["anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref"] {
        assert_eq!(form.get(keyword), None, "{form}");
    }
    form.clone()
}

#[tokio::test]
async fn a_schema_that_providers_take_is_sent_as_it_is() {
    let awkward = json!({ "anyOf": [{ "type": "string" }], "default": { "type": "array" } });
    let properties = json!({ "not": awkward, "required": { "type": "boolean" } });
    let schema = json!({ "type": "object", "properties": properties, "required": ["not"] });
    assert_eq!(sent(schema.clone()).await, schema);
}

#[tokio::test]
async fn alternatives_become_one_object_that_requires_what_all_of_them_do() {
    let branch = |kind: &str, field: &str| {
        let properties = json!({ "kind": { "const": kind }, field: { "type": "string" } });
        json!({ "properties": properties, "required": ["kind", field], "additionalProperties": false })
    };
    for keyword in ["anyOf", "oneOf"] {
        let branches = json!([branch("a", "id"), { "$ref": "#/$defs/b" }, { "type": "null" }]);
        let form = sent(json!({ keyword: branches, "$defs": { "b": branch("b", "url") } })).await;
        let kind = json!({ "anyOf": [{ "const": "a" }, { "const": "b" }] });
        let text = json!({ "type": "string" });
        assert_eq!(form["properties"], json!({ "kind": kind, "id": text, "url": text }));
        assert_eq!((&form["required"], form.get("additionalProperties")), (&json!(["kind"]), None));
        assert!(form["description"].as_str().unwrap().contains(keyword));
    }
}

#[tokio::test]
async fn the_parts_of_all_of_and_a_reference_at_the_top_are_merged() {
    let part = |name: &str| json!({ "properties": { name: {} }, "required": [name] });
    let both = json!({ "allOf": [part("a"), part("b")] });
    for schema in [both.clone(), json!({ "$ref": "#/definitions/x", "definitions": { "x": both } })]
    {
        let form = sent(schema).await;
        assert_eq!(form["properties"], json!({ "a": {}, "b": {} }));
        assert_eq!(form["required"], json!(["a", "b"]));
    }
}

#[tokio::test]
async fn a_reference_into_a_branch_still_leads_to_its_schema() {
    let first = json!({ "properties": { "a": { "type": "integer" } } });
    let second = json!({ "properties": { "b": { "$ref": "#/anyOf/0/properties/a" } } });
    let form = sent(json!({ "anyOf": [first, second] })).await;
    let target = form["properties"]["b"]["$ref"].as_str().unwrap();
    assert_eq!(form.pointer(&target[1..]), Some(&json!({ "type": "integer" })));
}

#[tokio::test]
async fn an_empty_odd_or_endless_schema_becomes_an_object() {
    for schema in [
        json!({}),
        json!(true),
        json!(null),
        json!({ "type": ["object", "null"], "properties": null, "required": null }),
        json!({ "$ref": "#/nowhere" }),
    ] {
        assert_eq!(sent(schema).await, json!({ "type": "object", "properties": {} }));
    }
    sent(json!({ "enum": [{}], "not": { "required": ["a"] } })).await;
    sent(json!({ "$ref": "#" })).await;
    sent(json!({ "anyOf": [{ "$ref": "#" }, { "$ref": "#" }, 7] })).await;
}

#[tokio::test]
async fn older_drafts_are_brought_up_to_date_and_arrays_get_items() {
    let old = json!({
        "list": { "type": ["array", "null"], "required": true },
        "pair": { "type": "array", "items": [{ "type": "array" }] },
        "size": { "minimum": 0, "exclusiveMinimum": true },
    });
    let new = json!({
        "list": { "type": ["array", "null"], "items": {} },
        "pair": { "type": "array", "prefixItems": [{ "type": "array", "items": {} }], "items": {} },
        "size": { "exclusiveMinimum": 0 },
    });
    assert_eq!(sent(json!({ "properties": old })).await["properties"], new);
}
