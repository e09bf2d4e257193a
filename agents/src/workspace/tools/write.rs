//! `write_file`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::operation::{Change, Operation};
use crate::tool::{ToolError, ToolOutput};
use crate::workspace::boundary::Root;
use crate::workspace::content::{ByteRange, Seen, Target, TextFile, seen};
use crate::workspace::output::remark;
use crate::workspace::walk::near_miss;

/// The most ranges of unseen lines that a refusal names.
const MAX_GAPS: usize = 8;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct WriteFile {
    /// The file, relative to the workspace.
    path: String,
    /// All that the file is to hold.
    content: String,
    /// Only to convert the file. Without it, lines keep the endings that they have.
    line_endings: Option<LineEndings>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LineEndings {
    Lf,
    Crlf,
}

impl Operation for WriteFile {
    const NAME: &str = "write_file";
    const DESCRIPTION: &str = "Create a file in the workspace, with any folders that it needs, or \
        replace all of one that you have read. To change part of a file, edit it instead.";

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let (path, target) = (&self.path, Target::find(root, &self.path)?);
        self.check_seen(root, &target)?;
        let bytes = self.apply(root, target.content())?;
        let text = match target.content() {
            Some(old) if old == bytes => self.explain_no_change(old),
            Some(_) => {
                target.save(&bytes)?;
                format!("Replaced {path} ({} bytes).", bytes.len())
            }
            None => {
                target.save(&bytes)?;
                let mut text = format!("Created {path} ({} bytes).", bytes.len());
                if let Some(twin) = near_miss::lookalike(root, &target.resolved) {
                    remark(&mut text, format!("{twin} is another file, with a name much like it."));
                }
                text
            }
        };
        let written = TextFile::decode_or_raw(&bytes);
        let receipt = seen::receipt(&target.resolved, bytes.len() as u64, 0, written.body());
        Ok(ToolOutput { receipt: Some(receipt), ..ToolOutput::text(text) })
    }
}

impl Change for WriteFile {
    fn path(&self) -> &str {
        &self.path
    }

    fn apply(&self, _: &Root, old: Option<&[u8]>) -> Result<Vec<u8>, ToolError> {
        let new = TextFile::decode_or_raw(old.unwrap_or_default()).rewritten(&self.content);
        Ok(match self.line_endings {
            None => new.encode(),
            Some(LineEndings::Lf) => new.with_line_ending("\n").encode(),
            Some(LineEndings::Crlf) => new.with_line_ending("\r\n").encode(),
        })
    }

    fn check_seen(&self, root: &Root, target: &Target) -> Result<(), ToolError> {
        let bytes = target.content().unwrap_or_default();
        let old = TextFile::decode_or_raw(bytes);
        let seen =
            Seen::of(&root.context.receipts, &target.resolved, bytes.len() as u64, old.body());
        let gaps = seen.gaps(old.body().len());
        // An approved diff has shown the person all that is lost.
        if gaps.is_empty()
            || self
                .apply(root, Some(bytes))
                .is_ok_and(|new| new == bytes || target.is_approved(&new))
        {
            return Ok(());
        }
        let path = &self.path;
        let is_binary = TextFile::decode(bytes).is_none();
        Err(ToolError(match unreadable_line(&old, &gaps) {
            _ if is_binary => format!(
                "{path} is a binary file, and replacing it would lose what you cannot read. \
                 Nothing was changed. Write to another path, or use a command."
            ),
            Some(line) => format!(
                "Line {line} of {path} has bytes that are not UTF-8, so replacing the file would \
                 lose what you cannot read. Nothing was changed. Use edit_file, which keeps every \
                 other byte."
            ),
            None => {
                let why = if seen.changed { "has changed since you saw it" } else { "exists" };
                format!(
                    "{path} {why}, and you have not read what it holds now in {}. Nothing was \
                     changed. Read that with read_file, and write again once you have the result; \
                     or use edit_file. A result that is no longer shown does not count.",
                    lines_of(&old, &gaps)
                )
            }
        }))
    }

    fn explain_no_change(&self, old: &[u8]) -> String {
        let path = &self.path;
        if old == self.content.as_bytes() {
            return format!("{path} already holds this text. Nothing was changed.");
        }
        format!(
            "{path} differs from this text only in its line endings or its encoding, which a write \
             keeps. Nothing was changed. To convert the line endings, set line_endings."
        )
    }
}

/// The first unseen line that is not UTF-8, which `read_file` cannot show as it is.
fn unreadable_line(file: &TextFile, gaps: &[ByteRange]) -> Option<usize> {
    gaps.iter().find_map(|gap| {
        let error = str::from_utf8(&file.body()[gap.clone()]).err()?;
        Some(file.line_at(gap.start + error.valid_up_to()))
    })
}

/// The lines that `gaps` touch, as in "lines 1 to 4, 9".
fn lines_of(file: &TextFile, gaps: &[ByteRange]) -> String {
    let lines = |gap: &ByteRange| file.line_at(gap.start)..file.line_at(gap.end - 1) + 1;
    let mut ranges: Vec<_> = gaps.iter().take(MAX_GAPS).map(lines).collect();
    seen::merge(&mut ranges);
    let noun = if matches!(&ranges[..], [only] if only.len() == 1) { "line" } else { "lines" };
    let ranges = ranges.iter().map(|lines| match lines.len() {
        1 => lines.start.to_string(),
        _ => format!("{} to {}", lines.start, lines.end - 1),
    });
    let more = if gaps.len() > MAX_GAPS { " and later ones" } else { "" };
    format!("{noun} {}{more}", ranges.collect::<Vec<_>>().join(", "))
}
