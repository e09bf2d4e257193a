//! `list_files`.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::operation::Operation;
use crate::tool::{ToolError, ToolOutput};
use crate::workspace::boundary::Root;
use crate::workspace::output::remark;
use crate::workspace::walk::{Skip, Walk, near_miss};

const DEFAULT_ENTRIES: usize = 1000;
const MAX_ENTRIES: usize = 20_000;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListFiles {
    /// The folder to list. Without it, the whole workspace.
    path: Option<String>,
    /// Only files that match this, such as `*.rs` or `src/**/test_*`.
    glob: Option<String>,
    /// How many levels to go down. With 1, only the folder's own entries.
    depth: Option<usize>,
    /// Also take what ignore files such as .gitignore name.
    include_ignored: Option<bool>,
    /// The most entries to give; 1000 unless set.
    limit: Option<usize>,
}

impl Operation for ListFiles {
    const NAME: &str = "list_files";
    const DESCRIPTION: &str = "List the files and folders in the workspace, leaving out what its \
        ignore files name. A folder ends in a slash.";

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let limit = self.limit.unwrap_or(DEFAULT_ENTRIES).clamp(1, MAX_ENTRIES);
        let ignored = self.include_ignored == Some(true);
        let start = near_miss::walk_start(root, self.path.as_deref())?;
        let walk = Walk::new(root, start, self.glob.as_deref(), ignored)?;
        let depth = self.depth.map(|depth| depth.max(1));
        let entries = walk.builder().max_depth(depth).sort_by_file_name(Ord::cmp).build();
        let mut stopped_at_depth = false;
        let mut entries = entries.take_while(|_| !root.is_cancelled()).filter_map(|entry| {
            let entry = entry.inspect_err(|error| walk.skip_failed(error)).ok()?;
            let path = entry.path().strip_prefix(&root.path).ok()?;
            // The walk goes by name; only what the capability also reaches is in the workspace.
            let found = root.dir.symlink_metadata(Path::new(".").join(path));
            let is_folder =
                found.inspect_err(|_| walk.skip(Skip::Unreadable, entry.path())).ok()?.is_dir();
            stopped_at_depth |= is_folder && Some(entry.depth()) == depth;
            match is_folder {
                true if entry.depth() == 0 || walk.has_glob() => None,
                true => Some(format!("{}/\n", path.display())),
                false => Some(format!("{}\n", path.display())),
            }
        });
        let mut text: String = entries.by_ref().take(limit).collect();
        let found = !text.is_empty();
        if !found {
            let deeper = if stopped_at_depth { " down to this depth" } else { "" };
            remark(&mut text, format!("No files{deeper}."));
            walk.remark_on_glob(&mut text);
        } else if entries.next().is_some() {
            remark(&mut text, format!("Stopped at {limit} entries. Give a path, glob or depth."));
        }
        walk.remark_on_skipped(&mut text, found, depth);
        Ok(ToolOutput::text(text))
    }
}
