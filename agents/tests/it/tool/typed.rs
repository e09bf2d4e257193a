//! The arguments of tools that are made from typed functions.

use std::collections::BTreeMap;

use oda_agents::ChatInfo;
use oda_agents::tool::{FnTool, Json, Tool, ToolContext, tool};
use oda_chat::{Access, CallId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Order {
    #[serde(alias = "qty")]
    count: u64,
    lines: Vec<Line>,
    by_name: BTreeMap<String, Line>,
    labels: Option<Labels>,
    payment: Option<Payment>,
    place: Option<Place>,
    next: Option<Box<Order>>,
    anything: Value,
    #[serde(flatten)]
    delivery: Delivery,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
struct Delivery {
    #[serde(alias = "fast")]
    express: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Line {
    item: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Labels {
    title: String,
    #[serde(flatten)]
    others: BTreeMap<String, String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(tag = "by")]
enum Payment {
    Cash,
    Card { number: String },
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
enum Place {
    Shop { shop: u32 },
    Home { street: String },
}

fn order() -> FnTool {
    tool("order", "Order.", async |order: Order| Json(order))
}

/// The result of a call, which a preview must agree with.
async fn call(tool: &FnTool, arguments: &Value) -> Result<String, String> {
    let context = ToolContext::new(ChatInfo::default(), CallId(1), Access::Full);
    let result = tool.call(&arguments.to_string(), &context).await;
    assert_eq!(tool.preview(&arguments.to_string(), &context).await.err(), result.clone().err());
    result.map(|output| output.text.to_string()).map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_tool_that_changes_things_refuses_an_unknown_argument_at_any_depth() {
    for (arguments, words) in [
        (json!({ "dry_run": true }), "`dry_run` (known: anything, by_name, count, express, "),
        (json!({ "count": "2", "dry_run": null }), "`dry_run`"),
        (json!({ "lines": [{ "item": "a", "size": 1 }] }), "`size` in `lines.0` (known: item)"),
        (json!({ "lines": r#"[{"item": "a", "size": 1}]"# }), "`size` in `lines.0`"),
        (json!({ "by_name": { "a": { "item": "a", "size": 1 } } }), "`size` in `by_name.a`"),
        (json!({ "payment": { "by": "Cash", "number": "1" } }), "`number` in `payment`"),
        (json!({ "place": { "shop": 1, "street": "a" } }), "`street` in `place`"),
        (json!({ "next": { "next": { "cuont": 1 } } }), "`cuont` in `next.next`"),
    ] {
        let error = call(&order(), &arguments).await.unwrap_err();
        assert!(error.contains(words) && error.contains("Nothing was done"), "{error}");
    }
    let reset = tool("reset", "Reset.", async |(): ()| "Reset.");
    assert_eq!(call(&reset, &json!({})).await.unwrap(), "Reset.");
    assert!(call(&reset, &json!({ "only": 1 })).await.unwrap_err().contains("(known: none)"));
}

#[tokio::test]
async fn aliases_flattened_fields_maps_and_plain_values_are_taken() {
    let given = json!({
        "qty": 2,
        "fast": true,
        "lines": null,
        "labels": { "title": 7, "colour": "red" },
        "payment": { "by": "Card", "number": 42 },
        "place": { "street": "a" },
        "next": { "count": "3", "express": "false" },
        "anything": { "at": { "all": "1" } },
    });
    let read: Value = serde_json::from_str(&call(&order(), &given).await.unwrap()).unwrap();
    assert_eq!((&read["count"], &read["express"]), (&json!(2), &json!(true)));
    assert_eq!(read["labels"], json!({ "title": "7", "colour": "red" }));
    assert_eq!(read["payment"]["number"], "42");
    assert_eq!((&read["next"]["count"], &read["next"]["express"]), (&json!(3), &json!(false)));
    assert_eq!(read["anything"], given["anything"]);
    assert!(call(&order(), &json!({ "count": 2.5 })).await.unwrap_err().contains("count"));
}

#[tokio::test]
async fn a_tool_that_only_reads_says_what_it_ignored() {
    let find = tool("find", "Find.", async |line: Line| line.item).read_only();
    assert_eq!(
        call(&find, &json!({ "item": "a", "page": 2 })).await.unwrap(),
        "a\n[Unknown argument `page` (known: item). What is unknown was ignored.]"
    );
}
