//! `write_file` and `edit_file`.

use std::hash::BuildHasher;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_std::fs::{Metadata, MetadataExt};
use cap_tempfile::TempFile;
use oda_chat::{Digest, ToolKind};
use parking_lot::{Mutex, MutexGuard};
use schemars::JsonSchema;
use serde::Deserialize;

use super::root::{Root, explain};
use super::text::{MAX_PLACES, Place, TextFile};
use super::{OUTPUT_BYTES, Operation, remark};
use crate::tool::{Preview, ToolError, ToolOutput};

/// The largest file that is edited or compared, both of which hold it in memory.
const EDITED_BYTES: u64 = 32 << 20;

#[derive(Deserialize, JsonSchema)]
pub(super) struct WriteFile {
    /// The file, relative to the workspace.
    path: String,
    /// All that the file is to hold.
    content: String,
}

impl Operation for WriteFile {
    const NAME: &str = "write_file";
    const DESCRIPTION: &str = "Create a file in the workspace, with any folders that it needs, or \
        replace all of one. To change part of a file, edit it instead.";
    const KIND: ToolKind = ToolKind::Write;

    fn preview(self, root: &Root) -> Result<Preview, ToolError> {
        let target = Target::find(root, &self.path)?;
        let (old, new) = match target.existing.as_ref().map(|_| target.read()) {
            None => (String::new(), self.content),
            Some(Ok(old)) => {
                (old.text().into_owned(), old.rewritten(&self.content).text().into_owned())
            }
            Some(Err(_)) => {
                let stamp = |old: &Metadata| (old.len(), old.mtime());
                let (bytes, time) = target.existing.as_ref().map(stamp).unwrap_or_default();
                let old = format!(
                    "[content that cannot be shown] ({bytes} bytes, saved at Unix time {time})\n"
                );
                (old, self.content)
            }
        };
        Ok(target.preview(&old, &new))
    }

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let target = Target::find(root, &self.path)?;
        let bytes = match target.read() {
            Ok(old) => old.rewritten(&self.content).encode(),
            Err(_) => self.content.into_bytes(),
        };
        target.save(&bytes)?;
        let verb = if target.existing.is_some() { "Replaced" } else { "Created" };
        Ok(ToolOutput::text(format!("{verb} {} ({} bytes).", self.path, bytes.len())))
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct EditFile {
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
        let mut file = target.read()?;
        let old = file.text().into_owned();
        file.replace(&self.places(&file)?, &self.new_text);
        Ok(target.preview(&old, &file.text()))
    }

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let target = Target::find(root, &self.path)?;
        let mut file = target.read()?;
        let places = self.places(&file)?;
        let line = file.line_of(&places[0]);
        let replaced = file.replace(&places, &self.new_text);
        target.save(&file.encode())?;
        Ok(ToolOutput::text(match replaced {
            1 => format!("Edited {} at line {line}.", self.path),
            _ => format!("Edited {} in {replaced} places, from line {line} on.", self.path),
        }))
    }
}

impl EditFile {
    /// The places to change, of which there is at least one.
    fn places(&self, file: &TextFile) -> Result<Vec<Place>, ToolError> {
        let path = &self.path;
        let refuse = |why: String| Err(ToolError(format!("{why} Nothing was changed.")));
        if self.old_text.is_empty() {
            return refuse("old_text is empty. Give the text to replace.".to_owned());
        }
        if !self.new_text.is_ascii() && !file.is_unicode() {
            return refuse(format!(
                "{path} is not UTF-8, so only ASCII can be added to it without mixing encodings."
            ));
        }
        let places = file.find(&self.old_text);
        let growth = places.len().saturating_mul(self.new_text.len()) as u64;
        match places.len() {
            0 => refuse(format!(
                "old_text was not found in {path}. Read the file and copy the text exactly, with \
                 its spaces."
            )),
            1 => Ok(places),
            count if self.replace_all != Some(true) => {
                let lines = places.iter().take(10).map(|place| file.line_of(place).to_string());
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

/// A file that may be changed. While this lives, no other call in the process changes it.
struct Target<'a> {
    root: &'a Root,
    given: &'a str,
    resolved: PathBuf,
    existing: Option<Metadata>,
    _turn: MutexGuard<'static, ()>,
}

impl<'a> Target<'a> {
    fn find(root: &'a Root, given: &'a str) -> Result<Self, ToolError> {
        let resolved = root.resolve_to_change(given)?;
        let turn = take_turn(&root.path.join(&resolved));
        let existing = match root.open_file(&resolved) {
            _ if given.ends_with('/') => Err(ErrorKind::IsADirectory.into()),
            Ok((_, found)) if found.permissions().readonly() => {
                Err(io::Error::other("it is marked read-only"))
            }
            Ok((_, found)) => Ok(Some(found)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        };
        let existing = existing.map_err(|error| explain(given, &error))?;
        Ok(Self { root, given, resolved, existing, _turn: turn })
    }

    fn read(&self) -> Result<TextFile, ToolError> {
        let read = || {
            let mut bytes = Vec::new();
            let (file, _) = self.root.open_file(&self.resolved)?;
            if file.take(EDITED_BYTES + 1).read_to_end(&mut bytes)? as u64 > EDITED_BYTES {
                return Err(io::Error::other(format!("it has more than {EDITED_BYTES} bytes")));
            }
            TextFile::decode(&bytes).ok_or_else(|| io::Error::other("it is a binary file"))
        };
        read().map_err(|error| explain(self.given, &error))
    }

    fn preview(&self, old: &str, new: &str) -> Preview {
        let name = self.resolved.display();
        let before = self.existing.as_ref().map_or("/dev/null".to_owned(), |_| format!("a/{name}"));
        let lines =
            similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new);
        let mut diff = lines.unified_diff().header(&before, &format!("b/{name}")).to_string();
        if diff.len() > OUTPUT_BYTES {
            let dropped = diff.len() - OUTPUT_BYTES;
            // The checksum tells an approved diff from one that differs only past the cut.
            let sum = Digest::of(diff.as_bytes()).to_string();
            diff.truncate(diff.floor_char_boundary(OUTPUT_BYTES));
            remark(
                &mut diff,
                format!(
                    "{dropped} more bytes of this diff are not shown. Its checksum is {sum:.16}."
                ),
            );
        }
        Preview::default().diff(diff)
    }

    /// Writes a new file beside the old one and renames it into place, so that a reader or a crash
    /// finds one or the other, and no other hard link to the old one changes.
    fn save(&self, content: &[u8]) -> Result<(), ToolError> {
        let save = || {
            let name = self.resolved.file_name().ok_or(ErrorKind::IsADirectory)?;
            let folder = self.root.parent(&self.resolved, true)?;
            let mut new = TempFile::new(&folder)?;
            if let Some(old) = &self.existing {
                // Only root can give a file away; for others it stays their own.
                let _ = std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
                new.as_file().set_permissions(old.permissions())?;
            }
            new.write_all(content)?;
            new.as_file().sync_all()?;
            if self.root.is_cancelled() {
                return Err(io::Error::other("the call was cancelled"));
            }
            new.replace(name)?;
            folder.open(".")?.sync_all()
        };
        save().map_err(|error| explain(self.given, &error))
    }
}

/// Helpers that run side by side may edit one file, and neither edit may be lost.
fn take_turn(path: &Path) -> MutexGuard<'static, ()> {
    static TURNS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];
    let hash = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one(path);
    TURNS[hash as usize % TURNS.len()].lock()
}
