//! `search`.

use std::fmt::Write;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::WalkState;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::root::Root;
use super::walk::walk;
use super::{OUTPUT_BYTES, Operation, remark};
use crate::tool::{ToolError, ToolOutput};

const DEFAULT_MATCHES: usize = 200;
const MAX_CONTEXT_LINES: usize = 20;
/// How much of a long line is shown, around its match.
const SHOWN_LINE_BYTES: usize = 400;
/// A file with a longer line is given up on.
const LINE_BYTES: usize = 64 << 20;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Search {
    /// A regular expression, in ripgrep's syntax, that matches within one line.
    pattern: String,
    /// The file or folder to search. Without it, the whole workspace.
    path: Option<String>,
    /// Only files that match this, such as `*.rs`.
    glob: Option<String>,
    /// Take the pattern as plain text.
    literal: Option<bool>,
    /// Match in upper or lower case.
    ignore_case: Option<bool>,
    /// How many lines to show before and after each match.
    context: Option<usize>,
    /// The most matching lines to give; 200 unless set.
    limit: Option<usize>,
}

impl Operation for Search {
    const NAME: &str = "search";
    const DESCRIPTION: &str = "Find the lines in the workspace's text files that match a pattern, \
        as path:line:text. What its ignore files name is left out.";

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let matcher = self.matcher()?;
        let context = self.context.unwrap_or(0).min(MAX_CONTEXT_LINES);
        let mut searcher = SearcherBuilder::new();
        searcher
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(LINE_BYTES))
            .before_context(context)
            .after_context(context);
        let found = Found { limit: self.limit.unwrap_or(DEFAULT_MATCHES).max(1), ..<_>::default() };

        walk(root, self.path.as_deref(), self.glob.as_deref())?.build_parallel().run(|| {
            let (mut searcher, matcher, found) = (searcher.build(), matcher.clone(), &found);
            Box::new(move |entry| {
                let searched = entry.map_err(io::Error::other).and_then(|entry| {
                    let is_file = entry.file_type().is_some_and(|kind| kind.is_file());
                    match entry.path().strip_prefix(&root.path) {
                        Ok(path) if is_file => found.search(root, path, &mut searcher, &matcher),
                        _ => Ok(()),
                    }
                });
                if searched.is_err() {
                    found.unreadable.fetch_add(1, Relaxed);
                }
                let stop = found.overflowed.load(Relaxed) || root.is_cancelled();
                if stop { WalkState::Quit } else { WalkState::Continue }
            })
        });
        Ok(ToolOutput::text(found.into_text()))
    }
}

impl Search {
    fn matcher(&self) -> Result<RegexMatcher, ToolError> {
        RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .fixed_strings(self.literal == Some(true))
            .case_insensitive(self.ignore_case == Some(true))
            .build(&self.pattern)
            .map_err(|error| {
                ToolError(format!("The pattern is not valid. Mend it, or set literal.\n{error}"))
            })
    }
}

/// What all the threads of one search have found.
#[derive(Default)]
struct Found {
    limit: usize,
    files: Mutex<Vec<String>>,
    matches: AtomicUsize,
    bytes: AtomicUsize,
    unreadable: AtomicUsize,
    overflowed: AtomicBool,
}

impl Found {
    fn search(
        &self,
        root: &Root,
        path: &Path,
        searcher: &mut Searcher,
        matcher: &RegexMatcher,
    ) -> io::Result<()> {
        let (file, _) = root.open_in(&root.dir, path)?;
        let mut lines = FileLines { found: self, matcher, path, text: String::new() };
        let searched = searcher.search_reader(matcher, file, &mut lines);
        if !lines.text.is_empty() {
            self.files.lock().push(lines.text);
        }
        searched
    }

    fn into_text(self) -> String {
        let mut files = self.files.into_inner();
        files.sort_unstable();
        let mut text = files.concat();
        if self.overflowed.into_inner() {
            remark(&mut text, "There are more matches. Narrow the search, or raise the limit.");
        } else if text.is_empty() {
            remark(&mut text, "No matches.");
        }
        if let unreadable @ 1.. = self.unreadable.into_inner() {
            remark(&mut text, format!("Files or folders that could not be read: {unreadable}."));
        }
        text
    }
}

/// Writes down what is found in one file.
struct FileLines<'a> {
    found: &'a Found,
    matcher: &'a RegexMatcher,
    path: &'a Path,
    text: String,
}

impl FileLines<'_> {
    fn add(&mut self, number: Option<u64>, separator: char, line: &[u8]) {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let long = line.len() > SHOWN_LINE_BYTES;
        let first_match = long.then(|| self.matcher.find(line).ok().flatten()).flatten();
        let start = first_match.map_or(0, |at| at.start().saturating_sub(SHOWN_LINE_BYTES / 4));
        let end = line.len().min(start + SHOWN_LINE_BYTES);
        let cut = |is_cut| if is_cut { "…" } else { "" };
        let before = self.text.len();
        let _ = writeln!(
            self.text,
            "{}{separator}{}{separator}{}{}{}",
            self.path.display(),
            number.unwrap_or(0),
            cut(start > 0),
            String::from_utf8_lossy(&line[start..end]),
            cut(end < line.len()),
        );
        self.found.bytes.fetch_add(self.text.len() - before, Relaxed);
    }
}

impl Sink for FileLines<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        let Found { limit, matches, bytes, overflowed, .. } = self.found;
        let fits = matches.fetch_add(1, Relaxed) < *limit && bytes.load(Relaxed) < OUTPUT_BYTES;
        if fits {
            self.add(line.line_number(), ':', line.bytes());
        } else {
            overflowed.store(true, Relaxed);
        }
        Ok(fits)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.add(line.line_number(), '-', line.bytes());
        Ok(true)
    }
}
