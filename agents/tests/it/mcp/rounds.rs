//! Calls that take several requests: further rounds, and tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};

use super::wire::{Reply, Server, WIRES, Wire, error, initialized, result, text};
use super::{MAY_HAVE_RUN, ask, call, eventually};

/// A server that speaks only revision 2026-07-28.
async fn newest(
    wire: Wire,
    script: impl Fn(&str, &Value) -> Option<Reply> + Send + Sync + 'static,
) -> Arc<Server> {
    Server::new(wire, move |method, params| match method {
        "initialize" => Some(error(-32601, "No such method.")),
        _ => script(method, params),
    })
    .await
}

fn go_on(state: &str) -> Reply {
    result(json!({ "resultType": "input_required", "requestState": state }))
}

#[tokio::test]
async fn a_call_goes_on_with_the_state_that_the_server_gave() {
    for wire in WIRES {
        let server = newest(wire, |method, params| match params["requestState"].as_str() {
            _ if method != "tools/call" => None,
            None => Some(go_on("één")),
            Some("één") => Some(result(
                json!({ "resultType": "input_required", "inputRequests": {}, "requestState": "" }),
            )),
            Some(_) => None,
        })
        .await;
        let output = call(&server.tools().await, "s__t", json!({ "a": 1 })).await.unwrap();
        assert_eq!(&*output.text, "fine");
        let rounds = server.served("tools/call");
        let states: Vec<_> = rounds.iter().map(|round| round["requestState"].as_str()).collect();
        assert_eq!(states, [None, Some("één"), Some("")]);
        assert!(rounds.iter().all(|round| round["arguments"] == json!({ "a": 1 })));
    }
}

#[tokio::test]
async fn rounds_that_never_end_are_given_up() {
    let server = newest(Wire::Json, |method, _| (method == "tools/call").then(|| go_on("s"))).await;
    assert!(ask(&server.tools().await, "s__t").await.unwrap_err().contains("after 32 rounds"));
}

#[tokio::test]
async fn a_call_that_needs_input_or_has_no_state_is_not_sent_again() {
    let roots = json!({ "folders": { "method": "roots/list" } });
    for wire in WIRES {
        for (requests, cause) in [(roots.clone(), "cannot give: folders"), (json!({}), "protocol")]
        {
            let round = json!({ "resultType": "input_required", "inputRequests": requests });
            let server = newest(wire, move |method, _| {
                (method == "tools/call").then(|| result(round.clone()))
            })
            .await;
            let why = ask(&server.tools().await, "s__t").await.unwrap_err();
            assert!(why.contains(cause), "{why}");
            assert_eq!(server.served("tools/call").len(), 1);
        }
    }
}

/// A server whose tool `t` runs only as a task, which ends as `end` says, and whose `u` may.
async fn with_tasks(wire: Wire, capabilities: Value, end: fn() -> Reply) -> Arc<Server> {
    let tool = |name, support| json!({ "name": name, "inputSchema": {}, "execution": { "taskSupport": support } });
    Server::new(wire, move |method, params| match method {
        "initialize" => Some(result(initialized(capabilities.clone()))),
        "tools/list" => {
            Some(result(json!({ "tools": [tool("t", "required"), tool("u", "optional")] })))
        }
        "tools/call" if params.get("task").is_some() => {
            Some(result(json!({ "task": { "taskId": "k", "status": "working" } })))
        }
        "tasks/result" if params["taskId"] == "k" => Some(end()),
        _ => None,
    })
    .await
}

fn task_capabilities() -> Value {
    json!({ "tools": {}, "tasks": { "cancel": {}, "requests": { "tools": { "call": {} } } } })
}

#[tokio::test]
async fn a_tool_that_must_run_as_a_task_does_and_no_other() {
    for wire in WIRES {
        let server = with_tasks(wire, task_capabilities(), || result(text("worked"))).await;
        let tools = server.tools().await;
        assert_eq!(ask(&tools, "s__t").await.unwrap(), "worked");
        assert_eq!(ask(&tools, "s__u").await.unwrap(), "fine");

        let server = with_tasks(wire, task_capabilities(), || error(-32602, "It expired")).await;
        let why = ask(&server.tools().await, "s__t").await.unwrap_err();
        assert!(why.contains("It expired") && why.contains(MAY_HAVE_RUN), "{why}");
    }
}

#[tokio::test]
async fn a_tool_that_needs_tasks_is_not_offered_by_a_server_that_has_none() {
    for wire in WIRES {
        let tools = with_tasks(wire, json!({ "tools": {} }), || Reply::Never).await.tools().await;
        assert_eq!(tools.iter().map(|tool| &*tool.spec().name).collect::<Vec<_>>(), ["s__u"]);
    }
}

#[tokio::test]
async fn a_dropped_call_cancels_its_task() {
    for wire in WIRES {
        let server = with_tasks(wire, task_capabilities(), || Reply::Never).await;
        let tools = server.tools().await;
        tokio::select! {
            result = ask(&tools, "s__t") => panic!("it answered: {result:?}"),
            _ = eventually(async || server.served("tasks/result").pop()) => {}
        }
        assert_eq!(eventually(async || server.served("tasks/cancel").pop()).await["taskId"], "k");
    }
}

#[tokio::test]
async fn a_task_that_the_server_starts_unasked_is_polled_to_its_end() {
    let task = |kind, status| {
        let time = "2026-07-28T00:00:00Z";
        json!({
            "resultType": kind, "taskId": "k", "status": status, "createdAt": time,
            "lastUpdatedAt": time, "ttlMs": null, "pollIntervalMs": 1,
        })
    };
    for wire in WIRES {
        let polls = AtomicUsize::new(0);
        let server = newest(wire, move |method, _| match method {
            "tools/call" => Some(result(task("task", "working"))),
            "tasks/get" => {
                let (status, field, value) = match polls.fetch_add(1, Relaxed) {
                    0 => ("working", "statusMessage", json!("busy")),
                    1 => ("completed", "result", text("worked")),
                    _ => ("failed", "error", json!({ "code": -32603, "message": "Disk full" })),
                };
                let mut task = task("complete", status);
                task[field] = value;
                Some(result(task))
            }
            _ => None,
        })
        .await;
        let tools = server.tools().await;
        assert_eq!(ask(&tools, "s__t").await.unwrap(), "worked");
        assert!(ask(&tools, "s__t").await.unwrap_err().contains("Disk full"));
        let calls = server.served("tools/call");
        assert_eq!(calls.len(), 2);
        assert!(calls[0]["_meta"].to_string().contains("io.modelcontextprotocol/tasks"));
    }
}
