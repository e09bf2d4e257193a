//! HTTP servers that forget their sessions, refuse calls or cannot be reached.

use std::sync::{Arc, OnceLock};

use oda_agents::mcp::McpServer;
use serde_json::json;

use super::wire::{Reply, Server, Wire, error, result};
use super::{MAY_HAVE_RUN, ask, call};

const HTTP: [Wire; 2] = [Wire::Json, Wire::Events];
const NO_SESSION: &str =
    r#"{"jsonrpc":"2.0","error":{"code":-32000,"message":"No valid session ID provided"}}"#;

#[tokio::test]
async fn calls_that_are_turned_away_for_their_session_run_once_in_a_new_one() {
    let refusals = [
        (400, NO_SESSION),
        (400, "Bad Request: Server not initialized"),
        (400, r#"{"error":"Unknown session"}"#),
        (401, "Unauthorized: Session not found"),
        (404, ""),
        (200, NO_SESSION),
        (
            200,
            r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"Session not found"}}"#,
        ),
    ];
    for wire in HTTP {
        let server = Server::new(wire, |_, _| None).await;
        let tools = server.tools().await;
        for (status, body) in refusals {
            server.forget_session(status, body);
            let (first, second) = tokio::join!(ask(&tools, "s__t"), ask(&tools, "s__t"));
            assert_eq!([first.unwrap(), second.unwrap()], ["fine", "fine"], "{body}");
        }
        assert_eq!(server.served("tools/call").len(), 2 * refusals.len());
    }
}

#[tokio::test]
async fn a_call_during_which_the_session_was_lost_is_not_repeated_and_the_next_one_works() {
    for (status, body) in [(400, ""), (410, "Gone"), (500, NO_SESSION)] {
        let cell = Arc::new(OnceLock::<Arc<Server>>::new());
        let itself = cell.clone();
        let server = Server::new(Wire::Json, move |_, params| {
            params["arguments"].get("crash")?;
            itself.get()?.forget_session(status, body);
            Some(Reply::Status(status, body))
        })
        .await;
        let tools = cell.get_or_init(|| server.clone()).tools().await;
        let why = call(&tools, "s__t", json!({ "crash": true })).await.unwrap_err();
        assert!(why.contains(&format!("HTTP {status}")) && why.contains(MAY_HAVE_RUN), "{why}");
        assert_eq!(ask(&tools, "s__t").await.unwrap(), "fine");
        assert_eq!(server.served("tools/call").len(), 2);
    }
}

#[tokio::test]
async fn a_call_that_is_refused_in_a_live_session_is_not_repeated() {
    for (status, sessions) in [(400, 1), (404, 2), (500, 1)] {
        let server = Server::new(Wire::Json, move |_, params| {
            params["arguments"].get("bad").map(|_| Reply::Status(status, NO_SESSION))
        })
        .await;
        let tools = server.tools().await;
        let why = call(&tools, "s__t", json!({ "bad": true })).await.unwrap_err();
        assert!(why.contains("No valid session ID"), "{why}");
        assert_eq!(ask(&tools, "s__t").await.unwrap(), "fine");
        assert_eq!(server.served("tools/call").len(), 2);
        assert_eq!(server.served("initialize").len(), sessions);
    }
}

#[tokio::test]
async fn a_server_that_cannot_be_used_says_why_in_one_short_line() {
    let failure = async |server: McpServer| server.start().await.err().unwrap().problem;
    let replies: [(fn() -> Reply, _); 4] = [
        (|| Reply::Status(502, "<html>\n<h1>Oops</h1>"), "HTTP 502 Bad Gateway"),
        (|| Reply::Status(404, "No such\npage"), "HTTP 404 Not Found: No such page"),
        (|| Reply::Status(200, "<html>"), "it is not an MCP response to the request"),
        (|| result(json!({})), "its answer is not what the protocol asks for"),
    ];
    for (reply, end) in replies {
        let why = failure(Server::new(Wire::Json, move |_, _| Some(reply())).await.address()).await;
        assert!(why.ends_with(end), "{why}");
    }
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let why =
        failure(McpServer::url("s", format!("http://{}", closed.local_addr().unwrap()))).await;
    assert!(why.starts_with("did not start: Connection refused"), "{why}");
}

#[tokio::test]
async fn an_error_about_another_kind_of_session_keeps_the_session_and_is_not_repeated() {
    for wire in HTTP {
        let server = Server::new(wire, |_, params| {
            params["arguments"].get("tab").map(|_| error(-32000, "Browser session not found"))
        })
        .await;
        let why = call(&server.tools().await, "s__t", json!({ "tab": 1 })).await.unwrap_err();
        assert!(why.contains("gave an error: Browser session not found"), "{why}");
        assert_eq!([server.served("tools/call").len(), server.served("initialize").len()], [1, 1]);
    }
}

#[tokio::test]
async fn a_call_that_reports_losing_its_session_is_not_repeated_and_the_next_one_works() {
    for wire in HTTP {
        let cell = Arc::new(OnceLock::<Arc<Server>>::new());
        let itself = cell.clone();
        let server = Server::new(wire, move |_, params| {
            params["arguments"].get("crash")?;
            itself.get()?.forget_session(200, NO_SESSION);
            Some(error(-32000, "The session ended"))
        })
        .await;
        let tools = cell.get_or_init(|| server.clone()).tools().await;
        let why = call(&tools, "s__t", json!({ "crash": true })).await.unwrap_err();
        assert!(why.contains("The session ended") && why.contains(MAY_HAVE_RUN), "{why}");
        assert_eq!(ask(&tools, "s__t").await.unwrap(), "fine");
        assert_eq!(server.served("tools/call").len(), 2);
    }
}
