//! Reads a request as strictly as the vendors' servers do.

use std::collections::{BTreeSet, VecDeque};

use oda::provider::Format;
use serde_json::Value;

use super::{Item, Request};

/// The error is the rule that the request breaks.
type Checked<T = ()> = Result<T, &'static str>;

pub(super) fn request(format: Format, path: &str, body: &[u8]) -> Checked<Request> {
    let body: Value = serde_json::from_slice(body).or(Err("the body is JSON"))?;
    require(body["model"].is_string() && body["stream"] == true, "a model is asked to stream")?;
    let mut request = Request::default();
    match (format, path) {
        (Format::OpenAi, "/v1/chat/completions") => request.read_chat(&body)?,
        (Format::OpenAiResponses, "/v1/responses") => request.read_responses(&body)?,
        (Format::Anthropic, "/v1/messages") => request.read_anthropic(&body)?,
        _ => return Err("the path is that of the format"),
    }
    request.check_order()?;
    Ok(request)
}

impl Request {
    fn read_chat(&mut self, body: &Value) -> Checked {
        for tool in optional_list(&body["tools"])? {
            require(tool["type"] == "function", "a tool is a function")?;
            self.add_tool(&tool["function"]["name"], &tool["function"]["parameters"])?;
        }
        for (index, message) in list(&body["messages"])?.iter().enumerate() {
            let content = &message["content"];
            match message["role"].as_str() {
                Some("system") => require(index == 0, "the system message comes first")?,
                Some("user") => self.items.push(Item::User(text(content)?)),
                Some("tool") => self.add_result(&message["tool_call_id"], content)?,
                Some("assistant") => {
                    let calls = optional_list(&message["tool_calls"])?;
                    if calls.is_empty() || !content.is_null() {
                        self.add_assistant(content)?;
                    }
                    for call in calls {
                        require(call["type"] == "function", "a call is of a function")?;
                        let function = &call["function"];
                        let arguments = parse(&function["arguments"])?;
                        self.add_call(&call["id"], &function["name"], arguments)?;
                    }
                }
                _ => return Err("a message has a known role"),
            }
        }
        Ok(())
    }

    fn read_responses(&mut self, body: &Value) -> Checked {
        for tool in optional_list(&body["tools"])? {
            require(tool["type"] == "function", "a tool is a function")?;
            self.add_tool(&tool["name"], &tool["parameters"])?;
        }
        let input = list(&body["input"])?;
        for (index, item) in input.iter().enumerate() {
            match (item["type"].as_str().unwrap_or("message"), item["role"].as_str()) {
                ("message", Some("user")) => self.items.push(Item::User(text(&item["content"])?)),
                ("message", Some("assistant")) => self.add_assistant(&item["content"])?,
                ("function_call", None) => {
                    self.add_call(&item["call_id"], &item["name"], parse(&item["arguments"])?)?;
                }
                ("function_call_output", None) => {
                    self.add_result(&item["call_id"], &item["output"])?;
                }
                ("reasoning", None) => {
                    let next = input.get(index + 1).unwrap_or(&Value::Null);
                    let is_output = next["type"] == "function_call" || next["role"] == "assistant";
                    require(is_output, "reasoning is followed by the item that it led to")?;
                    require(item["encrypted_content"].is_string(), "reasoning is sent whole")?;
                }
                _ => return Err("an item has a known type"),
            }
        }
        Ok(())
    }

