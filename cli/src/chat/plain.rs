//! A terminal that the line editor cannot draw on, such as an editor's shell or an `expect` script.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::sync::mpsc;

use super::console::{Console, Frame, Key};
use crate::system::input;

pub(super) struct PlainConsole {
    /// Lines that were typed while the terminal was being asked for its cursor.
    early: VecDeque<String>,
    lines: mpsc::Receiver<Result<String>>,
    drawn: Frame,
    /// What the cursor's row holds so far.
    row: Row,
}

#[derive(PartialEq)]
enum Row {
    Nothing,
    Prompt,
    Text,
}

impl PlainConsole {
    pub(super) fn new(message_bytes: usize) -> Self {
        let mut early = String::new();
        while event::poll(Duration::ZERO).unwrap_or(false) {
            let Ok(Event::Key(key)) = event::read() else { break };
            match (key.code, key.modifiers) {
                (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => {
                    early.push('\n')
                }
                (KeyCode::Char(c), KeyModifiers::NONE | KeyModifiers::SHIFT) => early.push(c),
                _ => {}
            }
        }
        let early = early.split_inclusive('\n').map(str::to_owned).collect();
        Self {
            early,
            lines: input::lines(message_bytes),
            drawn: Frame::default(),
            row: Row::Nothing,
        }
    }

    fn print(&mut self, text: &str, row: Row) {
        if !text.is_empty() {
            let mut out = io::stdout();
            let start = if self.row == Row::Prompt { "\n" } else { "" };
            let _ = write!(out, "{start}{text}").and_then(|()| out.flush());
            self.row = if text.ends_with('\n') { Row::Nothing } else { row };
        }
    }
}

impl Console for PlainConsole {
    const EDITS: bool = false;

    async fn next(&mut self) -> Result<Key> {
        if let Some(line) = self.early.pop_front_if(|line| line.ends_with('\n')) {
            return Ok(Key::Line(line.trim_end().to_owned(), None));
        }
        let Some(rest) = self.lines.recv().await else { return Ok(Key::End) };
        self.row = Row::Nothing;
        let start = self.early.pop_front().unwrap_or_default();
        Ok(rest.map_or_else(Key::Unreadable, |rest| Key::Line(start + &rest, self.drawn.request)))
    }

    fn draw(&mut self, text: String, frame: Frame) {
        self.print(&text, Row::Text);
        let is_new = frame.prompt != self.drawn.prompt;
        if self.row != Row::Text && (is_new || (self.row == Row::Nothing && !frame.is_running)) {
            self.print(&frame.prompt, Row::Prompt);
        }
        self.drawn = frame;
    }

    async fn stop(&mut self, text: String) {
        self.print(&text, Row::Text);
        if self.row != Row::Nothing {
            let _ = writeln!(io::stdout());
        }
    }
}
