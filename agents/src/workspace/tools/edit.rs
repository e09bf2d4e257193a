//! `edit_file`.

use std::io::{self, ErrorKind};

use schemars::JsonSchema;
use serde::Deserialize;

use super::operation::{Change, Operation};
use crate::tool::{ToolError, ToolOutput};
use crate::workspace::boundary::{Root, explain};
use crate::workspace::content::{
    ByteRange, EDITED_BYTES, MAX_PLACES, Seen, Target, TextFile, drop_split_characters,
    similar_text,
};
use crate::workspace::output::remark;
use crate::workspace::walk::near_miss;

const SPLITS: &str =
    "the match may start or end in the middle of a character of the file's older encoding";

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

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let target = Target::find(root, &self.path)?;
        let old = self.decode(root, target.content())?;
        let (places, left_alone) = self.places(&old)?;
        let (new, made) = old.replaced(&places, &self.new_text);
        let bytes = new.encode();
        target.save(&bytes)?;

        let size = target.content().unwrap_or_default().len() as u64;
        let seen = Seen::of(&root.context.receipts, &target.resolved, size, old.body());
        let receipt = seen.after_edit(&made, &target.resolved, bytes.len() as u64, new.body());
        let line = old.line_at(made[0].old.start);
        let mut text = match made.len() {
            1 => format!("Edited {} at line {line}.", self.path),
            count => format!("Edited {} in {count} places, from line {line} on.", self.path),
        };
        if left_alone > 0 {
            remark(&mut text, format!("{left_alone} more were left alone, as {SPLITS}."));
        }
        Ok(ToolOutput { receipt: Some(receipt), ..ToolOutput::text(text) })
    }
}

impl Change for EditFile {
    fn path(&self) -> &str {
        &self.path
    }

    fn apply(&self, root: &Root, old: Option<&[u8]>) -> Result<Vec<u8>, ToolError> {
        let old = self.decode(root, old)?;
        Ok(old.replaced(&self.places(&old)?.0, &self.new_text).0.encode())
    }
}

impl EditFile {
    fn decode(&self, root: &Root, content: Option<&[u8]>) -> Result<TextFile, ToolError> {
        let missing = || near_miss::explain_path(root, &self.path, &ErrorKind::NotFound.into());
        let binary = || explain(&self.path, &io::Error::other("it is a binary file"));
        TextFile::decode(content.ok_or_else(missing)?).ok_or_else(binary)
    }

    /// The places to change, of which there is at least one, and how many others are not safe to.
    fn places(&self, file: &TextFile) -> Result<(Vec<ByteRange>, usize), ToolError> {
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
        let mut places = file.find(&self.old_text);
        let growth = places.len().saturating_mul(self.new_text.len()) as u64;
        match places.len() {
            0 => Err(ToolError(format!(
                "old_text was not found in {path}. Nothing was changed. {}Copy the text exactly, \
                 with its spaces, from what the file holds now.",
                similar_text(file, &self.old_text).unwrap_or_default()
            ))),
            count @ 2.. if self.replace_all != Some(true) => {
                let lines =
                    places.iter().take(10).map(|place| file.line_at(place.start).to_string());
                refuse(format!(
                    "old_text stands {count} times in {path} (lines {}). Give more of the text \
                     around it, or set replace_all.",
                    lines.collect::<Vec<_>>().join(", ")
                ))
            }
            count @ 2.. if count > MAX_PLACES || growth > EDITED_BYTES => refuse(format!(
                "An edit changes at most {MAX_PLACES} places and adds at most {EDITED_BYTES} bytes."
            )),
            _ => match drop_split_characters(file, &mut places) {
                _ if places.is_empty() => refuse(format!(
                    "old_text cannot be replaced in {path}, as {SPLITS}. Start it after a space or \
                     on a new line, or use a command."
                )),
                left_alone => Ok((places, left_alone)),
            },
        }
    }
}
