//! `search`.

use std::fmt::Write;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::{DirEntry, WalkState};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::operation::Operation;
use crate::tool::{ToolError, ToolOutput};
use crate::workspace::boundary::Root;
use crate::workspace::content::Encoding;
use crate::workspace::output::{OUTPUT_BYTES, remark};
use crate::workspace::walk::{Skip, Walk, near_miss};

const DEFAULT_MATCHES: usize = 200;
const MAX_CONTEXT_LINES: usize = 20;
/// How much of a long line is shown, around its match.
const SHOWN_LINE_BYTES: usize = 400;
/// A file with a longer line is given up on.
const LINE_BYTES: usize = 64 << 20;
/// How much of a file is looked at to tell whether a pattern beyond ASCII could match in it.
const CHECKED_BYTES: u64 = 1 << 20;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Search {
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
    /// Also take what ignore files such as .gitignore name.
    include_ignored: Option<bool>,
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
        let limit = self.limit.unwrap_or(DEFAULT_MATCHES).max(1);
        let found = Found { limit, needs_utf8: !self.pattern.is_ascii(), ..<_>::default() };
        let ignored = self.include_ignored == Some(true);
        let start = near_miss::walk_start(root, self.path.as_deref())?;
        let walk = Walk::new(root, start, self.glob.as_deref(), ignored)?;

        walk.builder().build_parallel().run(|| {
            let (mut searcher, matcher) = (searcher.build(), matcher.clone());
            let (found, walk) = (&found, &walk);
            Box::new(move |entry| {
                match entry {
                    Ok(entry) => {
                        let skipped = found.search(root, &entry, &mut searcher, &matcher);
                        if let Some(why) = skipped.unwrap_or(Some(Skip::Unreadable)) {
                            walk.skip(why, entry.path());
                        }
                    }
                    Err(error) => walk.skip_failed(&error),
                }
                let stop = found.overflowed.load(Relaxed) || root.is_cancelled();
                if stop { WalkState::Quit } else { WalkState::Continue }
            })
        });
        Ok(ToolOutput::text(found.into_text(&walk)))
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
    /// Whether the pattern has characters that an older encoding stores otherwise.
    needs_utf8: bool,
    files: Mutex<Vec<String>>,
    matches: AtomicUsize,
    bytes: AtomicUsize,
    /// How many files were searched to their end.
    searched: AtomicUsize,
    overflowed: AtomicBool,
}

impl Found {
    /// Searches the entry if it is a file, and says why if it or a part of it was left out.
    fn search(
        &self,
        root: &Root,
        entry: &DirEntry,
        searcher: &mut Searcher,
        matcher: &RegexMatcher,
    ) -> io::Result<Option<Skip>> {
        if !entry.file_type().is_some_and(|kind| kind.is_file()) {
            return Ok(entry.path_is_symlink().then_some(Skip::Link));
        }
        let path = root.relative(entry.path());
        let (mut file, _) = root.open_in(&root.dir, path)?;
        let mut lines =
            FileLines { found: self, matcher, path, text: String::new(), binary: false };
        let searched = searcher.search_reader(matcher, &mut file, &mut lines);
        if !lines.text.is_empty() {
            self.files.lock().push(lines.text);
        }
        searched?;
        if lines.binary {
            return Ok(Some(Skip::Binary));
        }
        self.searched.fetch_add(1, Relaxed);
        let in_doubt = self.needs_utf8 && self.matches.load(Relaxed) == 0;
        Ok((in_doubt && has_older_encoding(file)?).then_some(Skip::NotUtf8))
    }

    fn into_text(self, walk: &Walk) -> String {
        let mut files = self.files.into_inner();
        files.sort_unstable();
        let mut text = files.concat();
        let found = !text.is_empty();
        match self.searched.into_inner() {
            _ if self.overflowed.into_inner() => {
                remark(&mut text, "There are more matches. Narrow the search, or raise the limit.");
            }
            _ if found => {}
            0 => {
                remark(&mut text, "No file was searched.");
                walk.remark_on_glob(&mut text);
            }
            1 => remark(&mut text, "No matches in the 1 file that was searched."),
            count => {
                remark(&mut text, format!("No matches in the {count} files that were searched."))
            }
        }
        walk.remark_on_skipped(&mut text, found, None);
        text
    }
}

fn has_older_encoding(mut file: impl Read + Seek) -> io::Result<bool> {
    let mut start = Vec::new();
    file.rewind()?;
    file.take(CHECKED_BYTES).read_to_end(&mut start)?;
    let invalid = str::from_utf8(&start).is_err_and(|error| error.error_len().is_some());
    Ok(invalid && Encoding::of(&start) == Some(Encoding::Plain))
}

/// Writes down what is found in one file.
struct FileLines<'a> {
    found: &'a Found,
    matcher: &'a RegexMatcher,
    path: &'a Path,
    text: String,
    binary: bool,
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

    fn binary_data(&mut self, _: &Searcher, _offset: u64) -> io::Result<bool> {
        self.binary = true;
        Ok(true)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.add(line.line_number(), '-', line.bytes());
        Ok(true)
    }
}
