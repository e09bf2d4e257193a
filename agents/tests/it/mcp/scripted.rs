//! Servers that die, hang and misbehave.

use std::fs;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use oda_agents::mcp::McpServer;
use oda_agents::tool::Tool;
use oda_chat::ToolTraits;
use serde_json::json;
use tempfile::{TempDir, tempdir};

use super::{SERVER, ask, call, eventually, refuse_once};

fn server(folder: &TempDir) -> McpServer {
    McpServer::command("s", "sh").args([SERVER]).cwd(folder.path())
}

fn log(folder: &TempDir) -> String {
    fs::read_to_string(folder.path().join("log")).unwrap()
}

fn names(tools: &[Arc<dyn Tool>]) -> Vec<&str> {
    tools.iter().map(|tool| &*tool.spec().name).collect()
}

async fn failure(server: McpServer) -> String {
    server.start().await.err().unwrap().to_string()
}

#[tokio::test]
async fn tool_names_are_valid_distinct_and_the_same_in_every_run() {
    let folder = tempdir().unwrap();
    let tools = server(&folder).start().await.unwrap();
    let names = names(&tools);
    assert_eq!(names[0].len(), 64);
    assert_eq!(names[1..4], ["s__a_b_cd1fcca6", "s__a_b", "s__die"]);
    assert_eq!(ask(&tools, names[1]).await.unwrap(), "dotted");
}

#[tokio::test]
async fn a_servers_own_hints_are_not_trusted() {
    let folder = tempdir().unwrap();
    let tools = server(&folder).start().await.unwrap();
    assert!(tools.iter().all(|tool| tool.traits() == ToolTraits::default()));
}

#[tokio::test]
async fn a_server_without_the_older_handshake_works_too() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("newest"), "").unwrap();
    let tools = server(&folder).start().await.unwrap();
    assert_eq!(ask(&tools, "s__env").await.unwrap(), "|");
}

#[tokio::test]
async fn filters_choose_tools_and_name_only_real_ones() {
    let folder = tempdir().unwrap();
    let tools = server(&folder).only(["pid", "env", "die"]).except(["die"]).start().await.unwrap();
    assert_eq!(names(&tools), ["s__env", "s__pid"]);
    assert!(failure(server(&folder).except(["dye"])).await.contains("has no tool dye"));
}

#[tokio::test]
async fn pictures_become_files_and_errors_go_to_the_model() {
    let folder = tempdir().unwrap();
    let tools = server(&folder).start().await.unwrap();
    let picture = call(&tools, "s__picture", json!({})).await.unwrap();
    assert_eq!(picture.files[0].content(), "PNG");
    assert_eq!(ask(&tools, "s__fail").await.unwrap_err(), "No such row.");
}

#[tokio::test]
async fn a_server_gets_only_the_variables_that_it_is_given_by_name() {
    let folder = tempdir().unwrap();
    let tools = server(&folder).start().await.unwrap();
    assert_eq!(ask(&tools, "s__env").await.unwrap(), "|");
    let given = server(&folder).env("TOKEN", "t").pass_env("CARGO_MANIFEST_DIR");
    assert_eq!(ask(&given.start().await.unwrap(), "s__env").await.unwrap(), "t|inherited");
}

#[tokio::test]
async fn a_server_that_does_not_start_says_why_without_its_secrets() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("broken"), "").unwrap();
    assert_eq!(
        failure(server(&folder).env("TOKEN", "hunter2")).await,
        "The MCP server s did not start: it ended with exit status: 3; it last printed: cannot \
         start with [redacted]."
    );
    let missing = McpServer::command("s", "/no/such/program");
    assert!(failure(missing).await.contains("/no/such/program cannot be run"));
    let silent = McpServer::command("s", "sh").args(["-c", "cat >/dev/null; true"]);
    assert!(failure(silent.start_timeout(Duration::from_millis(50))).await.contains("no answer"));
}

#[tokio::test]
async fn a_dead_server_fails_calls_at_once_comes_back_and_replays_nothing() {
    let folder = tempdir().unwrap();
    let tools = server(&folder).start().await.unwrap();
    let broken = folder.path().join("broken");
    fs::write(&broken, "").unwrap();
    assert!(ask(&tools, "s__die").await.unwrap_err().contains("may or may not have taken effect"));

    let down =
        async || ask(&tools, "s__pid").await.err().filter(|why| why.contains("cannot start"));
    assert!(eventually(down).await.contains("The call was not made"));
    fs::remove_file(broken).unwrap();
    eventually(async || ask(&tools, "s__pid").await.ok()).await;
    assert_eq!(log(&folder), "start\ndie\nstart\n");
}

#[tokio::test]
async fn a_dropped_call_is_cancelled_and_the_server_goes_on() {
    let folder = tempdir().unwrap();
    let tools = server(&folder).start().await.unwrap();
    let before = ask(&tools, "s__pid").await.unwrap();
    tokio::select! {
        result = ask(&tools, "s__hang") => panic!("it answered: {result:?}"),
        () = eventually(async || log(&folder).contains("hang").then_some(())) => {}
    }
    eventually(async || log(&folder).contains("cancelled").then_some(())).await;
    assert_eq!(ask(&tools, "s__pid").await.unwrap(), before);
}

#[tokio::test]
async fn a_server_that_stops_answering_is_replaced() {
    let folder = tempdir().unwrap();
    let patience = Duration::from_secs(1);
    let impatient = server(&folder).start_timeout(patience).call_timeout(patience);
    let tools = eventually(async || impatient.clone().start().await.ok()).await;
    assert!(ask(&tools, "s__freeze").await.unwrap_err().contains("took longer than 1s"));
    eventually(async || ask(&tools, "s__pid").await.ok()).await;
}

#[tokio::test]
async fn one_process_serves_every_call_and_ends_with_its_last_tool() {
    let folder = tempdir().unwrap();
    let life = folder.path().join("life");
    assert!(std::process::Command::new("mkfifo").arg(&life).status().unwrap().success());
    let ended = tokio::task::spawn_blocking(|| fs::File::open(life)?.read(&mut [0]));
    let tools = server(&folder).start().await.unwrap();
    let shared = tools.clone();
    let (first, second) = tokio::join!(ask(&tools, "s__pid"), ask(&shared, "s__pid"));
    assert_eq!(first.unwrap(), second.unwrap());
    drop(tools);
    ask(&shared, "s__pid").await.unwrap();
    drop(shared);
    assert_eq!(ended.await.unwrap().unwrap(), 0);
    assert_eq!(log(&folder), "start\n");
}

#[tokio::test]
async fn headers_are_sent_and_a_refusal_repeats_neither_them_nor_the_url() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp?key=hunter3", listener.local_addr().unwrap());
    let server = McpServer::url("s", url).header("authorization", "Bearer hunter2");
    let (request, error) = tokio::join!(refuse_once(listener, "bad hunter2"), failure(server));
    assert!(request.contains("authorization: Bearer hunter2"));
    assert!(error.contains("403") && !error.contains("hunter"), "{error}");
}
