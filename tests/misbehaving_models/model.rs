//! Draws the model's replies: sound work on the files, mixed with every kind of misbehaviour.

use std::collections::BTreeMap;

use fastrand::Rng;
use oda::provider::Format;
use serde_json::{Value, json};

use crate::Tally;
use crate::person::PATHS;
use crate::wire::{Call, Ending, Item, Reply, Request};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Misbehaviour {
    WrongType,
    ConvertibleType,
    UnknownField,
    MissingField,
    InvalidJson,
    Empty,
    Refused,
    RefusedWithCalls,
    Cut,
    CutWithCalls,
    BrokenStream,
    NameInPieces,
    UnknownTool,
    WriteAfterPlan,
    WriteWithItsRead,
    StaleRewrite,
    /// From a helper, or outside plan mode.
    MisplacedPlan,
}

impl Misbehaviour {
    pub(crate) fn possible_in(format: Format) -> impl Iterator<Item = Self> {
        let everywhere = [
            Self::WrongType,
            Self::ConvertibleType,
            Self::UnknownField,
            Self::MissingField,
            Self::InvalidJson,
            Self::Empty,
            Self::Refused,
            Self::RefusedWithCalls,
            Self::Cut,
            Self::CutWithCalls,
            Self::BrokenStream,
            Self::UnknownTool,
            Self::WriteAfterPlan,
            Self::WriteWithItsRead,
            Self::StaleRewrite,
            Self::MisplacedPlan,
        ];
        // The other formats have no event for part of a name.
        everywhere.into_iter().chain((format == Format::OpenAi).then_some(Self::NameInPieces))
    }

    pub(crate) fn label(self, format: Format) -> String {
        format!("{format:?}: {self:?}")
    }
}

pub(crate) struct Model {
    rng: Rng,
    format: Format,
    /// Commands are drawn only where they need no sandbox, which not every machine has.
    runs_commands: bool,
    serial: u32,
    /// The lines of each version of each file that it has read or written, oldest first. It keeps
    /// them across helpers, forks and compaction, where it has no right to rely on them.
    versions: BTreeMap<String, Vec<Vec<String>>>,
    /// The file that it read last.
    focus: &'static str,
    /// Set to make the same mistake several times in a row.
    repeats: Vec<Misbehaviour>,
}

impl Model {
    pub(crate) fn new(rng: Rng, format: Format, runs_commands: bool) -> Self {
        let (versions, repeats) = Default::default();
        Self { rng, format, runs_commands, serial: 0, versions, focus: PATHS[0], repeats }
    }

    /// A reply with text and nothing wrong.
    pub(crate) fn answer(&mut self) -> Reply {
        let reasoning = (self.rng.u8(..3) == 0).then(|| "Let me think.".to_owned());
        Reply { id: self.unique("r"), reasoning, text: self.unique("Answer "), ..Reply::default() }
    }

    pub(crate) fn reply(&mut self, request: &Request, planning: bool, tally: &mut Tally) -> Reply {
        self.remember_reads(request);
        let may_plan = planning && !request.is_from_helper() && !request.is_for_summary();
        let mut reply = self.answer();
        // Few requests allow the first two, so they get better odds.
        if request.is_from_helper() && self.rng.u8(..10) == 0 {
            self.repeats.push(Misbehaviour::MisplacedPlan);
        } else if may_plan && self.rng.u8(..6) == 0 {
            self.repeats.push(Misbehaviour::WriteAfterPlan);
        } else if self.repeats.is_empty() && self.rng.u8(..100) < 45 {
            let kinds = Misbehaviour::possible_in(self.format).filter(|kind| match kind {
                _ if request.is_for_summary() => {
                    use Misbehaviour::{BrokenStream, Cut, Empty, Refused};
                    [BrokenStream, Cut, Empty, Refused].contains(kind)
                }
                Misbehaviour::WriteAfterPlan => may_plan,
                Misbehaviour::MisplacedPlan => !may_plan,
                _ => true,
            });
            let kind = self.rng.choice(Vec::from_iter(kinds)).unwrap();
            self.repeats = vec![kind; if self.rng.u8(..10) == 0 { 3 } else { 1 }];
        }
        if let Some(kind) = self.repeats.pop() {
            tally.count(kind.label(self.format));
            self.misbehave(kind, &mut reply);
            if request.is_for_summary() {
                // A summary of only zero-width spaces is not yet recognised as empty.
                reply.text.retain(|c| c != '\u{200b}');
            }
        } else if !request.is_for_summary() {
            reply.calls = self.sound_calls(may_plan, request.is_from_helper());
        }
        if !reply.calls.is_empty() && self.rng.bool() {
            reply.text.clear();
        }
        reply
    }

