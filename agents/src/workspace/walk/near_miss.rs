//! Suggesting the paths that are most like one that does not exist.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Walk;
use crate::tool::ToolError;
use crate::workspace::boundary::{Root, explain};
use crate::workspace::content::folded;

/// The most entries that are looked at for a similar name, in one folder and in the workspace.
const COMPARED_NAMES: usize = 5000;
const SHOWN_NAMES: usize = 3;
/// How alike two names must be, from 0 to 1.
const NAME_SIMILARITY: f64 = 0.7;
/// A name's score adds the similarity of its stem to that of the whole. The same name in another
/// folder ranks just below a perfect score.
const NAMESAKE_SCORE: f64 = 1.9;

/// The absolute path at which a walk of `given`, or else of the whole workspace, starts.
pub(crate) fn walk_start(root: &Root, given: Option<&str>) -> Result<PathBuf, ToolError> {
    let given = given.unwrap_or(".");
    let start = root.path.join(root.resolve(given)?);
    start.symlink_metadata().map_err(|error| explain_path(root, given, &error))?;
    Ok(start)
}

/// Like [`explain`], and names the paths that are much like one that does not exist.
pub(crate) fn explain_path(root: &Root, given: &str, error: &io::Error) -> ToolError {
    let missing = root.resolve(given).ok().filter(|_| error.kind() == ErrorKind::NotFound);
    match missing.map(|missing| similar_paths(root, &missing)) {
        Some(paths) if !paths.is_empty() => {
            ToolError(format!("{given} does not exist. Did you mean {}?", paths.join(" or ")))
        }
        _ => explain(given, error),
    }
}

/// Paths with a similar name at the first missing step, or else with the same name elsewhere.
fn similar_paths(root: &Root, missing: &Path) -> Vec<String> {
    let exists = |path: &Path| root.dir.symlink_metadata(path).is_ok();
    let steps = missing.ancestors().take_while(|step| step.file_name().is_some() && !exists(step));
    let Some(step) = steps.last() else { return Vec::new() };
    let (name, rest) = (folded_name(step), missing.strip_prefix(step).unwrap_or(missing));
    let mut scored = Vec::new();
    for sibling in siblings(root, step) {
        let other = folded_name(&sibling);
        let score = strsim::normalized_damerau_levenshtein(&stem(&name), &stem(&other));
        if score >= NAME_SIMILARITY {
            let whole: PathBuf = sibling.iter().chain(rest).collect();
            let score = score + strsim::normalized_damerau_levenshtein(&name, &other);
            scored.push((score, if exists(&whole) { whole } else { sibling }));
        }
    }
    let name = folded_name(missing);
    if let Ok(walk) = Walk::new(root, root.path.clone(), None, false) {
        let entries = walk.builder().build().take(COMPARED_NAMES).flatten();
        let namesakes =
            entries.filter(|entry| entry.depth() > 0 && folded_name(entry.path()) == name);
        scored.extend(
            namesakes.map(|entry| (NAMESAKE_SCORE, root.relative(entry.path()).to_owned())),
        );
    }
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    let mut paths = Vec::new();
    for path in scored.iter().map(|(_, path)| path.display().to_string()) {
        if paths.len() < SHOWN_NAMES && !paths.contains(&path) && root.resolve(&path).is_ok() {
            paths.push(path);
        }
    }
    paths
}

/// A path beside `resolved` that differs from it only in case, accents, spacing or typography.
pub(crate) fn lookalike(root: &Root, resolved: &Path) -> Option<String> {
    let name = folded_name(resolved);
    let twin = siblings(root, resolved).find(|path| path != resolved && folded_name(path) == name);
    twin.map(|path| path.display().to_string()).filter(|path| root.resolve(path).is_ok())
}

fn siblings(root: &Root, resolved: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = root.parent(resolved, false).and_then(|folder| folder.entries());
    let entries = entries.into_iter().flatten().take(COMPARED_NAMES).flatten();
    entries.map(|entry| resolved.with_file_name(entry.file_name()))
}

fn folded_name(path: &Path) -> String {
    // No file system has longer names, and comparing takes quadratic time.
    folded(&path.file_name().unwrap_or_default().to_string_lossy()).chars().take(255).collect()
}

fn stem(name: &str) -> std::borrow::Cow<'_, str> {
    Path::new(name).file_stem().unwrap_or_default().to_string_lossy()
}
