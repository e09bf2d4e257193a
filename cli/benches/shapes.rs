//! The CPU of a step and the peak memory, for chats of many shapes in each wire format:
//! `cargo bench -p oda-cli --bench shapes`.
//!
//! Each case is a run of `oda load` whose chats read real files, against a model on loopback. An
//! argument picks cases by name, `ODA_BINARY` names another binary, and `ODA_STORE` a database.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

const FILES: usize = 40;
const CODE: &str = concat!(include_str!("commands.rs"), include_str!("streams.rs"));
const OTHER_SCRIPTS: &str = "Проверка \"пути\" к файлу.\n\tファイルを読み込みます。مرحبا 🦀\n";

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    chats: usize,
    /// How many chats run one after another in the place of each.
    cycles: usize,
    steps: usize,
    calls: usize,
    text: &'static str,
    file_bytes: usize,
    reply_bytes: usize,
    /// Whether the first file is a picture of 300 KB.
    has_picture: bool,
    mcp_tools: usize,
    window_tokens: usize,
}

const USUAL: Shape = Shape {
    name: "8KB",
    chats: 100,
    cycles: 1,
    steps: 40,
    calls: 1,
    text: CODE,
    file_bytes: 8_000,
    reply_bytes: 0,
    has_picture: false,
    mcp_tools: 0,
    window_tokens: 10_000_000,
};

/// Its window fills in about 30 steps, and with replies, which only a summary can shorten.
const COMPACTED: Shape =
    Shape { chats: 10, file_bytes: 200, reply_bytes: 4_000, window_tokens: 50_000, ..USUAL };

const SHAPES: [Shape; 10] = [
    USUAL,
    Shape { name: "2KB", file_bytes: 2_000, ..USUAL },
    Shape { name: "48KB", file_bytes: 48_000, chats: 25, ..USUAL },
    Shape { name: "scripts", text: OTHER_SCRIPTS, ..USUAL },
    Shape { name: "8-calls", calls: 8, file_bytes: 1_000, ..USUAL },
    Shape { name: "replies", reply_bytes: 8_000, file_bytes: 200, ..USUAL },
    Shape { name: "picture", has_picture: true, ..USUAL },
    Shape { name: "80-tools", mcp_tools: 80, ..USUAL },
    Shape { name: "compacted-once", steps: 50, cycles: 60, ..COMPACTED },
    Shape { name: "compacted-often", steps: 3_000, ..COMPACTED },
];

impl Shape {
    fn text(&self, skipped: usize, bytes: usize) -> String {
        let mut text = String::new();
        for character in self.text.chars().cycle().skip(skipped * 997 % self.text.len()) {
            if text.len() >= bytes {
                break;
            }
            text.push(character);
        }
        text
    }

    fn write_files(&self, folder: &Path, api: &str, address: &str) {
        fs::create_dir(folder.join("files")).unwrap();
        for number in 0..FILES {
            fs::write(folder.join(format!("files/{number}")), self.text(number, self.file_bytes))
                .unwrap();
        }
        let mut png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x04\0\0\0\x04\0".to_vec();
        png.extend(std::iter::repeat_with(|| fastrand::u8(..)).take(300_000).chain(*b"IEND"));
        fs::write(folder.join("files/picture"), png).unwrap();
        let (window, mcp) = (self.window_tokens, if self.mcp_tools > 0 { "'many'" } else { "" });
        let team = format!(
            "models.mock = {{ api = '{api}', name = 'mock', base_url = 'http://{address}/v1', images = true, context_tokens = {window} }}
            mcp.many.url = 'http://{address}/mcp'
            agents.main = {{ model = 'mock', tools = ['read_file', {mcp}] }}
            limits = {{ turn_steps = 100000, tree_steps = 100000, turn_tokens = 10000000000 }}"
        );
        fs::write(folder.join("team.toml"), team).unwrap();
        fs::write(
            folder.join("scenario.toml"),
            "messages = ['Go.']\n[[agents.main]]\nsay = 'Done.'",
        )
        .unwrap();
    }

    /// The text and the calls that follow the request `body`. Each text names its step.
    fn reply(&self, body: &[u8]) -> (String, Vec<(String, Value)>) {
        let named = memchr::memmem::rfind(body, b"@step ").map(|at| &body[at + 6..][..6]);
        let step: usize =
            named.map_or(0, |digits| str::from_utf8(digits).unwrap().parse().unwrap());
        if memchr::memmem::find(&body[..body.len().min(2_000)], b"You summarise").is_some() {
            return (format!("So far, @step {step:06}"), Vec::new());
        }
        let call = |nth: usize| {
            let file = (step * self.calls + nth) % FILES;
            let path =
                if self.has_picture && step == 0 { "picture".into() } else { file.to_string() };
            (format!("call_{step}_{nth}"), json!({ "path": path }))
        };
        let calls = if step < self.steps { self.calls } else { 0 };
        (
            format!("{}@step {:06}", self.text(step, self.reply_bytes), step + 1),
            (0..calls).map(call).collect(),
        )
    }

