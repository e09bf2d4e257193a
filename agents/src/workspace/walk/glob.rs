//! Globs as models write them.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::tool::ToolError;
use crate::workspace::boundary::Root;

/// A glob that may start at the workspace or at the folder that is walked.
pub(crate) struct Glob {
    readings: [Gitignore; 2],
    /// Whether it starts with `!`, and so names what to leave out.
    negated: bool,
}

impl Glob {
    pub(crate) fn new(root: &Root, start: &Path, given: &str) -> Result<Self, ToolError> {
        let (negated, glob) = given.strip_prefix('!').map_or((false, given), |rest| (true, rest));
        let inside = root.strip_workspace(glob.as_ref()).and_then(Path::to_str);
        let anchored = inside.is_some() || glob.starts_with("./") || glob.starts_with('/');
        let steps = inside.unwrap_or(glob).split('/').filter(|step| !matches!(*step, "" | "."));
        let steps: Vec<_> = steps.collect();
        if steps.contains(&"..") || steps.len() > 1 && steps[0] == "~" {
            return Err(ToolError::new(
                "A glob cannot lead out of its folder with .. or ~. Give the folder as path.",
            ));
        }
        let plain = if steps.is_empty() { "**".to_owned() } else { steps.join("/") };
        let prefix = if anchored || steps.len() > 1 { "/" } else { "**/" };
        let reading = |base: &Path| {
            // A name such as `[id]` is meant as it stands if it exists.
            let exists = |count: &usize| {
                let path = root.relative(base).join(steps[..*count].join("/"));
                root.dir.symlink_metadata(path).is_ok()
            };
            let (literal, rest) = steps.split_at((1..=steps.len()).take_while(exists).count());
            let escaped = literal.iter().map(|step| step.replace('[', "\\[").replace(']', "\\]"));
            let escaped: Vec<_> =
                escaped.chain(rest.iter().map(|step| (*step).to_owned())).collect();
            let names_folder = glob.ends_with('/') || !plain.contains(['*', '?']);
            let mut builder = GitignoreBuilder::new(base);
            builder.allow_unclosed_class(false);
            for pattern in [&plain, &escaped.join("/")].into_iter().filter(|it| !it.is_empty()) {
                builder.add_line(None, &format!("{prefix}{pattern}"))?;
                if names_folder {
                    builder.add_line(None, &format!("{prefix}{pattern}/**"))?;
                }
            }
            builder.build()
        };
        let reading = |base| {
            reading(base).map_err(|error| ToolError(format!("The glob is not valid: {error}.")))
        };
        let folder = if start.is_dir() { start } else { &root.path };
        Ok(Self { readings: [reading(&root.path)?, reading(folder)?], negated })
    }

    /// Whether a walk keeps the file, or enters the folder, at an absolute path.
    pub(crate) fn admits(&self, path: &Path, is_folder: bool) -> bool {
        let matches = || self.readings.iter().any(|glob| glob.matched(path, is_folder).is_ignore());
        if self.negated { !matches() } else { is_folder || matches() }
    }
}
