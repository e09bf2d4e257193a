//! The protocol's reference servers and its conformance suite, whose programs are on the PATH.

use std::process::Stdio;
use std::sync::Arc;

use oda_agents::mcp::McpServer;
use oda_agents::tool::Tool;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::{ask, call, eventually};

async fn use_everything(tools: &[Arc<dyn Tool>]) {
    let sum = call(tools, "all__get-sum", json!({ "a": 2, "b": 40 })).await.unwrap();
    assert!(sum.text.contains("42"));
    let picture = call(tools, "all__get-tiny-image", json!({})).await.unwrap();
    assert!(picture.files[0].content().starts_with(b"\x89PNG"));
    let links = call(tools, "all__get-resource-links", json!({ "count": 1 })).await.unwrap();
    assert!(links.text.contains("demo://"));
    assert!(call(tools, "all__get-sum", json!({ "a": "two" })).await.is_err());

    let weather = call(tools, "all__get-structured-content", json!({ "location": "Chicago" }));
    assert_eq!(weather.await.unwrap().text.matches("humidity").count(), 1);
    // This tool runs only as a task.
    let report = call(tools, "all__simulate-research-query", json!({ "topic": "tides" })).await;
    assert!(report.unwrap().text.contains("Research Report: tides"));
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Replaces `process` with a server that knows no session, and waits until that one listens.
async fn restart(process: &mut Child, port: u16, serve: impl Fn() -> Child) {
    process.kill().await.unwrap();
    *process = serve();
    eventually(async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.ok()).await;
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
    let port = free_port();
    let mut process = serve_http(port);
    let server = McpServer::url("all", format!("http://127.0.0.1:{port}/mcp"));
    let tools = eventually(async || server.clone().start().await.ok()).await;
    use_everything(&tools).await;

    let echo = async || call(&tools, "all__echo", json!({ "message": "a" })).await;
    // It answers a forgotten session with 400.
    restart(&mut process, port, || serve_http(port)).await;
    assert_eq!(&*echo().await.unwrap().text, "Echo: a");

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

#[tokio::test]
#[ignore = "needs PyPI's MCP servers"]
async fn the_time_server_converts_a_time() {
    let server = McpServer::command("time", "mcp-server-time").args(["--local-timezone", "UTC"]);
    let tools = server.start().await.unwrap();
    let convert = async |zone| {
        let noon = json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": zone });
        call(&tools, "time__convert_time", noon).await
    };
    let tokyo: Value = serde_json::from_str(&convert("Asia/Tokyo").await.unwrap().text).unwrap();
    assert!(tokyo["target"]["datetime"].as_str().unwrap().ends_with("T21:00:00+09:00"));
    assert!(convert("Mars/Olympus").await.unwrap_err().contains("Mars/Olympus"));
}

#[tokio::test]
#[ignore = "needs PyPI's MCP servers"]
async fn the_git_server_commits_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let git = async |arguments: &[&str]| {
        let ran = Command::new("git").args(arguments).current_dir(folder.path()).output().await;
        String::from_utf8(ran.unwrap().stdout).unwrap()
    };
    git(&["init"]).await;
    git(&["config", "user.name", "Test"]).await;
    git(&["config", "user.email", "test@example.com"]).await;
    std::fs::write(folder.path().join("a"), "één\n").unwrap();
    let tools = McpServer::command("git", "mcp-server-git").start().await.unwrap();
    let repo = folder.path();
    call(&tools, "git__git_add", json!({ "repo_path": repo, "files": ["a"] })).await.unwrap();
    call(&tools, "git__git_commit", json!({ "repo_path": repo, "message": "Add a" }))
        .await
        .unwrap();
    assert_eq!(git(&["show", "HEAD:a"]).await, "één\n");
    let log = call(&tools, "git__git_log", json!({ "repo_path": repo })).await.unwrap().text;
    assert!(log.contains(git(&["rev-parse", "HEAD"]).await.trim()) && log.contains("Add a"));
}

const SDK_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/mcp/sdk_server.py");

async fn use_python_sdk(tools: &[Arc<dyn Tool>]) {
    assert_eq!(ask(tools, "sdk__count").await.unwrap(), "1");
    assert_eq!(ask(tools, "sdk__words").await.unwrap(), "één\ntwee");
    assert_eq!(ask(tools, "sdk__search").await.unwrap(), "Found one.\n{\"id\":7}");
}

#[tokio::test]
#[ignore = "needs PyPI's MCP SDK"]
async fn the_python_sdk_works_over_each_transport_and_after_it_is_restarted() {
    let server = McpServer::command("sdk", "python").args([SDK_SERVER]);
    use_python_sdk(&server.start().await.unwrap()).await;
    for answers in ["json", "events"] {
        let port = free_port();
        let serve = || {
            let mut command = Command::new("python");
            command.args([SDK_SERVER, &port.to_string(), answers]).kill_on_drop(true);
            command.spawn().unwrap()
        };
        let mut process = serve();
        let server = McpServer::url("sdk", format!("http://127.0.0.1:{port}/mcp"));
        let tools = eventually(async || server.clone().start().await.ok()).await;
        use_python_sdk(&tools).await;
        restart(&mut process, port, serve).await;
        use_python_sdk(&tools).await;
    }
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
