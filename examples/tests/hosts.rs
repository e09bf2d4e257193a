//! Runs the examples that embed Oda in a web server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

struct Host {
    child: Child,
    address: String,
}

impl Host {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address: line.replace("listening on http://", "") }
    }

    fn send(&self, request: &str, cookie: &str, body: &str) -> BufReader<TcpStream> {
        let (mut socket, length) = (TcpStream::connect(&self.address).unwrap(), body.len());
        let headers = format!("cookie: {cookie}\r\ncontent-length: {length}");
        socket
            .write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())
            .unwrap();
        BufReader::new(socket)
    }

    /// The status and the JSON.
    fn call(&self, request: &str, cookie: &str, body: &str) -> (u16, Value) {
        let mut response = String::new();
        self.send(request, cookie, body).read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn line_with(response: &mut impl BufRead, part: &str) -> String {
    response.lines().map(Result::unwrap).find(|line| line.contains(part)).unwrap()
}

#[test]
fn in_the_axum_shop_only_the_manager_approves_a_customers_refund() {
    let shop = Host::start(Command::new(env!("CARGO_BIN_EXE_axum_host")).arg("127.0.0.1:0"));
    let [customer, manager] = ["customer-1", "manager"].map(|user| {
        let mut response = shop.send(&format!("POST /sign-in/{user}"), "", "");
        line_with(&mut response, "set-cookie").split([' ', ';']).nth(1).unwrap().to_owned()
    });
    assert_eq!(shop.call("POST /assistant/v1/chats", "session=guess", "").0, 401);
    let (_, chat) = shop.call("POST /assistant/v1/chats", &customer, "");
    let chat = format!("/assistant/v1/chats/{}", chat["id"].as_str().unwrap());
    let mut stream = shop.send(&format!("GET {chat}/stream"), &customer, "");
    shop.call(&format!("POST {chat}/messages"), &customer, r#"{"text": "Refund me"}"#);
    line_with(&mut stream, "request_opened");

    let (_, inbox) = shop.call("GET /assistant/v1/requests", &manager, "");
    let id = inbox["requests"][0]["id"].as_str().unwrap();
    let (decide, approve) =
        (format!("POST /assistant/v1/requests/{id}/decision"), r#"{"choice": "approve"}"#);
    assert_eq!(shop.call(&decide, &customer, approve).0, 403);
    assert_eq!(shop.call("GET /refunds", "", "").1, json!([]));
    assert_eq!(shop.call(&decide, &manager, approve).0, 200);
    line_with(&mut stream, "turn_ended");
    let refunds = json!(["Order 1042 was refunded to customer-1 in EUR."]);
    assert_eq!(shop.call("GET /refunds", "", "").1, refunds);
}

#[test]
fn at_the_actix_web_desk_a_webhook_finishes_a_call_after_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_actix_web_host"));
    command.arg("127.0.0.1:0").arg(folder.path());
    let desk = Host::start(&mut command);
    assert_eq!(desk.call("GET /tickets/7", "", "").0, 404);
    assert_eq!(desk.call("POST /tickets/7/notes", "", "The customer is in Lisbon.").0, 200);
    assert_eq!(desk.call("GET /tickets/7", "", ""), (200, json!({})));
    let (_, waiting) = desk.call("POST /tickets/7/messages", "", "Where is my parcel?");
    drop(desk);

    let desk = Host::start(&mut command);
    let webhook = format!("POST /webhooks/carrier/{}", waiting["waiting_for"][0].as_str().unwrap());
    for _ in 0..2 {
        assert_eq!(desk.call(&webhook, "", "Friday.").0, 200);
    }
    assert_eq!(desk.call("GET /tickets/7", "", "").1["answer"], "The carrier says: Friday.");
}