    fn events(&self, path: &str, body: &[u8]) -> Vec<Value> {
        let ((text, calls), tokens) = (self.reply(body), body.len() / 4);
        let (calls, usage) = (calls.into_iter().enumerate(), json!({ "input_tokens": tokens }));
        let mut events = Vec::new();
        if path.ends_with("messages") {
            events.push(json!({ "type": "message_start", "message": { "usage": usage } }));
            events.push(json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": text } }));
            for (nth, (id, input)) in calls {
                let block =
                    json!({ "type": "tool_use", "id": id, "name": "read_file", "input": input });
                events.push(json!({ "type": "content_block_start", "index": nth + 1, "content_block": block }));
                events.push(json!({ "type": "content_block_stop", "index": nth + 1 }));
            }
            events.push(json!({ "type": "message_stop" }));
        } else if path.ends_with("responses") {
            events.push(
                json!({ "type": "response.output_text.delta", "output_index": 0, "delta": text }),
            );
            for (nth, (id, input)) in calls {
                let item = json!({ "type": "function_call", "call_id": id, "name": "read_file", "arguments": input.to_string() });
                events.push(json!({ "type": "response.output_item.done", "output_index": nth + 1, "item": item }));
            }
            events.push(json!({ "type": "response.completed", "response": { "usage": usage } }));
        } else {
            let calls = calls.map(|(nth, (id, input))| {
                json!({ "index": nth, "id": id, "function": { "name": "read_file", "arguments": input.to_string() } })
            });
            let choice = json!({ "delta": { "content": text, "tool_calls": Vec::from_iter(calls) }, "finish_reason": "stop" });
            events.push(json!({ "choices": [choice], "usage": { "prompt_tokens": tokens } }));
        }
        events
    }

    fn mcp(&self, request: &Value) -> Value {
        let fields = (0..30).map(|nth| {
            (
                format!("field_{nth}"),
                json!({ "type": "string", "description": self.text(nth, 150) }),
            )
        });
        let schema = json!({ "type": "object", "properties": Value::from_iter(fields) });
        let tools = (0..self.mcp_tools)
            .map(|nth| json!({ "name": format!("tool_{nth}"), "inputSchema": schema }));
        let result = match request["method"].as_str() {
            Some("initialize") => {
                json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "many", "version": "1" } })
            }
            Some("tools/list") => json!({ "tools": Vec::from_iter(tools) }),
            _ => {
                return json!({ "jsonrpc": "2.0", "id": request["id"], "error": { "code": -32601, "message": "No such method." } });
            }
        };
        json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })
    }

    fn serve(&self, socket: &TcpStream) -> Option<()> {
        let (mut reader, mut body) = (BufReader::new(socket), Vec::new());
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                reader.read_line(&mut head).ok().filter(|bytes| *bytes > 0)?;
            }
            body.resize(
                head.lines()
                    .find_map(|line| line.strip_prefix("content-length: "))?
                    .parse()
                    .ok()?,
                0,
            );
            reader.read_exact(&mut body).ok()?;
            let (kind, answer) = match head.split(' ').nth(1)? {
                "/mcp" => {
                    ("application/json", self.mcp(&serde_json::from_slice(&body).ok()?).to_string())
                }
                path => (
                    "text/event-stream",
                    self.events(path, &body).iter().map(|it| format!("data: {it}\n\n")).collect(),
                ),
            };
            let head = format!(
                "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {}",
                answer.len()
            );
            (&*socket).write_all(format!("{head}\r\n\r\n{answer}").as_bytes()).ok()?;
        }
    }

    fn measure(self, api: &str) -> String {
        let (listener, folder) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        self.write_files(folder.path(), api, &listener.local_addr().unwrap().to_string());
        std::thread::spawn(move || {
            for socket in listener.incoming().map(Result::unwrap) {
                std::thread::spawn(move || self.serve(&socket));
            }
        });
        let binary = std::env::var("ODA_BINARY").unwrap_or(env!("CARGO_BIN_EXE_oda").to_owned());
        let run = Command::new(binary)
            .args(
                "load --json --config team.toml --scenario scenario.toml --workspace files"
                    .split(' '),
            )
            .args(["--real-model", "--real-tools", "--chats", &self.chats.to_string()])
            .args(["--cycles", &self.cycles.to_string()])
            .current_dir(&folder)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&run.stdout) + String::from_utf8_lossy(&run.stderr);
        assert!(run.status.success(), "{said}");
        let report: Value = serde_json::from_slice(&run.stdout).unwrap();
        assert_eq!(report["steps"], self.chats * self.cycles * (self.steps + 1), "{said}");
        let figure = |name: &str| report[name].as_f64().unwrap();
        format!("{:5.0} µs {:4.0} MiB", figure("cpu_us_per_step"), figure("peak_rss_mib"))
    }
}

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let formats = ["openai", "openai-responses", "anthropic"];
    println!("{:16}{}", "", formats.map(|api| format!("{api:>20}")).concat());
    for shape in
        SHAPES.iter().filter(|it| chosen.is_empty() || chosen.iter().any(|name| name == it.name))
    {
        println!(
            "{:16}{}",
            shape.name,
            formats.map(|api| format!("{:>20}", shape.measure(api))).concat()
        );
    }
}