    fn sound_calls(&mut self, may_plan: bool, is_helper: bool) -> Vec<Call> {
        match self.rng.u8(..20) {
            0..3 if may_plan => vec![self.plan()],
            0..3 => Vec::new(),
            3..11 => vec![self.read()],
            11..17 => vec![self.change()],
            17..19 => vec![self.change(), self.change(), self.read()],
            _ if is_helper => Vec::new(),
            _ => vec![self.call("delegate", json!({ "task": "Tidy the files." }))],
        }
    }

    fn misbehave(&mut self, kind: Misbehaviour, reply: &mut Reply) {
        match kind {
            Misbehaviour::WrongType => {
                let values = [json!(["a.txt"]), json!({ "text": "x" }), json!(true), Value::Null];
                let value = self.rng.choice(values).unwrap();
                reply.calls = vec![self.change_with(|arguments, field| arguments[field] = value)];
            }
            Misbehaviour::ConvertibleType => {
                let mut edit = self.edit_arguments();
                edit["replace_all"] = json!(self.rng.choice(["true", "False"]));
                let read = json!({ "path": self.focus, "offset": "1", "limit": 2.0 });
                reply.calls = vec![self.call("edit_file", edit), self.call("read_file", read)];
            }
            Misbehaviour::UnknownField => {
                let fields =
                    [("cwd", json!("sub")), ("append", json!(true)), ("dry_run", json!(1))];
                let (field, value) = self.rng.choice(fields).unwrap();
                reply.calls = vec![self.change_with(|arguments, _| arguments[field] = value)];
            }
            Misbehaviour::MissingField => {
                reply.calls = vec![self.change_with(|arguments, field| {
                    arguments.as_object_mut().unwrap().remove(field);
                })];
            }
            Misbehaviour::InvalidJson => {
                let mut call = self.change();
                let json = &call.arguments;
                call.arguments = match self.rng.u8(..6) {
                    0 => json.replacen("line-", r"\d line-", 1),
                    1 => json.replacen("line-", r"\ud83d line-", 1),
                    2 => json.replace('"', "'"),
                    3 => json.replace('}', ",}"),
                    4 => format!("[{json}]"),
                    _ => format!("```json\n{json}\n```"),
                };
                reply.calls = vec![call];
            }
            Misbehaviour::Empty => {
                reply.text = self.rng.choice(["", " \n", "\u{200b}"]).unwrap().into()
            }
            Misbehaviour::Refused => reply.ending = Ending::Refused,
            Misbehaviour::RefusedWithCalls => {
                (reply.calls, reply.ending) = (vec![self.change(), self.read()], Ending::Refused);
            }
            Misbehaviour::Cut => reply.ending = Ending::OutputLimit,
            Misbehaviour::CutWithCalls => {
                let mut cut = self.change();
                let end = cut.arguments.floor_char_boundary(self.rng.usize(..cut.arguments.len()));
                cut.arguments.truncate(end);
                let whole = self.rng.bool().then(|| self.change());
                reply.calls = whole.into_iter().chain([cut]).collect();
                reply.ending = Ending::OutputLimit;
            }
            Misbehaviour::BrokenStream => {
                let endings = [Ending::Closed, Ending::ClosedInsideEvent, Ending::ErrorEvent];
                reply.ending = self.rng.choice(endings).unwrap();
                reply.calls = Vec::from_iter((self.rng.u8(..4) > 0).then(|| self.change()));
            }
            Misbehaviour::NameInPieces => {
                (reply.calls, reply.splits_names) = (vec![self.change(), self.read()], true);
            }
            Misbehaviour::UnknownTool => {
                let names = ["Write_File", "write", "write_file2", "functions.write_file", "写"];
                let name = self.rng.choice(names).unwrap().to_owned();
                reply.calls = vec![Call { name, ..self.rewrite(self.focus, 0) }];
            }
            Misbehaviour::WriteAfterPlan => reply.calls = vec![self.plan(), self.change()],
            Misbehaviour::WriteWithItsRead => {
                reply.calls = vec![self.read(), self.rewrite(self.focus, 0)];
            }
            Misbehaviour::StaleRewrite => {
                let (path, age) = (self.rng.choice(PATHS).unwrap(), self.rng.usize(..4));
                reply.calls = vec![self.rewrite(path, age)];
            }
            Misbehaviour::MisplacedPlan => reply.calls = vec![self.plan()],
        }
    }

