//! Taking from a command's new repositories whatever would make git run a program later.
//!
//! Nothing is deleted, as a person may have made the repository while the command ran.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::repositories;
use crate::tool::context::Protected;
use crate::workspace::boundary::{Controls, Root};

/// The settings that name no program and no other file, by section.
const HARMLESS: [(&str, &[&str]); 7] = [
    ("branch", &["merge", "rebase", "remote"]),
    (
        "core",
        &[
            "autocrlf",
            "bare",
            "eol",
            "filemode",
            "ignorecase",
            "logallrefupdates",
            "precomposeunicode",
            "repositoryformatversion",
            "sparsecheckout",
            "sparsecheckoutcone",
            "symlinks",
        ],
    ),
    ("extensions", &["objectformat", "partialclone", "refstorage", "worktreeconfig"]),
    ("init", &["defaultbranch"]),
    ("remote", &["fetch", "mirror", "partialclonefilter", "promisor", "pushurl", "tagopt", "url"]),
    ("submodule", &["active", "url"]),
    ("user", &["email", "name"]),
];

const SETTINGS_BYTES: u64 = 1 << 20;

/// How deep folders that are locked inside each other are opened.
const MAX_UNLOCKINGS: usize = 16;

/// Disarms the repositories that are not among the `known`, and tells what it did.
pub(super) fn new_repositories(root: &Root, known: &Controls) -> Vec<String> {
    let is_inside = |path: &&PathBuf| path.starts_with(&root.path);
    let mut found = repositories::find(&root.path);
    // A command could lock a folder to hide a repository in it, or to keep one as it is.
    for _ in 0..MAX_UNLOCKINGS {
        let new = (found.unreadable.difference(&known.unreadable))
            .chain(found.git_folders.difference(&known.git_folders));
        if new.filter(is_inside).filter(|folder| unlock(root, folder)).count() == 0 {
            break;
        }
        found = repositories::find(&root.path);
    }

    let mut done = Vec::new();
    for pointer in found.broken.difference(&known.broken).filter(is_inside) {
        done.push(report(root, pointer, set_aside(root, known, pointer)));
    }
    for folder in found.git_folders.difference(&known.git_folders).filter(is_inside) {
        let hooks = folder.join("hooks");
        if has_hooks(&hooks) {
            done.push(report(root, &hooks, set_aside(root, known, &hooks)));
        }
        for settings in ["config", "config.worktree"].map(|name| folder.join(name)) {
            let outcome = keep_harmless(root, known, &settings).transpose();
            done.extend(outcome.map(|outcome| report(root, &settings, outcome)));
        }
    }
    for folder in found.unreadable.difference(&known.unreadable).filter(is_inside) {
        let folder = root.relative(folder).display();
        done.push(format!("{folder} cannot be looked into, and may hold a repository with hooks."));
    }
    done
}

fn report(root: &Root, path: &Path, moved: io::Result<String>) -> String {
    let path = root.relative(path).display();
    match moved {
        Ok(name) => {
            format!("{path} could make git run programs outside the sandbox, so it is now {name}.")
        }
        Err(error) => format!(
            "{path} could make git run programs outside the sandbox, and could not be set aside: \
             {error}."
        ),
    }
}

/// Gives its owner every right to a folder, and says whether that changed anything.
fn unlock(root: &Root, folder: &Path) -> bool {
    const OWNER: u32 = 0o700;
    folder.symlink_metadata().is_ok_and(|found| {
        let unlocked = Permissions::from_mode(found.mode() | OWNER);
        found.is_dir()
            && found.mode() & OWNER != OWNER
            && root.set_permissions(folder, unlocked).is_ok()
    })
}

fn has_hooks(hooks: &Path) -> bool {
    let is_sample = |entry: io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| entry.path().extension().is_some_and(|end| end == "sample"))
    };
    hooks.is_symlink()
        || hooks.is_dir() && !fs::read_dir(hooks).is_ok_and(|mut entries| entries.all(is_sample))
}

/// Renames `path` to something that git does not read, and gives that name.
fn set_aside(root: &Root, known: &Controls, path: &Path) -> io::Result<String> {
    // A command can name any folder as a repository's, to have this move what it cannot.
    let Protected { hidden, frozen } = &root.context.protected;
    if hidden.iter().chain(&**frozen).chain(&known.frozen).any(|kept| kept.starts_with(path)) {
        return Err(io::Error::other("it is protected"));
    }
    if let Some(folder) = path.parent() {
        unlock(root, folder);
    }
    let folder = root.parent(root.relative(path), false)?;
    let name = path.file_name().unwrap_or_default();
    let mut aside = format!("{}.untrusted", name.display());
    while folder.symlink_metadata(&aside).is_ok() {
        aside = format!("{}.untrusted-{:08x}", name.display(), fastrand::u32(..));
    }
    folder.rename(name, &folder, &aside)?;
    Ok(aside)
}

/// Sets a file of settings aside unless all are harmless, and leaves those that are in its place.
fn keep_harmless(root: &Root, known: &Controls, path: &Path) -> io::Result<Option<String>> {
    if !path.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    let read = (root.open_file(root.relative(path)))
        .and_then(|(file, _)| file.take(SETTINGS_BYTES).read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    let kept = harmless_lines(&text);
    if read.is_ok_and(|read| (read as u64) < SETTINGS_BYTES) && kept.len() == text.lines().count() {
        return Ok(None);
    }
    let aside = set_aside(root, known, path)?;
    let folder = root.parent(root.relative(path), false)?;
    folder.write(path.file_name().unwrap_or_default(), kept.join("\n") + "\n")?;
    Ok(Some(format!("{aside}, and only its harmless settings were kept")))
}

/// A line counts only in the plain form that git itself writes, which has one reading.
fn harmless_lines(settings: &str) -> Vec<&str> {
    let mut keys: &[&str] = &[];
    let is_harmless = |line: &&str| {
        let line = line.trim_matches([' ', '\t']);
        let is_plain = !line.contains(|c: char| c == '\\' || c.is_control() && c != '\t');
        if let Some(header) = line.strip_prefix('[') {
            let name = section(header).filter(|_| is_plain).unwrap_or_default();
            let known = HARMLESS.iter().find(|(known, _)| name.eq_ignore_ascii_case(known));
            keys = known.map_or(&[], |(_, keys)| keys);
            return known.is_some();
        }
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        let is_known = keys.iter().any(|known| key.trim_ascii().eq_ignore_ascii_case(known));
        // An address such as `ext::sh` names a program.
        is_plain
            && (line.is_empty()
                || line.starts_with(['#', ';'])
                || is_known && !value.contains("::"))
    };
    settings.lines().filter(is_harmless).collect()
}

/// The name in `name]` or `name "subsection"]`.
fn section(header: &str) -> Option<&str> {
    let inside = header.strip_suffix(']')?;
    match inside.split_once(" \"") {
        Some((name, rest)) => rest.strip_suffix('"').filter(|sub| !sub.contains('"')).map(|_| name),
        None => Some(inside),
    }
}
