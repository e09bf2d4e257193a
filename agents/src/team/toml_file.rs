//! TOML as people save it, and errors that point into it.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use serde::de::DeserializeOwned;

const FILE_BYTES: u64 = 8 << 20;

/// The parser's words, and ours.
const WORDING: [(&str, &str); 6] = [
    ("unknown field", "unknown key"),
    ("missing field", "missing key"),
    ("a nonzero u32", "a whole number, 1 or more"),
    ("a nonzero u64", "a whole number, 1 or more"),
    ("expected u32", "expected a whole number"),
    ("expected u64", "expected a whole number"),
];

/// What is wrong with a team. It displays as one line, and holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct TeamError {
    /// The team file, if there is one.
    pub path: Option<PathBuf>,
    /// The line at fault, counting from 1, if it is one line's fault.
    pub line: Option<usize>,
    /// What is wrong.
    pub problem: String,
}

impl Display for TeamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.line) {
            (Some(path), Some(line)) => write!(f, "{}, line {line}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, _) => {}
        }
        write!(f, "{}.", self.problem)
    }
}

/// The text of a team file, or of the load tester's scenario file. The built-in team's is empty.
#[doc(hidden)]
#[derive(Default, derive_more::Debug)]
#[debug("TomlFile {{ .. }}")] // Its text may hold a secret.
pub struct TomlFile {
    pub(super) path: Option<PathBuf>,
    pub(super) canonical_path: Option<PathBuf>,
    text: String,
}

impl TomlFile {
    pub fn new(text: &str, path: &Path) -> Self {
        // Texts that span lines must be the same however the file was saved.
        let text = text.replace("\r\n", "\n");
        Self { path: Some(path.to_owned()), canonical_path: path.canonicalize().ok(), text }
    }

    /// Reads `path`, which errors call `what`.
    pub fn read(path: &Path, what: &str) -> Result<Self, TeamError> {
        let read = || {
            let mut text = String::new();
            DecodeReaderBytes::new(File::open(path)?).take(FILE_BYTES).read_to_string(&mut text)?;
            match text.len() as u64 {
                FILE_BYTES => Err(io::ErrorKind::FileTooLarge.into()),
                _ => io::Result::Ok(text),
            }
        };
        read().map(|text| Self::new(&text, path)).map_err(|error| {
            Self::new("", path).error(None, format!("{what} cannot be read: {error}"))
        })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, TeamError> {
        toml::from_str(&self.text).map_err(|error| {
            let reworded = |text: String, (serdes, ours): &(&str, &str)| text.replace(serdes, ours);
            let mut problem = WORDING.iter().fold(error.message().to_owned(), reworded);
            let near = error.span().and_then(|span| self.text.get(span.start..)?.lines().next());
            if let Some(odd) = near.and_then(|rest| rest.chars().find(is_typographic)) {
                let code = u32::from(odd);
                problem +=
                    &format!(". The line holds U+{code:04X}, which is no plain space or quote");
            }
            self.error(error.span(), problem)
        })
    }

    pub fn error(&self, span: Option<Range<usize>>, problem: impl Display) -> TeamError {
        let before = |span: Range<usize>| self.text.bytes().take(span.start);
        let line = span.map(|span| 1 + before(span).filter(|byte| *byte == b'\n').count());
        let problem = problem.to_string().replace(char::is_control, " ");
        let problem = problem.trim_end_matches(['.', ' ']).to_owned();
        TeamError { path: self.path.clone(), line, problem }
    }
}

/// Whether `c` looks like a space or a quote, as word processors and web pages write them.
fn is_typographic(c: &char) -> bool {
    !c.is_ascii() && c.is_whitespace() || matches!(c, '\u{200b}' | '‘' | '’' | '“' | '”')
}