    fn read_anthropic(&mut self, body: &Value) -> Checked {
        require(body["max_tokens"].is_u64(), "max_tokens is given")?;
        let markers = body.to_string().matches(r#""cache_control":"#).count();
        require(markers <= 4, "at most four blocks have cache_control")?;
        for tool in optional_list(&body["tools"])? {
            self.add_tool(&tool["name"], &tool["input_schema"])?;
        }
        let roles = ["user", "assistant"].into_iter().cycle();
        for (message, role) in list(&body["messages"])?.iter().zip(roles) {
            require(message["role"] == role, "the roles alternate")?;
            let blocks = list(&message["content"])?;
            for (index, block) in blocks.iter().enumerate() {
                match (role, block["type"].as_str()) {
                    ("user", Some("text")) => self.items.push(Item::User(text(&block["text"])?)),
                    ("user", Some("tool_result")) => {
                        self.add_result(&block["tool_use_id"], &block["content"])?;
                    }
                    ("assistant", Some("text")) => self.add_assistant(&block["text"])?,
                    ("assistant", Some("tool_use")) => {
                        self.add_call(&block["id"], &block["name"], block["input"].clone())?;
                    }
                    ("assistant", Some("thinking")) => {
                        require(block["signature"].is_string(), "thinking is signed")?;
                        require(index + 1 < blocks.len(), "thinking does not end a message")?;
                    }
                    _ => return Err("a block has a type that its role allows"),
                }
            }
        }
        Ok(())
    }

    fn add_tool(&mut self, name: &Value, schema: &Value) -> Checked {
        require(schema["type"] == "object", "a tool's schema is of an object")?;
        let earlier = self.tools.insert(identifier(name)?, schema.clone());
        require(earlier.is_none(), "tools have different names")
    }

    fn add_assistant(&mut self, content: &Value) -> Checked {
        text(content).map(|_| self.items.push(Item::Assistant))
    }

    fn add_call(&mut self, id: &Value, name: &Value, arguments: Value) -> Checked {
        require(arguments.is_object(), "a call's arguments are an object")?;
        self.items.push(Item::Call { id: identifier(id)?, name: identifier(name)?, arguments });
        Ok(())
    }

    fn add_result(&mut self, id: &Value, content: &Value) -> Checked {
        self.items.push(Item::Result { id: identifier(id)?, text: text(content)? });
        Ok(())
    }

    fn check_order(&self) -> Checked {
        const ANSWERED: &str = "a reply's calls are followed by their results, in order";
        require(matches!(self.items.first(), Some(Item::User(_))), "the user speaks first")?;
        let is_open = matches!(self.items.last(), Some(Item::User(_) | Item::Result { .. }));
        require(is_open, "the conversation ends with something to reply to")?;
        let (mut ids, mut unanswered) = (BTreeSet::new(), VecDeque::new());
        for item in &self.items {
            match item {
                Item::Call { id, .. } => {
                    require(ids.insert(id), "calls have different ids")?;
                    unanswered.push_back(id);
                }
                Item::Result { id, .. } => require(unanswered.pop_front() == Some(id), ANSWERED)?,
                Item::User(_) | Item::Assistant => require(unanswered.is_empty(), ANSWERED)?,
            }
        }
        require(unanswered.is_empty(), ANSWERED)
    }
}

fn require(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}

fn list(value: &Value) -> Checked<&[Value]> {
    let items = value.as_array().filter(|items| !items.is_empty());
    items.map(Vec::as_slice).ok_or("a list has items")
}

fn optional_list(value: &Value) -> Checked<&[Value]> {
    if value.is_null() { Ok(&[]) } else { list(value) }
}

/// Content that is a string, or a list of text parts.
fn text(content: &Value) -> Checked<String> {
    match content.as_str() {
        Some(text) if text.trim().is_empty() => Err("no text is blank"),
        Some(text) => Ok(text.to_owned()),
        None => list(content)?.iter().map(|part| text(&part["text"])).collect(),
    }
}

fn identifier(value: &Value) -> Checked<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let is_valid = |name: &&str| (1..=64).contains(&name.len()) && name.chars().all(is_plain);
    let name = value.as_str().filter(is_valid);
    name.map(String::from).ok_or("a name or id is 1 to 64 letters, digits, _ or -")
}

fn parse(arguments: &Value) -> Checked<Value> {
    let parsed = arguments.as_str().and_then(|json| serde_json::from_str(json).ok());
    parsed.ok_or("a call's arguments are JSON in a string")
}
