//! The workspace's files, and a person's edits to them. No two lines of a run are the same.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::Tally;

/// The files that the model and the person work on. The last does not exist at first.
pub(crate) const PATHS: [&str; 3] = ["a.txt", "b.txt", "sub/a.txt"];

pub(crate) const EDITS: &[&str] = &[
    "the person appends a line",
    "the person inserts a line",
    "the person changes a line",
    "the person deletes a line",
    "the person saves with CRLF",
    "the person adds invalid UTF-8",
    "the person starts the file afresh",
];

/// The content of every file in a folder, by its path.
pub(crate) type Files = BTreeMap<String, Vec<u8>>;

pub(crate) struct Editor {
    folder: PathBuf,
    rng: Rng,
    lines: u32,
}

impl Editor {
    pub(crate) fn new(folder: PathBuf, rng: Rng) -> Self {
        fs::create_dir_all(folder.join("sub")).unwrap();
        let mut editor = Self { folder, rng, lines: 0 };
        for path in &PATHS[..2] {
            let content = [editor.line(b""), editor.line(b""), editor.line(" 世界".as_bytes())];
            fs::write(editor.folder.join(path), content.concat()).unwrap();
        }
        editor
    }

    /// Most lines are equally long, so that a change often keeps the file's size.
    fn line(&mut self, suffix: &[u8]) -> Vec<u8> {
        self.lines += 1;
        [format!("line-p{:04}", self.lines).as_bytes(), suffix, b"\n"].concat()
    }

    pub(crate) fn edit(&mut self, tally: &mut Tally) {
        let path = self.folder.join(self.rng.choice(PATHS).unwrap());
        let content = fs::read(&path).unwrap_or_default();
        let mut lines = Vec::from_iter(content.split_inclusive(|&b| b == b'\n').map(Vec::from));
        let edit = if lines.is_empty() { 0 } else { self.rng.usize(..EDITS.len()) };
        let at = self.rng.usize(..lines.len().max(1));
        match edit {
            0 => lines.push(self.line(b"")),
            1 => lines.insert(at, self.line(b"")),
            2 => lines[at] = self.line(b""),
            3 => drop(lines.remove(at)),
            4 => {
                lines = lines.iter().map(|line| [line.trim_ascii_end(), b"\r\n"].concat()).collect()
            }
            5 => lines.insert(at, self.line(b" caf\xe9")),
            _ => lines = vec![self.line(b""), self.line(b"")],
        }
        fs::write(path, lines.concat()).unwrap();
        tally.count(EDITS[edit]);
    }

    pub(crate) fn files(&self) -> Files {
        let mut files = Files::new();
        self.collect(&self.folder, &mut files);
        files
    }

    fn collect(&self, folder: &Path, files: &mut Files) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                self.collect(&path, files);
            } else {
                let name = path.strip_prefix(&self.folder).unwrap().to_str().unwrap();
                files.insert(name.to_owned(), fs::read(&path).unwrap());
            }
        }
    }
}