    /// Takes the lines that the newest results of `read_file` show.
    fn remember_reads(&mut self, request: &Request) {
        let newest = request.items.iter().rev().map_while(|item| match item {
            Item::Result { id, text } => Some((id, text)),
            _ => None,
        });
        for (result_id, text) in newest {
            let path = request.items.iter().find_map(|item| match item {
                Item::Call { id, name, arguments } if id == result_id && name == "read_file" => {
                    arguments["path"].as_str()
                }
                _ => None,
            });
            if let Some(path) = path {
                let lines = text.lines().filter(|line| line.starts_with("line-")).map(String::from);
                self.versions.entry(path.to_owned()).or_default().push(lines.collect());
            }
        }
    }

    /// The lines of the version that is `age` versions older than the newest that it knows.
    fn recall(&self, path: &str, age: usize) -> Vec<String> {
        let version = |all: &Vec<Vec<_>>| all[all.len().saturating_sub(age + 1)].clone();
        self.versions.get(path).map(version).unwrap_or_default()
    }

    fn unique(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{:04}", self.serial)
    }

    fn call(&mut self, name: &str, arguments: Value) -> Call {
        Call { id: self.unique("call_"), name: name.into(), arguments: arguments.to_string() }
    }

    fn plan(&mut self) -> Call {
        let plan = self.unique("# Plan ");
        self.call("exit_plan_mode", json!({ "plan": plan }))
    }

    fn read(&mut self) -> Call {
        self.focus = self.rng.choice(PATHS).unwrap();
        let mut arguments = json!({ "path": self.focus });
        if self.rng.u8(..5) == 0 {
            arguments[self.rng.choice(["offset", "limit"]).unwrap()] = json!(2);
        }
        self.call("read_file", arguments)
    }

    /// A well-formed call that changes the file that it read last.
    fn change(&mut self) -> Call {
        match self.rng.u8(..6) {
            0 if self.runs_commands => {
                let command = format!("echo {} >> {}", self.unique("line-m"), self.focus);
                self.call("shell", json!({ "command": command }))
            }
            0..3 => {
                let arguments = self.edit_arguments();
                self.call("edit_file", arguments)
            }
            _ => self.rewrite(self.focus, 0),
        }
    }

    /// A change whose arguments `spoil` has altered. It is given the name of one of them.
    fn change_with(&mut self, spoil: impl FnOnce(&mut Value, &str)) -> Call {
        let call = self.change();
        let mut arguments: Value = serde_json::from_str(&call.arguments).unwrap();
        let field = self.rng.choice(arguments.as_object().unwrap().keys()).unwrap().clone();
        spoil(&mut arguments, &field);
        Call { arguments: arguments.to_string(), ..call }
    }

    fn edit_arguments(&mut self) -> Value {
        let line = self.rng.choice(self.recall(self.focus, 0)).unwrap_or("line-p0001".into());
        let old_text = line.split(' ').next();
        json!({ "path": self.focus, "old_text": old_text, "new_text": self.unique("line-m") })
    }

    /// Writes a version back with a new line, and perhaps without one of its own.
    fn rewrite(&mut self, path: &str, age: usize) -> Call {
        let mut lines = self.recall(path, age);
        if !lines.is_empty() && self.rng.bool() {
            lines.remove(self.rng.usize(..lines.len()));
        }
        lines.insert(self.rng.usize(..=lines.len()), self.unique("line-m"));
        let content = lines.join("\n") + "\n";
        self.versions.entry(path.to_owned()).or_default().push(lines);
        self.call("write_file", json!({ "path": path, "content": content }))
    }
}
