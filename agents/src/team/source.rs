//! What a team file points to outside itself: paths and secrets.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use toml::Spanned;

use super::file::Name;
use super::{TeamError, TomlFile};

impl TomlFile {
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

    /// Checks that `name` is among those `defined` for things of its `kind`.
    pub(super) fn known<T>(
        &self,
        name: &Name,
        kind: &str,
        defined: &BTreeMap<Name, T>,
    ) -> Result<(), TeamError> {
        if defined.contains_key(name) {
            return Ok(());
        }
        Err(self.unknown(name, kind, defined.keys().map(|name| name.get_ref().as_str())))
    }

    pub(super) fn unknown<'a>(
        &self,
        name: &Name,
        kind: &str,
        defined: impl Iterator<Item = &'a str>,
    ) -> TeamError {
        let problem = match defined.collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => format!("unknown {kind} `{name}`. There are no {kind}s"),
            names => format!("unknown {kind} `{name}`. The {kind}s are: {names}"),
        };
        self.error_at(name, problem)
    }

    pub(super) fn error_at<T>(&self, place: &Spanned<T>, problem: impl Display) -> TeamError {
        let in_file = place.span() != (0..0);
        let error = self.error(Some(place.span()), problem);
        if in_file { error } else { TeamError { path: None, line: None, ..error } }
    }
}
