//! `oda serve` as its operator meets it.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::user::{PATIENCE, User, assert_in_order, json_lines};

pub(crate) const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

pub(crate) struct Server {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    address: String,
    pub(crate) token: String,
}

impl Server {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let ready = output.next().unwrap().unwrap();
        let address = ready.strip_prefix("listening on http://").unwrap().to_owned();
        Self { child, output, address, token: "secret-token".into() }
    }

    pub(crate) fn with_token(user: &User, flags: &[&str]) -> Self {
        Self::start(user.command(&SERVE).args(flags).env("ODA_TOKEN", "secret-token"))
    }

    pub(crate) fn send(&self, request: &str, body: &str) -> BufReader<TcpStream> {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let (token, length) = (&self.token, body.len());
        let headers = format!(
            "authorization: Bearer {token}\r\norigin: https://app.example.com\r\ncontent-length: {length}"
        );
        socket
            .write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())
            .unwrap();
        BufReader::new(socket)
    }

    pub(crate) fn call(&self, request: &str, body: &str) -> Value {
        let response = std::io::read_to_string(self.send(request, body)).unwrap();
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    pub(crate) fn open(&self) -> String {
        format!("/v1/chats/{}", self.call("POST /v1/chats", "")["id"].as_str().unwrap())
    }

    /// Opens a chat that waits for its review, and gives it with its open stream.
    fn planned(&self) -> (String, BufReader<TcpStream>) {
        let chat = self.open();
        self.call(&format!("POST {chat}/messages"), r#"{"text": "/plan secret-task"}"#);
        let mut stream = self.send(&format!("GET {chat}/stream"), "");
        assert!((&mut stream).lines().any(|line| line.unwrap().contains("request_opened")));
        (chat, stream)
    }

    /// Checks that SIGTERM ends it well, and gives its log.
    fn terminate(mut self) -> String {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        let log = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        assert_eq!(self.child.wait().unwrap().code(), Some(0), "{log}");
        log
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn with_no_token_given_it_makes_one_and_prints_it() {
    let user = User::demo();
    let mut server = Server::start(&mut user.command(&SERVE));
    assert_eq!(server.call("GET /v1/me", "")["code"], "unauthorized");
    server.token = server.output.next().unwrap().unwrap().replace("token: ", "");
    assert_eq!(server.token.len(), 48);
    assert_eq!(server.call("GET /v1/me", "")["user"], "default");
}

#[test]
fn the_team_files_users_have_their_own_tokens() {
    let user = User::new(&["--config", "../team.toml"]);
    let team = "models.m.api = 'demo'\nagents.main.model = 'm'\nusers.ops.token_env = 'OPS_TOKEN'";
    user.write("team.toml", team);
    let mut server = Server::start(user.command(&SERVE).env("OPS_TOKEN", "secret-token"));
    assert_eq!(server.call("GET /v1/me", "")["user"], "ops");
    server.child.kill().unwrap();
    assert!(server.output.next().is_none());
}

#[test]
fn sigterm_drains_a_kill_loses_nothing_and_the_log_holds_no_secret() {
    let user = User::demo().with_data();
    let server = Server::with_token(&user, &["--log-format", "json"]);
    let (first, mut stream) = server.planned();
    let log = server.terminate();
    stream.read_to_end(&mut Vec::new()).unwrap();
    assert!(!log.contains("secret"), "{log}");
    let is_message =
        |line: &Value| line["route"] == "/v1/chats/{id}/messages" && line["status"] == 200;
    assert!(json_lines(&log).iter().any(is_message), "{log}");

    let (second, _) = Server::with_token(&user, &[]).planned();
    let server = Server::with_token(&user, &[]);
    for chat in [first, second] {
        assert_eq!(server.call(&format!("GET {chat}"), "")["requests"][0]["kind"], "review");
    }
    assert_eq!(user.chats().len(), 2);
    assert_eq!(server.terminate(), "");
}

#[test]
fn agents_get_a_workspace_only_when_one_is_named() {
    for (flags, reads) in [(&[][..], false), (&["--workspace", "."], true)] {
        let user = User::demo();
        let server = Server::with_token(&user, flags);
        let events = server.call(&format!("GET {}/events", server.planned().0), "").to_string();
        assert_eq!(events.contains("The lamp is blue."), reads);
        assert!(!events.contains(user.path("work").to_str().unwrap()));
    }
}

#[test]
fn retention_deletes_an_idle_chat_and_keeps_one_that_waits() {
    let user = User::demo();
    let waiting = Server::with_token(&user, &[]).planned().0;
    let server = Server::with_token(&user, &["--retention", "2s"]);
    let idle = server.open();
    while server.call(&format!("GET {idle}"), "")["code"] != "not_found" {
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(server.call(&format!("GET {waiting}"), "")["status"], "waiting");
}

#[test]
fn its_flags_set_origins_and_limits() {
    let (user, origin) = (User::demo(), "HTTPS://App.Example.com:443/");
    let server =
        Server::with_token(&user, &["--allow-origin", origin, "--limit", "user_streams=1"]);
    let (chat, _stream) = server.planned();
    let response = std::io::read_to_string(server.send(&format!("GET {chat}/stream"), "")).unwrap();
    let parts = ["429", "access-control-allow-origin: https://app.example.com", "user_streams"];
    assert_in_order(&response, &parts);
}

#[test]
fn a_wrong_setting_stops_it_with_the_cause() {
    let user = User::demo();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    user.run(&["serve", "--listen", &address]).refused(&["Cannot listen on", &address]);
    user.run(&["serve", "--limit", "streams=1"]).refused(&["no limit streams", "user_streams"]);
    for flags in [["--allow-origin", "*"], ["--retention", "0s"], ["--retention", "30"]] {
        assert_eq!(user.run(&[&SERVE[..], &flags].concat()).code, Some(2));
    }
    for (variable, value, cause) in [
        ("ODA_TOKEN", " ", "ODA_TOKEN is empty"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "not a url", "must be a URL"),
    ] {
        let output = user.command(&SERVE).env(variable, value).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause)
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn it_takes_all_the_open_files_that_it_may() {
    let user = User::demo();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -Sn 200 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_oda")]);
    shell.args(SERVE).args(&user.flags).env_clear().env("HOME", user.path(""));
    let server = Server::start(shell.stdout(std::process::Stdio::piped()));
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", server.child.id())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let files: Vec<_> = files.split_whitespace().collect();
    assert_eq!(files[0], files[1]);
}

#[test]
fn spans_go_to_the_collector_without_the_prompt() {
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", collector.local_addr().unwrap());
    let (sender, exports) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for socket in collector.incoming() {
            let mut socket = BufReader::new(socket.unwrap());
            let head =
                (&mut socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let head: Vec<_> = head.collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            socket.read_exact(&mut body).unwrap();
            sender.send(head.join("\n") + &String::from_utf8_lossy(&body)).unwrap();
            let answer = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
            socket.get_mut().write_all(answer.as_bytes()).unwrap();
        }
    });
    let user = User::demo();
    let mut command = user.command(&SERVE);
    command.args(["--workspace", "."]).env("ODA_TOKEN", "secret-token");
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "team=7");
    let server = Server::start(&mut command);
    server.planned();
    assert_eq!(server.terminate(), "");

    let exported: String = exports.try_iter().collect();
    let request = ["POST /v1/traces", "application/x-protobuf", "team: 7", "service.name"];
    let spans =
        ["invoke_agent main", "chat demo", "execute_tool read_file", "gen_ai.request.model"];
    for part in request.into_iter().chain(spans) {
        assert!(exported.contains(part), "{part} in {exported}");
    }
    // In protobuf: the key, and then a value (2) that is an array (5) of one (1) string (1).
    let reasons = "gen_ai.response.finish_reasons\x12\x0f\x2a\x0d\x0a\x0b\x0a\x09tool_call";
    assert!(exported.contains(reasons), "{exported:?}");
    assert!(!exported.contains("secret") && !exported.contains("lamp"));
}

#[test]
#[ignore = "needs curl and jq"]
fn the_curl_walk_of_the_docs_approves_a_plan() {
    let page = include_str!("../../docs/http.md");
    let walk = page.split("```sh\n").nth(2).unwrap().split_once("```").unwrap().0;
    let user = User::demo();
    let server = Server::with_token(&user, &[]);
    let walk = walk.replace("127.0.0.1:7420", &server.address);
    let output =
        Command::new("bash").args(["-euc", &walk]).env("ODA_TOKEN", &server.token).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let parts = [
        "Plan mode on.",
        "# Plan: Add a changelog",
        "feedback: Keep it short",
        "default",
        "carrying it out",
    ];
    assert_in_order(&String::from_utf8_lossy(&output.stdout), &parts);
}
