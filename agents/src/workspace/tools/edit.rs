//! `edit_file`.

use std::io::{self, ErrorKind};

use oda_chat::ToolKind;
use schemars::JsonSchema;
use serde::Deserialize;

use super::operation::Operation;
use crate::tool::{Preview, ToolError, ToolOutput};
use crate::workspace::boundary::{Root, explain};
use crate::workspace::content::{
    ByteRange, EDITED_BYTES, MAX_PLACES, Seen, Target, TextFile, similar_text,
};
use crate::workspace::walk::near_miss;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct EditFile {
    /// The file, relative to the workspace.
    path: String,
    /// The exact text to replace, with enough around it to stand only once in the file.
    #[serde(alias = "old_string")]
    old_text: String,
    /// What takes its place.
    #[serde(alias = "new_string")]
    new_text: String,
    /// Replace it wherever it stands.
    replace_all: Option<bool>,
}

impl Operation for EditFile {
    const NAME: &str = "edit_file";
    const DESCRIPTION: &str = "Replace exact text in a file in the workspace. The file's line \
        endings and encoding are kept.";
    const KIND: ToolKind = ToolKind::Write;

    fn preview(self, root: &Root) -> Result<Preview, ToolError> {
        let target = Target::find(root, &self.path)?;
        let (old, _) = self.read(root, &target)?;
        let (new, _) = old.replaced(&self.places(&old)?, &self.new_text);
        Ok(target.preview(&old, &new))
    }

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let target = Target::find(root, &self.path)?;
        let (old, size) = self.read(root, &target)?;
        let (new, made) = old.replaced(&self.places(&old)?, &self.new_text);
        let bytes = new.encode();
        target.save(&bytes)?;

        let seen = Seen::of(&root.context.receipts, &target.resolved, size, old.body());
        let receipt = seen.after_edit(&made, &target.resolved, bytes.len() as u64, new.body());
        let line = old.line_at(made[0].old.start);
        let text = match made.len() {
            1 => format!("Edited {} at line {line}.", self.path),
            count => format!("Edited {} in {count} places, from line {line} on.", self.path),
        };
        Ok(ToolOutput { receipt: Some(receipt), ..ToolOutput::text(text) })
    }
}

impl EditFile {
    /// The file's text, and its size on disk.
    fn read(&self, root: &Root, target: &Target) -> Result<(TextFile, u64), ToolError> {
        let Some(existing) = &target.existing else {
            return Err(near_miss::explain_path(root, &self.path, &ErrorKind::NotFound.into()));
        };
        let binary = || explain(&self.path, &io::Error::other("it is a binary file"));
        Ok((TextFile::decode(&existing.bytes).ok_or_else(binary)?, existing.bytes.len() as u64))
    }

    /// The places to change, of which there is at least one.
    fn places(&self, file: &TextFile) -> Result<Vec<ByteRange>, ToolError> {
        let path = &self.path;
        let refuse = |why: String| Err(ToolError(format!("{why} Nothing was changed.")));
        if self.old_text.is_empty() {
            return refuse("old_text is empty. Give the text to replace.".to_owned());
        }
        if self.old_text.replace("\r\n", "\n") == self.new_text.replace("\r\n", "\n") {
            return refuse(
                "old_text and new_text are the same, line endings aside. Give the text as it \
                 should become in new_text."
                    .to_owned(),
            );
        }
        if self.old_text.contains('\u{fffd}') && !file.is_unicode() {
            return refuse(format!(
                "{path} is not UTF-8, and \u{fffd} only stands for a byte that cannot be shown. \
                 Edit the text on either side of it."
            ));
        }
        if !self.new_text.is_ascii() && !file.is_unicode() {
            return refuse(format!(
                "{path} is not UTF-8, so only ASCII can be added to it without mixing encodings."
            ));
        }
        let places = file.find(&self.old_text);
        let growth = places.len().saturating_mul(self.new_text.len()) as u64;
        match places.len() {
            0 => Err(ToolError(format!(
                "old_text was not found in {path}. Nothing was changed. {}Copy the text exactly, \
                 with its spaces, from what the file holds now.",
                similar_text(file, &self.old_text).unwrap_or_default()
            ))),
            1 => Ok(places),
            count if self.replace_all != Some(true) => {
                let lines =
                    places.iter().take(10).map(|place| file.line_at(place.start).to_string());
                refuse(format!(
                    "old_text stands {count} times in {path} (lines {}). Give more of the text \
                     around it, or set replace_all.",
                    lines.collect::<Vec<_>>().join(", ")
                ))
            }
            count if count > MAX_PLACES || growth > EDITED_BYTES => refuse(format!(
                "An edit changes at most {MAX_PLACES} places and adds at most {EDITED_BYTES} bytes."
            )),
            _ => Ok(places),
        }
    }
}
