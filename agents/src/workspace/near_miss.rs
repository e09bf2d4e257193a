//! Showing what is there when a text or a path is not found.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use super::root::{Root, explain};
use super::text::{Place, TextFile};
use super::walk::Walk;
use crate::tool::ToolError;

/// A larger file is not searched for a similar text.
const COMPARED_BYTES: usize = 4 << 20;
/// The most that is shown of a similar text, and of the rest of its line on either side.
const SHOWN_BYTES: usize = 4000;
const MARGIN_BYTES: usize = 200;
/// The most entries that are looked at for a similar name, in one folder and in the workspace.
const COMPARED_NAMES: usize = 5000;
const SHOWN_NAMES: usize = 3;
/// How alike two names must be, from 0 to 1.
const NAME_SIMILARITY: f64 = 0.7;
/// A name's score adds the similarity of its stem to that of the whole. The same name in another
/// folder ranks just below a perfect score.
const NAMESAKE_SCORE: f64 = 1.9;

/// Emits what `character` is compared as: without case, accents, spacing or typographic forms.
fn fold(character: char, mut emit: impl FnMut(char)) {
    decompose_compatible(character, |part| match part {
        '\u{2018}'..='\u{201b}' | '\u{2032}' | '\u{2bc}' => emit('\''),
        '\u{201c}'..='\u{201f}' | '«' | '»' => emit('"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => emit('-'),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {}
        _ if part.is_whitespace() || is_combining_mark(part) => {}
        _ => part.to_lowercase().for_each(&mut emit),
    });
}

fn folded(text: &str) -> String {
    let mut all = String::new();
    text.chars().for_each(|character| fold(character, |part| all.push(part)));
    all
}

/// Sentences that show the part of `file` which is most like `wanted`, if any is much like it.
pub(super) fn similar_text(file: &TextFile, wanted: &str) -> Option<String> {
    let text = (file.body().len() <= COMPARED_BYTES).then(|| file.text().replace("\r\n", "\n"))?;
    let place = closest(&text, wanted)?;
    let line_start = text[..place.start].rfind('\n').map_or(0, |at| at + 1);
    let line_end = text[place.end..].find('\n').map_or(text.len(), |at| place.end + at);
    let start = text.ceil_char_boundary(line_start.max(place.start.saturating_sub(MARGIN_BYTES)));
    let end = line_end.min(place.end + MARGIN_BYTES).min(start + SHOWN_BYTES);
    let shown = &text[start..text.floor_char_boundary(end)];

    let line = 1 + text[..start].matches('\n').count();
    let mut hint = format!("The closest text is at line {line}:\n{shown}\n");
    for (owner, has, lacks) in [("The file", shown, wanted), ("old_text", wanted, shown)] {
        if let Some(odd) = has.chars().find(|c| is_easily_missed(*c) && !lacks.contains(*c)) {
            let (name, code) = (odd.escape_debug(), u32::from(odd));
            hint += &format!("{owner} has {name} (U+{code:04X}) there, and the other does not.\n");
        }
    }
    Some(hint)
}

/// Whether `character` is invisible, or passes for another one.
fn is_easily_missed(character: char) -> bool {
    let differs = || !folded(&character.to_string()).chars().eq(character.to_lowercase());
    character == '\t' || !character.is_ascii() && differs()
}

/// The stretch of `text` that shares most trigrams with `wanted`, if that is at least half.
fn closest(text: &str, wanted: &str) -> Option<Place> {
    let wanted: Vec<_> = folded(wanted).chars().collect();
    let (mut characters, mut offsets) = (Vec::new(), Vec::new());
    for (offset, character) in text.char_indices() {
        fold(character, |part| {
            characters.push(part);
            offsets.push(offset);
        });
    }
    let gram = wanted.len().clamp(1, 3);
    let width = wanted.windows(gram).len();
    // How many more of each trigram `wanted` has than the sliding window.
    let mut lacking = FxHashMap::<&[char], isize>::default();
    wanted.windows(gram).for_each(|trigram| *lacking.entry(trigram).or_default() += 1);
    let trigram = |at: usize| &characters[at..at + gram];
    let (mut shared, mut most, mut best) = (0, 0, 0);
    for at in 0..characters.windows(gram).len() {
        if let Some(count) = at.checked_sub(width).and_then(|left| lacking.get_mut(trigram(left))) {
            *count += 1;
            shared -= usize::from(*count > 0);
        }
        if let Some(count) = lacking.get_mut(trigram(at)) {
            shared += usize::from(*count > 0);
            *count -= 1;
        }
        if shared > most {
            (most, best) = (shared, at);
        }
    }
    if most == 0 || most * 2 < width {
        return None;
    }
    let first =
        ((best + 1).saturating_sub(width)..=best).find(|at| lacking.contains_key(trigram(*at)))?;
    Some(offsets[first]..offsets[best + gram - 1])
}

/// Like [`explain`], and names the paths that are much like one that does not exist.
pub(super) fn explain_path(root: &Root, given: &str, error: &io::Error) -> ToolError {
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
    if let Ok(walk) = Walk::new(root, None, None, false) {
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
pub(super) fn lookalike(root: &Root, resolved: &Path) -> Option<String> {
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
