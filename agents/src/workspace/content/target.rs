//! A file that is about to be changed: holding it, showing the change, and saving it.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata, MetadataExt};
use cap_tempfile::TempFile;
use oda_chat::Digest;
use parking_lot::{Mutex, MutexGuard};

use super::text::{DIFF_TIME, TextFile};
use crate::tool::ToolError;
use crate::workspace::boundary::{Root, explain};
use crate::workspace::output::{OUTPUT_BYTES, remark};

/// The largest file that is edited or replaced, both of which hold it in memory.
pub(crate) const EDITED_BYTES: u64 = 32 << 20;

/// A file that may be changed. While this lives, no other call in the process changes it.
pub(crate) struct Target<'a> {
    root: &'a Root,
    given: &'a str,
    pub(crate) resolved: PathBuf,
    /// The file as it was found, unless there is none.
    existing: Option<Existing>,
    _lock: MutexGuard<'static, ()>,
}

struct Existing {
    bytes: Vec<u8>,
    metadata: Metadata,
}

impl Existing {
    fn read(root: &Root, resolved: &Path) -> io::Result<Option<Self>> {
        let (file, metadata) = match root.open_file(resolved) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        if metadata.permissions().readonly() {
            return Err(io::Error::other("it is marked read-only"));
        }
        let mut bytes = Vec::new();
        if metadata.len() > EDITED_BYTES
            || file.take(EDITED_BYTES + 1).read_to_end(&mut bytes)? as u64 > EDITED_BYTES
        {
            return Err(io::Error::other(format!(
                "it has more than {EDITED_BYTES} bytes, so only a command can change it"
            )));
        }
        Ok(Some(Self { bytes, metadata }))
    }
}

impl<'a> Target<'a> {
    pub(crate) fn find(root: &'a Root, given: &'a str) -> Result<Self, ToolError> {
        let resolved = root.resolve_to_change(given)?;
        let lock = lock_path(&root.path.join(&resolved));
        let existing = match given.ends_with('/') {
            true => Err(ErrorKind::IsADirectory.into()),
            false => Existing::read(root, &resolved),
        };
        let existing = existing.map_err(|error| explain(given, &error))?;
        Ok(Self { root, given, resolved, existing, _lock: lock })
    }

    /// What the file holds, unless there is none.
    pub(crate) fn content(&self) -> Option<&[u8]> {
        self.existing.as_ref().map(|existing| &*existing.bytes)
    }

    /// Whether a person has approved the whole diff from what the file holds to `new`.
    pub(crate) fn is_approved(&self, new: &[u8]) -> bool {
        let approved = self.root.context.approved_diff.as_deref();
        approved.is_some_and(|diff| {
            diff.len() <= OUTPUT_BYTES && diff == self.diff(self.content(), new)
        })
    }

    /// The unified diff from `old`, which is none for a new file, to `new`.
    pub(crate) fn diff(&self, old: Option<&[u8]>, new: &[u8]) -> String {
        let name = self.resolved.display();
        let before = old.map_or("/dev/null".to_owned(), |_| format!("a/{name}"));
        let [old, new] = &[old.unwrap_or_default(), new].map(TextFile::decode_or_raw);
        // Unless all lines end alike, a change may lie in a carriage return alone.
        let alike = [old, new].iter().all(|file| file.body().is_empty() || file.is_all_crlf());
        let [mut old_text, mut new_text] = [old, new].map(|file| visible(file, !alike));
        if old.encoding != new.encoding {
            for (file, text) in [(old, &mut old_text), (new, &mut new_text)] {
                text.to_mut().insert_str(0, file.encoding.description().map_or("", |_| "\\ufeff"));
            }
        }
        let lines =
            similar::TextDiff::configure().timeout(DIFF_TIME).diff_lines(&*old_text, &*new_text);
        let mut diff = format!("--- {before}\n+++ b/{name}\n{}", lines.unified_diff());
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
        diff
    }

    /// Writes a new file beside the old one and renames it into place, so that a reader or a crash
    /// finds one or the other, and no other hard link to the old one changes.
    pub(crate) fn save(&self, content: &[u8]) -> Result<(), ToolError> {
        let save = || {
            let name = self.resolved.file_name().ok_or(ErrorKind::IsADirectory)?;
            let folder = self.root.parent(&self.resolved, true)?;
            let mut new = TempFile::new(&folder)?;
            if let Some(Existing { metadata: old, .. }) = &self.existing {
                // Only root can give a file away; for others it stays their own.
                let _ = std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
                new.as_file().set_permissions(old.permissions())?;
            }
            new.write_all(content)?;
            new.as_file().sync_all()?;
            if self.root.is_cancelled() {
                return Err(io::Error::other("the call was cancelled"));
            }
            // The sync above takes long enough for another program to save the file.
            if !self.is_as_found(&folder, name.as_ref())? {
                return Ok(false);
            }
            new.replace(name)?;
            folder.open(".")?.sync_all().map(|()| true)
        };
        match save().map_err(|error| explain(self.given, &error))? {
            true => Ok(()),
            false => Err(ToolError(format!(
                "Someone else changed {} just now. Nothing was changed by this call. Read the \
                 file, and then try again.",
                self.given
            ))),
        }
    }

    fn is_as_found(&self, folder: &Dir, name: &Path) -> io::Result<bool> {
        let stamp = |file: &Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        Ok(match (&self.existing, Existing::read(self.root, &self.resolved)?) {
            // Times are too coarse to stand for the content. They cover the moment of reading it.
            (Some(found), Some(now)) => {
                found.bytes == now.bytes
                    && stamp(&now.metadata) == stamp(&folder.symlink_metadata(name)?)
            }
            (found, now) => found.is_none() && now.is_none(),
        })
    }
}

/// The text for a diff, with `\xe9` for a byte that is not UTF-8.
fn visible(file: &TextFile, show_returns: bool) -> Cow<'_, str> {
    let text = str::from_utf8(file.body()).map(Cow::Borrowed).unwrap_or_else(|_| {
        let chunks = file.body().utf8_chunks();
        chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
    });
    if show_returns && text.contains('\r') { text.replace('\r', "␍").into() } else { text }
}

/// Helpers that run side by side may edit one file, and neither edit may be lost.
fn lock_path(path: &Path) -> MutexGuard<'static, ()> {
    static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];
    let hash = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one(path);
    LOCKS[hash as usize % LOCKS.len()].lock()
}
