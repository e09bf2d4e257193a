//! Walking the workspace as its ignore files say.

use std::path::Path;

use ignore::WalkBuilder;
use ignore::overrides::{Override, OverrideBuilder};

use super::root::{Root, explain};
use crate::tool::ToolError;

/// A walk from `start`, over the files that match `glob`. It follows no link, and enters neither
/// the store nor `.git`.
pub(super) fn walk(
    root: &Root,
    start: Option<&str>,
    glob: Option<&str>,
) -> Result<WalkBuilder, ToolError> {
    let given = start.unwrap_or(".");
    let start = root.path.join(root.resolve(given)?);
    start.symlink_metadata().map_err(|error| explain(given, &error))?;
    let wanted = matcher(root, glob.unwrap_or_default())
        .map_err(|error| ToolError(format!("The glob is not valid: {error}.")))?;
    let hidden = root.hidden().to_vec();

    let mut walk = WalkBuilder::new(&start);
    walk.standard_filters(!start.ancestors().any(has_endless_ignore_file))
        .hidden(false)
        .current_dir(&root.path)
        // In a repository, the ignore files above its top do not count.
        .require_git(root.path.ancestors().any(|folder| folder.join(".git").exists()))
        .filter_entry(move |entry| {
            let path = entry.path();
            let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            // As an override of the walk's own, a glob would bring ignored files back.
            let unwanted = wanted.matched(path, is_folder).is_ignore();
            !(unwanted
                || entry.file_name() == ".git"
                || hidden.iter().any(|hidden| hidden == path)
                || is_folder && has_endless_ignore_file(path))
        });
    Ok(walk)
}

fn matcher(root: &Root, glob: &str) -> Result<Override, ignore::Error> {
    OverrideBuilder::new(&root.path).add(glob)?.build()
}

/// Whether an ignore file in `folder` is a pipe or a device, on which the walk would hang.
fn has_endless_ignore_file(folder: &Path) -> bool {
    [".gitignore", ".ignore", ".git/info/exclude"].iter().any(|name| {
        folder.join(name).metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    })
}
