//! What the files must hold: the person's edits, and exactly the changes that calls reported as done.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use crate::person::Files;

#[derive(Clone)]
struct Line {
    text: Vec<u8>,
    /// None for a new line, which may get either ending.
    ending: Option<Vec<u8>>,
}

impl fmt::Debug for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ending = self.ending.as_deref().unwrap_or_default();
        write!(f, "\"{}{}\"", self.text.escape_ascii(), ending.escape_ascii())
    }
}

#[derive(Debug)]
pub(super) struct Expected(BTreeMap<String, Vec<Line>>);

impl Expected {
    pub(super) fn new(files: Files) -> Self {
        let line = |line: &[u8]| {
            let (text, ending) = line.split_at(line.trim_ascii_end().len());
            Line { text: text.into(), ending: Some(ending.into()) }
        };
        let lines = |bytes: Vec<u8>| bytes.split_inclusive(|&b| b == b'\n').map(line).collect();
        Self(files.into_iter().map(|(path, bytes)| (path, lines(bytes))).collect())
    }

    /// Makes a call's change, and names what it did. `has_seen` says whether the agent knew a line.
    pub(super) fn apply(
        &mut self,
        tool: &str,
        arguments: &Value,
        has_seen: impl Fn(&str) -> bool,
    ) -> &'static str {
        let field = |name: &str| arguments[name].as_str().unwrap();
        match tool {
            "write_file" => self.write(field("path"), field("content"), has_seen),
            "edit_file" => self.edit(field("path"), field("old_text"), field("new_text")),
            "shell" => {
                let command = field("command").strip_prefix("echo ").unwrap();
                let (text, path) = command.split_once(" >> ").unwrap();
                let line = Line { text: text.into(), ending: Some("\n".into()) };
                self.0.entry(path.to_owned()).or_default().push(line);
                "a command is run"
            }
            _ => panic!("{tool} changes no file"),
        }
    }

    fn write(
        &mut self,
        path: &str,
        content: &str,
        has_seen: impl Fn(&str) -> bool,
    ) -> &'static str {
        let old = self.0.remove(path).unwrap_or_default();
        for line in &old {
            let is_seen = str::from_utf8(&line.text).is_ok_and(&has_seen);
            assert!(is_seen, "write_file lost {line:?} of {path}, which the agent had not seen");
        }
        let new = content.lines().map(|text| {
            let kept = old.iter().find(|line| line.text == text.as_bytes());
            kept.cloned().unwrap_or(Line { text: text.into(), ending: None })
        });
        self.0.insert(path.to_owned(), new.collect());
        if old.is_empty() { "a file is created" } else { "a file is replaced" }
    }

    /// The model edits only the word that starts a line.
    fn edit(&mut self, path: &str, old_text: &str, new_text: &str) -> &'static str {
        let mut lines = self.0.get_mut(path).into_iter().flatten();
        let line = lines.find(|line| line.text.starts_with(old_text.as_bytes()));
        let line = line.unwrap_or_else(|| panic!("{path} was edited, but has no {old_text}"));
        line.text.splice(..old_text.len(), new_text.bytes());
        "a file is edited"
    }

    /// Checks the files as they are, and takes them as the start of what follows.
    pub(super) fn compare(&mut self, files: Files) {
        let actual = Self::new(files);
        let fits = |(expected, actual): (&Line, &Line)| {
            expected.text == actual.text
                && (expected.ending.is_none() || expected.ending == actual.ending)
        };
        let mut pairs = self.0.values().zip(actual.0.values());
        let same = self.0.keys().eq(actual.0.keys())
            && pairs.all(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(fits));
        assert!(same, "the files should hold\n{:?}\nbut hold\n{:?}", self.0, actual.0);
        *self = actual;
    }
}
