//! What a tool gives back.

use std::fmt::Display;

use oda_chat::{File, Text};
use serde::Serialize;

/// A call that succeeded, or that will finish later.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// What the model is told. Past the limit it sees the head and tail, and can page the rest.
    pub text: Text,
    /// Pictures and documents for the model.
    pub files: Vec<File>,
    /// Whether the host will give the result later.
    pub deferred: bool,
    /// A record of what `text` shows, which later calls find in their context's receipts.
    #[doc(hidden)]
    pub receipt: Option<Text>,
}

impl ToolOutput {
    /// A result that is only text.
    pub fn text(text: impl Into<Text>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// No result yet: the step waits, across restarts, until the host finishes the call by its id.
    pub fn deferred() -> Self {
        Self { deferred: true, ..Self::default() }
    }

    /// Adds a file.
    #[must_use]
    pub fn attach(mut self, file: File) -> Self {
        self.files.push(file);
        self
    }
}

/// A call that failed. The model reads the message, so it should say what to do instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ToolError(pub(crate) String);

impl ToolError {
    /// An error that says `message`.
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}

/// Gives a value to the model as JSON.
#[derive(Debug, Clone)]
pub struct Json<T>(pub T);

/// What a typed tool's function may return.
pub trait IntoToolOutput {
    /// Converts it.
    fn into_tool_output(self) -> Result<ToolOutput, ToolError>;
}

impl IntoToolOutput for ToolOutput {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Ok(self)
    }
}

macro_rules! text_output {
    ($($text:ty),*) => {$(
        impl IntoToolOutput for $text {
            fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
                Ok(ToolOutput::text(self))
            }
        }
    )*};
}
text_output!(String, &str, Text);

impl IntoToolOutput for () {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        "Done.".into_tool_output()
    }
}

impl IntoToolOutput for serde_json::Value {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Json(self).into_tool_output()
    }
}

impl<T: Serialize> IntoToolOutput for Json<T> {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        serde_json::to_string(&self.0).into_tool_output()
    }
}

impl<T: IntoToolOutput, E: Display> IntoToolOutput for Result<T, E> {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        self.map_err(ToolError::new)?.into_tool_output()
    }
}
