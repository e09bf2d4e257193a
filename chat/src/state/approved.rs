//! What a person saw when they approved a call.

use serde::{Deserialize, Serialize};

use crate::Text;

/// The diff and the warning of an approval. The call runs only while they still hold.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ApprovedPreview {
    pub(crate) diff: Option<Text>,
    pub(crate) warning: Option<Text>,
}

/// A diff without its context and line numbers, which an edit elsewhere in the file may move.
fn changes(diff: &str) -> impl Iterator<Item = &str> {
    diff.split('\n').filter(|line| !line.starts_with(' ') && !line.starts_with("@@"))
}

impl ApprovedPreview {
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
            (Some(shown), now) => now.is_some_and(|now| changes(shown).eq(changes(now))),
        };
        holds.then_some(()).ok_or_else(|| {
            "The call was not run, because what it would change is no longer what the user \
             approved. Read its target again, keep the newer changes, and call again."
                .to_owned()
        })
    }
}
