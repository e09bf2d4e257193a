//! An OpenAI-compatible server on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

pub(crate) enum Answer {
    Say(String),
    /// Says these words, and stops at its output limit.
    Cut(&'static str),
    Call(&'static str, Value),
    /// Several calls in one reply.
    Calls(Vec<(&'static str, Value)>),
    /// Streams these words, and then nothing until the client hangs up.
    Stall(&'static str),
    Refuse(u16, &'static str),
    /// A 429, with these seconds as its `Retry-After`.
    Limit(Option<u64>),
}

pub(crate) fn say(text: impl Into<String>) -> Answer {
    Answer::Say(text.into())
}

/// The body of one request, and its `authorization` header in lower case.
#[derive(Clone)]
pub(crate) struct Asked(Value, pub(crate) Option<String>);

impl Asked {
    fn messages(&self) -> &[Value] {
        self.0["messages"].as_array().unwrap()
    }

    /// The text of the newest message.
    pub(crate) fn last(&self) -> String {
        match &self.messages().last().unwrap()["content"] {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            text => text.as_str().unwrap().to_owned(),
        }
    }

    pub(crate) fn results(&self) -> usize {
        self.messages().iter().filter(|message| message["role"] == "tool").count()
    }

    pub(crate) fn is_helper(&self) -> bool {
        !self.0["tools"]
            .as_array()
            .unwrap()
            .iter()
            .any(|tool| tool["function"]["name"] == "delegate")
    }

    /// What first stands between `open` and `close` in the messages.
    pub(crate) fn between(&self, open: &str, close: &str) -> String {
        let messages = self.0["messages"].to_string();
        messages.split_once(open).unwrap().1.split_once(close).unwrap().0.to_owned()
    }

    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.0["messages"].to_string().contains(text)
    }
}

pub(crate) struct Mock {
    pub(crate) url: String,
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl Mock {
    pub(crate) fn start(answer: impl Fn(&Asked) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let asked = Arc::<Mutex<Vec<Asked>>>::default();
        let shared = Arc::new((answer, asked.clone()));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || {
                    let asked = read(&stream)?;
                    shared.1.lock().unwrap().push(asked.clone());
                    write(&stream, shared.0(&asked))
                });
            }
        });
        Self { url, asked }
    }

    /// Answers each message with its own text.
    pub(crate) fn echo() -> Self {
        Self::start(|asked| say(format!("Heard <{}>", asked.last())))
    }

    /// Drops the requests so far, and says how many they were.
    pub(crate) fn forget(&self) -> usize {
        self.asked.lock().unwrap().drain(..).count()
    }

    pub(crate) fn asked(&self) -> Vec<Asked> {
        self.asked.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> io::Result<Asked> {
    let (mut reader, mut length, mut key) = (BufReader::new(stream), 0, None);
    for line in reader.by_ref().lines() {
        let line = line?.to_lowercase();
        match line.strip_prefix("content-length: ") {
            Some(bytes) => length = bytes.parse().unwrap(),
            None if line.is_empty() => break,
            None => key = key.or(line.strip_prefix("authorization: ").map(str::to_owned)),
        }
    }
    Ok(Asked(serde_json::from_reader(reader.take(length))?, key))
}

fn write(mut stream: &TcpStream, answer: Answer) -> io::Result<()> {
    let head = |status, kind| {
        format!("HTTP/1.1 {status} Mock\r\ncontent-type: {kind}\r\nconnection: close\r\n\r\n")
    };
    let chunk = |delta: Value, finish: Option<&str>| {
        format!(
            "data: {}\n\n",
            json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": finish }] })
        )
    };
    let words = |text: &str| -> String {
        text.split_inclusive(' ').map(|word| chunk(json!({ "content": word }), None)).collect()
    };
    let events = head(200, "text/event-stream");
    let body = match answer {
        Answer::Say(text) => words(&text) + &chunk(json!({}), Some("stop")),
        Answer::Cut(text) => words(text) + &chunk(json!({}), Some("length")),
        Answer::Call(name, arguments) => {
            return write(stream, Answer::Calls(vec![(name, arguments)]));
        }
        Answer::Calls(calls) => {
            let call = |(index, (name, arguments)): (usize, &(&str, Value))| {
                let function = json!({ "name": name, "arguments": arguments.to_string() });
                json!({ "index": index, "id": format!("call{index}"), "function": function })
            };
            let calls: Vec<_> = calls.iter().enumerate().map(call).collect();
            chunk(json!({ "tool_calls": calls }), Some("tool_calls"))
        }
        Answer::Stall(text) => {
            stream.write_all((events + &words(text)).as_bytes())?;
            return stream.read_to_end(&mut Vec::new()).map(drop);
        }
        Answer::Limit(seconds) => {
            let hint = seconds.map(|it| format!("retry-after: {it}\r\n")).unwrap_or_default();
            return write!(stream, "HTTP/1.1 429 Mock\r\n{hint}connection: close\r\n\r\n");
        }
        Answer::Refuse(status, message) => {
            let error = json!({ "error": { "message": message } });
            return write!(stream, "{}{error}", head(status, "application/json"));
        }
    };
    let usage = json!({ "choices": [], "usage": { "prompt_tokens": 30, "completion_tokens": 4 } });
    stream.write_all(format!("{events}{body}data: {usage}\n\ndata: [DONE]\n\n").as_bytes())
}
