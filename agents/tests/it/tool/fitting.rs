//! Values of the wrong type, whose meaning a schema may make plain.

use oda_agents::internal::fit_arguments;
use serde_json::{Value, json};

/// What becomes of `given` as the required argument `a`.
fn fitted(given: &str, schema: &Value) -> Option<String> {
    let schema = json!({ "type": "object", "properties": { "a": schema }, "required": ["a"] });
    let arguments = fit_arguments(&format!(r#"{{"a": {given}}}"#), &schema)?;
    Some(arguments[r#"{"a":"#.len()..arguments.len() - 1].to_owned())
}

#[test]
fn a_value_whose_meaning_is_plain_is_converted() {
    let integers = json!({ "type": "array", "items": { "type": "integer" } });
    for (schema, given, expected) in [
        (json!({ "type": "integer" }), r#""2""#, "2"),
        (json!({ "type": "integer" }), r#"" -2.00 ""#, "-2"),
        (json!({ "type": "integer" }), "2.0", "2"),
        (json!({ "type": "integer" }), "-0.0", "0"),
        (json!({ "type": "integer" }), "0.012e+4", "120"),
        (json!({ "type": "integer" }), "1200e-2", "12"),
        (json!({ "type": "integer" }), "9007199254740993.0", "9007199254740993"),
        (json!({ "type": "number" }), r#""0.10""#, "0.10"),
        (json!({ "type": "boolean" }), r#""true""#, "true"),
        (json!({ "type": ["boolean", "null"] }), r#""False""#, "false"),
        (json!({ "type": ["integer", "null"] }), r#""null""#, "null"),
        (json!({ "type": "string" }), "12345678901234567890123", r#""12345678901234567890123""#),
        (json!({ "enum": [1, 2] }), r#""2""#, "2"),
        (json!({ "anyOf": [{ "type": "integer" }, { "type": "null" }] }), r#""2""#, "2"),
        (json!({ "allOf": [{ "type": "number" }, { "type": "integer" }] }), "2.0", "2"),
        (json!({ "additionalProperties": { "type": "integer" } }), r#"{"é":"1"}"#, r#"{"é":1}"#),
        (json!({ "prefixItems": [{ "type": "string" }, integers] }), "[1,[2.0]]", r#"["1",[2]]"#),
        (integers, r#""[1, \"2\"]""#, "[1,2]"),
        (json!({ "type": "object" }), r#""{\"z\": 1, \"b\": 2}""#, r#"{"z": 1, "b": 2}"#),
    ] {
        assert_eq!(fitted(given, &schema).as_deref(), Some(expected), "{given} as {schema}");
    }
}

#[test]
fn a_value_that_is_allowed_or_would_be_a_guess_is_left_alone() {
    for (schema, values) in [
        (json!({ "type": "integer" }), &["2", "2.5", "1e-1", "1e999", "true", "null", "[2]"][..]),
        (json!({ "type": "integer" }), &[r#""2.5""#, r#""""#, r#""010""#, r#""1,000""#]),
        (json!({ "type": "integer" }), &["2.0000000000000000001", r#""\"2\"""#, r#""2 3""#]),
        (json!({ "type": "number" }), &["2.0", r#""NaN""#]),
        (json!({ "type": "boolean" }), &[r#""yes""#, "1", r#""0""#]),
        (json!({ "type": "string" }), &["1.1", "true", "{}", "null", r#""2""#]),
        (json!({ "type": "array" }), &[r#""one""#, r#""[1""#, r#""{}""#]),
        (json!({ "type": ["integer", "string"] }), &[r#""2""#, "2"]),
        (json!({ "anyOf": [{ "type": "array" }, { "type": "string" }] }), &[r#""[1]""#]),
        (json!({ "additionalProperties": { "type": "string" } }), &[r#"{"HOME":null}"#]),
        (json!({ "$ref": "#/properties/a" }), &[r#""2""#]),
        (json!({ "$ref": "elsewhere.json" }), &[r#""2""#]),
        (json!({}), &[r#""2""#, "2.0"]),
    ] {
        for given in values {
            assert_eq!(fitted(given, &schema), None, "{given} as {schema}");
        }
    }
}

#[test]
fn the_rest_of_a_call_stays_as_it_was_written() {
    let schema = json!({ "properties": { "n": { "type": "integer" } } });
    let fit = |arguments| fit_arguments(arguments, &schema);
    assert_eq!(
        fit(r#"{"z": 1.10, "n": "2", "big": 18446744073709551617, "n": 3}"#).unwrap(),
        r#"{"z":1.10,"n":2,"big":18446744073709551617,"n":3}"#
    );
    for broken in [r#"{"n": "2""#, r#"{"n": "2"} x"#, "[]", "", r#"{"n": null, "n": 1}"#] {
        assert_eq!(fit(broken), None, "{broken}");
    }
}

#[test]
fn null_for_an_optional_property_means_that_it_was_not_given() {
    let schema = json!({ "required": ["needed"], "properties": {
        "needed": { "type": "string" },
        "optional": { "type": "string" },
        "nullable": { "type": "string", "nullable": true },
    }});
    let given = r#"{"optional": null, "needed": null, "nullable": null, "other": null}"#;
    let expected = r#"{"needed":null,"nullable":null,"other":null}"#;
    assert_eq!(fit_arguments(given, &schema).unwrap(), expected);
}

#[test]
fn references_are_followed_and_a_tag_chooses_the_branch() {
    let branch =
        |tag, kind| json!({ "properties": { "by": { "const": tag }, "id": { "type": kind } } });
    let schema = json!({
        "$defs": { "name": branch("name", "string"), "number": branch("number", "integer") },
        "properties": { "next": { "anyOf": [{ "$ref": "#" }, { "type": "null" }] } },
        "oneOf": [{ "$ref": "#/$defs/name" }, { "$ref": "#/$defs/number" }],
    });
    assert_eq!(
        fit_arguments(r#"{"by":"name","id":"7","next":{"by":"number","id":"7"}}"#, &schema)
            .unwrap(),
        r#"{"by":"name","id":"7","next":{"by":"number","id":7}}"#
    );
    assert_eq!(fit_arguments(r#"{"id":"7"}"#, &schema), None);
}
