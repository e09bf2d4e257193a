//! A team file's text, and errors that point into it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use toml::Spanned;

use super::file::{Name, TeamFile};

const FILE_BYTES: u64 = 8 << 20;

/// The parser's words, and those of a team file.
const WORDING: [(&str, &str); 6] = [
    ("unknown field", "unknown key"),
    ("missing field", "missing key"),
    ("a nonzero u32", "a whole number, 1 or more"),
    ("a nonzero u64", "a whole number, 1 or more"),
    ("expected u32", "expected a whole number"),
    ("expected u64", "expected a whole number"),
];

/// What is wrong with a team. It displays as one line, and holds no secret.
#[derive(Debug, Clone, PartialEq, Eq)]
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

impl std::error::Error for TeamError {}

/// The built-in team has an empty source.
#[derive(Default)]
pub(super) struct Source {
    path: Option<PathBuf>,
    canonical_path: Option<PathBuf>,
    text: String,
}

impl Source {
    pub(super) fn new(text: &str, path: &Path) -> Self {
        Self {
            path: Some(path.to_owned()),
            canonical_path: path.canonicalize().ok(),
            // Instructions that span lines must be the same however the file was saved.
            text: text.replace("\r\n", "\n"),
        }
    }

    pub(super) fn read(path: &Path) -> Result<Self, TeamError> {
        let read = || {
            let mut text = String::new();
            DecodeReaderBytes::new(File::open(path)?).take(FILE_BYTES).read_to_string(&mut text)?;
            match text.len() as u64 {
                FILE_BYTES => Err(io::ErrorKind::FileTooLarge.into()),
                _ => io::Result::Ok(text),
            }
        };
        read().map(|text| Self::new(&text, path)).map_err(|error| {
            Self::new("", path).error(format!("the team file cannot be read: {error}"))
        })
    }

    pub(super) fn parse(&self) -> Result<TeamFile, TeamError> {
        toml::from_str(&self.text).map_err(|error| {
            let reworded = |text: String, (serdes, ours): &(&str, &str)| text.replace(serdes, ours);
            let mut problem = WORDING.iter().fold(error.message().to_owned(), reworded);
            let near = error.span().and_then(|span| self.text.get(span.start..)?.lines().next());
            if let Some(odd) = near.and_then(|rest| rest.chars().find(is_typographic)) {
                let code = u32::from(odd);
                problem +=
                    &format!(". The line holds U+{code:04X}, which is no plain space or quote");
            }
            self.located(error.span(), problem)
        })
    }

    /// The file's absolute path, with any links left in it, if there is such a file.
    pub(super) fn file(&self) -> Option<PathBuf> {
        self.canonical_path.as_ref().and(std::path::absolute(self.path.as_ref()?).ok())
    }

    /// A path as the file gives it: from the home folder after `~`, or else from the file's folder.
    pub(super) fn resolve(&self, path: &Path) -> PathBuf {
        let folder = self.canonical_path.as_deref().and_then(Path::parent);
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => folder.unwrap_or(".".as_ref()).join(path),
        }
    }

    /// Checks that `name` could be a variable's, without repeating it: it may be the secret itself.
    pub(super) fn variable<'a>(&self, name: &'a Name) -> Result<&'a str, TeamError> {
        let text = name.get_ref();
        let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        // Some keys, such as `hf_…` and `gsk_…`, are made of the same characters as names.
        let has = |kind: fn(&u8) -> bool| text.as_bytes().iter().any(kind);
        let like_a_key = text.len() >= 24
            && has(u8::is_ascii_lowercase)
            && (has(u8::is_ascii_uppercase) || has(u8::is_ascii_digit));
        if plain && !like_a_key && !text.is_empty() {
            return Ok(text);
        }
        Err(self.error_at(name, "give the name of an environment variable, not its value"))
    }

    /// The value of the variable that holds `what`.
    pub(super) fn secret(&self, variable: &Name, what: &str) -> Result<String, TeamError> {
        let name = self.variable(variable)?;
        match std::env::var(name).unwrap_or_default().trim() {
            "" => Err(self.error_at(variable, format!("{name} is not set. Set it to {what}"))),
            value if value.contains(char::is_control) => {
                Err(self.error_at(variable, format!("{name} holds a control character")))
            }
            value => Ok(value.to_owned()),
        }
    }

    /// The headers for `server` that are given by value, and those that are given by variable.
    pub(super) fn headers<'a>(
        &self,
        values: &'a BTreeMap<String, String>,
        variables: &'a BTreeMap<String, Name>,
        server: &Name,
    ) -> Result<Vec<(&'a String, String)>, TeamError> {
        let secrets = variables.iter().map(|(header, variable)| {
            Ok((header, self.secret(variable, &format!("the {header} header for {server}"))?))
        });
        values.iter().map(|(header, value)| Ok((header, value.clone()))).chain(secrets).collect()
    }

    pub(super) fn error(&self, problem: impl Display) -> TeamError {
        self.located(None, problem)
    }

    pub(super) fn error_at<T>(&self, place: &Spanned<T>, problem: impl Display) -> TeamError {
        let in_file = place.span() != (0..0);
        let error = self.located(Some(place.span()), problem);
        if in_file { error } else { TeamError { path: None, line: None, ..error } }
    }

    fn located(&self, span: Option<Range<usize>>, problem: impl Display) -> TeamError {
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
