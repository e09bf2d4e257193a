//! `list_files`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::root::Root;
use super::walk::walk;
use super::{Operation, remark};
use crate::tool::{ToolError, ToolOutput};

const DEFAULT_ENTRIES: usize = 1000;
const MAX_ENTRIES: usize = 20_000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct ListFiles {
    /// The folder to list. Without it, the whole workspace.
    path: Option<String>,
    /// Only files that match this, such as `*.rs` or `src/**/test_*`.
    glob: Option<String>,
    /// How many levels to go down. With 1, only the folder's own entries.
    depth: Option<usize>,
    /// The most entries to give; 1000 unless set.
    limit: Option<usize>,
}

impl Operation for ListFiles {
    const NAME: &str = "list_files";
    const DESCRIPTION: &str = "List the files and folders in the workspace, leaving out what its \
        ignore files name. A folder ends in a slash.";

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let limit = self.limit.unwrap_or(DEFAULT_ENTRIES).clamp(1, MAX_ENTRIES);
        let glob = self.glob.as_deref().filter(|glob| !glob.is_empty());
        let mut walk = walk(root, self.path.as_deref(), glob)?;
        walk.max_depth(self.depth.map(|depth| depth.max(1))).sort_by_file_name(Ord::cmp);
        let mut entries = walk.build().take_while(|_| !root.is_cancelled()).filter_map(|entry| {
            let entry = entry.ok()?;
            let path = entry.path().strip_prefix(&root.path).ok()?;
            // The walk goes by name; only what the capability also reaches is in the workspace.
            match root.dir.symlink_metadata(path).ok()?.is_dir() {
                true if entry.depth() == 0 || glob.is_some() => None,
                true => Some(format!("{}/\n", path.display())),
                false => Some(format!("{}\n", path.display())),
            }
        });
        let mut text: String = entries.by_ref().take(limit).collect();
        if text.is_empty() {
            remark(&mut text, "No files.");
        } else if entries.next().is_some() {
            remark(&mut text, format!("Stopped at {limit} entries. Give a path, glob or depth."));
        }
        Ok(ToolOutput::text(text))
    }
}
