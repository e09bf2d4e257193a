//! What a chat needs of a terminal.

use anyhow::Result;
use oda::RequestId;

/// What the person did.
pub(super) enum Key {
    /// They sent a line, which they began while this request was on the screen.
    Line(String, Option<RequestId>),
    /// They sent a line that cannot be a message.
    Unreadable(anyhow::Error),
    /// Ctrl-C, with what they had typed.
    Interrupt(String),
    End,
}

/// All that is drawn below the transcript.
#[derive(Default, Clone, PartialEq)]
pub(super) struct Frame {
    /// The rows of the reply's line that is still being written.
    pub(super) unfinished: Vec<String>,
    pub(super) prompt: String,
    pub(super) status: String,
    pub(super) is_running: bool,
    pub(super) request: Option<RequestId>,
}

pub(super) trait Console {
    /// Whether [`Console::offer`] does anything.
    const EDITS: bool;

    /// Starts reading, with lines that the person sent before.
    fn start(&mut self, _history: Vec<String>) {}

    /// Dropping the future loses nothing.
    async fn next(&mut self) -> Result<Key>;

    /// Prints `text` for good, and shows `frame` below it.
    fn draw(&mut self, text: String, frame: Frame);

    /// Adds `text` to what is being typed.
    fn offer(&mut self, _text: &str) {}

    /// Gives the terminal back, and prints the last of the transcript.
    async fn stop(&mut self, text: String);
}
