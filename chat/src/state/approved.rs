//! What a person saw when they approved a call.

use serde::{Deserialize, Serialize};

use crate::Text;

/// The diff and the warning of an approval. The call runs only while they still hold.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ApprovedPreview {
    pub(crate) diff: Option<Text>,
    pub(crate) warning: Option<Text>,
}

/// Whether the diff `now` makes the changes of `shown`, each between the same lines. Line numbers
/// do not count, as an edit elsewhere in the file moves them, and `now` may have more context.
fn is_same_change(shown: &str, now: &str) -> bool {
    let is_header = |line: &&str| line.starts_with("@@");
    let is_change = |line: &&str| !line.starts_with(' ') && !is_header(line);
    let [shown, now] = [shown, now].map(|diff| Vec::from_iter(diff.split_terminator('\n')));
    let mut changes_now = (0..now.len()).filter(|at| is_change(&now[*at]));
    let holds = |hunk: &[&str]| {
        let Some(context) = hunk.iter().position(is_change) else { return true };
        let changes = hunk.iter().copied().filter(is_change).count();
        let places: Vec<_> = changes_now.by_ref().take(changes).collect();
        let start = places.first().and_then(|first| first.checked_sub(context));
        start.is_some_and(|start| now[start..].starts_with(hunk))
    };
    shown.split(is_header).all(holds) && changes_now.next().is_none()
}

impl ApprovedPreview {
    /// The diff that was shown, if there was one.
    pub fn diff(&self) -> Option<Text> {
        self.diff.clone()
    }

    /// Takes a fresh preview of the call, and tells the model why it must not run, if so.
    pub fn check(&self, diff: Option<&str>, warning: Option<&str>) -> Result<(), String> {
        let was_shown = |warning| self.warning.as_ref().is_some_and(|all| all.contains(warning));
        if let Some(warning) = warning.filter(|warning| !was_shown(*warning)) {
            return Err(format!(
                "The call was not run, because the user approved it without this warning: \
                 {warning} Call again to ask them anew."
            ));
        }
        let holds = match (&self.diff, diff) {
            // An empty diff changes nothing, as when a write is repeated after a crash.
            (None, _) | (_, Some("")) => true,
            (Some(shown), now) => now.is_some_and(|now| is_same_change(shown, now)),
        };
        holds.then_some(()).ok_or_else(|| {
            "The call was not run, because what it would change is no longer what the user \
             approved. Read its target again, keep the newer changes, and call again."
                .to_owned()
        })
    }
}
