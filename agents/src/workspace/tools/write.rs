//! `write_file`.

use oda_chat::ToolKind;
use schemars::JsonSchema;
use serde::Deserialize;

use super::operation::Operation;
use crate::tool::{Preview, ToolError, ToolOutput};
use crate::workspace::boundary::Root;
use crate::workspace::content::{ByteRange, Seen, Target, TextFile, seen};
use crate::workspace::output::{PAGE_BYTES, remark};
use crate::workspace::walk::near_miss;

/// The most ranges of unseen lines that a refusal names.
const MAX_GAPS: usize = 8;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct WriteFile {
    /// The file, relative to the workspace.
    path: String,
    /// All that the file is to hold.
    content: String,
}

impl Operation for WriteFile {
    const NAME: &str = "write_file";
    const DESCRIPTION: &str = "Create a file in the workspace, with any folders that it needs, or \
        replace all of one that you have read. To change part of a file, edit it instead.";
    const KIND: ToolKind = ToolKind::Write;

    fn preview(self, root: &Root) -> Result<Preview, ToolError> {
        let target = Target::find(root, &self.path)?;
        let (old, new) = self.old_and_new(root, &target)?;
        Ok(target.preview(&old, &new))
    }

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let (path, target) = (&self.path, Target::find(root, &self.path)?);
        let bytes = self.old_and_new(root, &target)?.1.encode();
        let text = match &target.existing {
            Some(old) if old.bytes == bytes => {
                format!("{path} already holds this text. Nothing was changed.")
            }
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

impl WriteFile {
    /// What the file holds and what it is to hold, unless something unseen would be lost.
    fn old_and_new(&self, root: &Root, target: &Target) -> Result<(TextFile, TextFile), ToolError> {
        let bytes = target.existing.as_ref().map_or(&[][..], |existing| &existing.bytes);
        let old = TextFile::decode_or_raw(bytes);
        let new = old.rewritten(&self.content);
        let receipts = &root.context.receipts;
        let seen = Seen::of(receipts, &target.resolved, bytes.len() as u64, old.body());
        let gaps = seen.gaps(old.body().len());
        if gaps.is_empty() || old.body() == new.body() {
            return Ok((old, new));
        }
        let path = &self.path;
        let is_binary = TextFile::decode(bytes).is_none();
        Err(ToolError(match unreadable_line(&old, &gaps) {
            _ if is_binary => format!(
                "{path} is a binary file, and replacing it would lose what you cannot read. \
                 Nothing was changed. Write to another path, or use a command."
            ),
            Some((line, why)) => format!(
                "Line {line} of {path} {why}, so replacing the file would lose what you cannot \
                 read. Nothing was changed. Use edit_file, which keeps every other byte."
            ),
            None => {
                let why = if seen.changed { "has changed since you saw it" } else { "exists" };
                format!(
                    "{path} {why}, and you have not read what it holds now in {}. Nothing was \
                     changed. Read that with read_file, and write again once you have the result; \
                     or use edit_file. A result that was clipped or is no longer shown does not \
                     count: read in smaller pages, with offset and limit.",
                    lines_of(&old, &gaps)
                )
            }
        }))
    }
}

/// The first unseen line that `read_file` cannot show as it is, and why.
fn unreadable_line(file: &TextFile, gaps: &[ByteRange]) -> Option<(usize, &'static str)> {
    let mut end = 0;
    file.body().split_inclusive(|byte| *byte == b'\n').zip(1..).find_map(|(line, number)| {
        let start = end;
        end += line.len();
        let why = match str::from_utf8(line) {
            Err(_) => "has bytes that are not UTF-8",
            Ok(_) if line.len() > PAGE_BYTES => "is too long for one page",
            Ok(_) => return None,
        };
        gaps.iter().any(|gap| gap.start < end && start < gap.end).then_some((number, why))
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
