//! The flags that give a chat its team, which a reopened chat need not be given again.

use std::path::{self, PathBuf};

use serde::{Deserialize, Serialize};

use crate::options::Options;

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct TeamFlags {
    config: Option<PathBuf>,
    model: Option<String>,
    base_url: Option<String>,
    api_key_env: Option<String>,
}

impl TeamFlags {
    pub(crate) fn of(options: &Options) -> Self {
        let Options { config, model, base_url, api_key_env, .. } = options.clone();
        let config = config.and_then(|file| path::absolute(file).ok());
        Self { config, model, base_url, api_key_env }
    }

    /// `options`, with these in place of what they leave out. Each flag depends on those before it,
    /// so none is kept after one that changes: a key never follows its chat to another server.
    pub(crate) fn complete(self, options: &Options) -> Options {
        fn fill<T: PartialEq>(given: &mut Option<T>, earlier: Option<T>) -> bool {
            let is_unchanged = given.is_none() || *given == earlier;
            if is_unchanged {
                *given = earlier;
            }
            is_unchanged
        }
        let mut options = Options { config: Self::of(options).config, ..options.clone() };
        let _ = fill(&mut options.config, self.config)
            && fill(&mut options.model, self.model)
            && fill(&mut options.base_url, self.base_url)
            && fill(&mut options.api_key_env, self.api_key_env);
        options
    }
}
