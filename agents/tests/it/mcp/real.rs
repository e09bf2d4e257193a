//! The protocol's reference servers and its conformance suite, whose programs are on the PATH.

use std::process::Stdio;
use std::sync::Arc;

use oda_agents::mcp::McpServer;
use oda_agents::tool::Tool;
use serde_json::json;
use tokio::process::{Child, Command};

use super::{call, eventually};

async fn use_everything(tools: &[Arc<dyn Tool>]) {
    let sum = call(tools, "all__get-sum", json!({ "a": 2, "b": 40 })).await.unwrap();
    assert!(sum.text.contains("42"));
    let picture = call(tools, "all__get-tiny-image", json!({})).await.unwrap();
    assert!(picture.files[0].content().starts_with(b"\x89PNG"));
    let links = call(tools, "all__get-resource-links", json!({ "count": 1 })).await.unwrap();
    assert!(links.text.contains("demo://"));
    assert!(call(tools, "all__get-sum", json!({ "a": "two" })).await.is_err());
}

#[tokio::test]
#[ignore = "needs npm's MCP servers"]
async fn the_reference_server_works_over_standard_streams() {
    let tools = McpServer::command("all", "mcp-server-everything").start().await.unwrap();
    use_everything(&tools).await;
    let environment = call(&tools, "all__get-env", json!({})).await.unwrap().text;
    assert!(environment.contains("PATH") && !environment.contains("CARGO_MANIFEST_DIR"));
}

fn serve_http(port: u16) -> Child {
    let mut command = Command::new("mcp-server-everything");
    command.arg("streamableHttp").env("PORT", port.to_string()).kill_on_drop(true);
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

#[tokio::test]
#[ignore = "needs npm's MCP servers"]
async fn the_reference_server_works_over_http_and_after_it_is_restarted() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut process = serve_http(port);
    let server = McpServer::url("all", format!("http://127.0.0.1:{port}/mcp"));
    let tools = eventually(async || server.clone().start().await.ok()).await;
    use_everything(&tools).await;

    let echo = async || call(&tools, "all__echo", json!({ "message": "a" })).await;
    let hour = json!({ "duration": 3600, "steps": 1 });
    let (cut_off, ()) =
        tokio::join!(call(&tools, "all__trigger-long-running-operation", hour), async {
            echo().await.unwrap();
            process.kill().await.unwrap();
        });
    assert!(cut_off.unwrap_err().contains("may or may not have taken effect"));
    assert!(echo().await.is_err());
    let _process = serve_http(port);
    eventually(async || echo().await.ok()).await;
}

#[tokio::test]
#[ignore = "needs npm's MCP servers"]
async fn the_filesystem_server_writes_and_reads_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let server = McpServer::command("files", "mcp-server-filesystem").args(["."]);
    let tools = server.cwd(folder.path()).start().await.unwrap();
    call(&tools, "files__write_file", json!({ "path": "a", "content": "één" })).await.unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("a")).unwrap(), "één");
    let read = async |path| call(&tools, "files__read_text_file", json!({ "path": path })).await;
    assert_eq!(&*read("a").await.unwrap().text, "één");
    assert!(read("missing").await.unwrap_err().contains("ENOENT"));
}

/// The suite starts a server and then this very test as the client, with the server's URL added.
#[tokio::test]
#[ignore = "needs npm's MCP conformance suite"]
async fn the_client_passes_the_conformance_scenarios() {
    if let Some(url) = std::env::args().find(|argument| argument.starts_with("http://")) {
        let tools = McpServer::url("suite", url).start().await.unwrap();
        for tool in &tools {
            call(&tools, &tool.spec().name, json!({ "a": 2, "b": 3 })).await.unwrap();
        }
        return;
    }
    let tests = std::env::current_exe().unwrap();
    let client = format!("{} --ignored the_client_passes_the_conformance", tests.display());
    let folder = tempfile::tempdir().unwrap();
    for scenario in ["initialize", "tools_call", "sse-retry"] {
        let mut suite = Command::new("conformance");
        suite.args(["client", "--scenario", scenario, "--command", &client]);
        let ran = suite.current_dir(folder.path()).output().await.unwrap();
        let report = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        assert!(ran.status.success() && report.contains("OVERALL: PASSED"), "{scenario}: {report}");
    }
}
