//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::path::{Path, PathBuf};

use super::options::{Options, invalid};
use crate::StoreError;

/// The file's text, which is empty if there is no file.
pub(super) struct Passfile(String);

impl Passfile {
    /// Reads the file that `passfile` names, or else `~/.pgpass`, unless a password is given.
    pub(super) fn read(options: &Options) -> Result<Self, StoreError> {
        let named = options.get("passfile").map(PathBuf::from);
        let path = named.clone().or_else(|| Some(std::env::home_dir()?.join(".pgpass")));
        let text = match path.filter(|_| options.password().is_none()) {
            Some(path) if is_private(&path) => std::fs::read(path).unwrap_or_default(),
            Some(path) if named.is_some() && path.exists() => {
                return Err(invalid("names a passfile that others can read; run chmod 600 on it"));
            }
            _ => Vec::new(),
        };
        Ok(Self(String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').into()))
    }

    /// The password on the first line that matches a host, port, database and user.
    pub(super) fn find(&self, wanted: [&str; 4]) -> Option<String> {
        self.0.lines().filter(|line| !line.starts_with('#')).find_map(|mut line| {
            for wanted in wanted {
                if let Some(rest) = line.strip_prefix("*:") {
                    line = rest;
                } else if take_field(&mut line) != wanted {
                    return None;
                }
            }
            Some(take_field(&mut line)).filter(|password| !password.is_empty())
        })
    }
}

/// Takes the text up to the next colon. A backslash escapes the character after it.
fn take_field(line: &mut &str) -> String {
    let (mut field, mut characters) = (String::new(), line.chars());
    while let Some(character) = characters.next().filter(|character| *character != ':') {
        field.push(if character == '\\' { characters.next().unwrap_or('\\') } else { character });
    }
    *line = characters.as_str();
    field
}

#[cfg(unix)]
fn is_private(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o077 == 0)
}

#[cfg(not(unix))]
fn is_private(path: &Path) -> bool {
    path.is_file()
}
