//! Previews of `write_file` and `edit_file`.
//!
//! A reply may change one file several times, and its approvals open together. So each diff starts
//! from the file as the changes before it will leave it.

use super::edit::EditFile;
use super::operation::{Change, Operation, in_workspace};
use super::write::WriteFile;
use crate::tool::{FnTool, Preview, ToolError, parse_arguments, tool_with_context};
use crate::workspace::boundary::Root;
use crate::workspace::content::Target;

pub(crate) fn change_tool<C: Operation + Change>() -> FnTool {
    let run = |change: C, context| {
        in_workspace(context, |root| {
            check_independent(&change, root).and_then(|()| change.run(root))
        })
    };
    tool_with_context(C::NAME, C::DESCRIPTION, run).preview_with(|change: C, context| {
        in_workspace(context, move |root| preview(&change, root))
    })
}

fn preview(change: &dyn Change, root: &Root) -> Result<Preview, ToolError> {
    let target = Target::find(root, change.path())?;
    let (_, old) = unmade_changes(root, &target);
    let new = change.apply(root, old.as_deref())?;
    if old.as_ref() == Some(&new) {
        return Err(ToolError(change.explain_no_change(&new)));
    }
    change.check_seen(root, &target)?;
    Ok(Preview::default().diff(target.diff(old.as_deref(), &new)))
}

/// The reply's earlier changes to `target` that have not been made but could be, and what the file
/// would hold after them.
fn unmade_changes(root: &Root, target: &Target) -> (Vec<Box<dyn Change>>, Option<Vec<u8>>) {
    let (mut changes, mut content) = (Vec::new(), target.content().map(Vec::from));
    for call in &root.context.unmade_changes {
        let change: Result<Box<dyn Change>, _> = match &*call.name {
            EditFile::NAME => parse_arguments(&call.arguments).map(|edit: Box<EditFile>| edit as _),
            WriteFile::NAME => {
                parse_arguments(&call.arguments).map(|write: Box<WriteFile>| write as _)
            }
            _ => continue,
        };
        if let Ok(change) = change
            && root.resolve(change.path()).is_ok_and(|path| path == target.resolved)
            && change.check_seen(root, target).is_ok()
            && let Ok(changed) = change.apply(root, content.as_deref())
        {
            content = Some(changed);
            changes.push(change);
        }
    }
    (changes, content)
}

/// An approved diff assumed the earlier changes. If some were denied or failed, this change is still
/// the approved one only if making it before them gives the same file as making it after them.
fn check_independent(change: &dyn Change, root: &Root) -> Result<(), ToolError> {
    if root.context.approved_diff.is_none() || root.context.unmade_changes.is_empty() {
        return Ok(());
    }
    let target = Target::find(root, change.path())?;
    let (unmade, assumed) = unmade_changes(root, &target);
    let made_first = change.apply(root, target.content()).and_then(|content| {
        unmade.iter().try_fold(content, |content, other| other.apply(root, Some(&content)))
    });
    if made_first.ok() == Some(change.apply(root, assumed.as_deref())?) {
        return Ok(());
    }
    Err(ToolError(format!(
        "The user approved this on top of an earlier change to {}, which was not made. Nothing was \
         changed. Read the file, and call again if the change is still wanted.",
        change.path()
    )))
}
