//! `oda chat`.

mod commands;
mod completion;
mod console;
mod editor;
mod menu;
mod piped;
mod plain;
mod session;
mod terminal;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;

use self::editor::Editor;
use self::plain::PlainConsole;
use crate::open::{ChatChoice, Opened};
use crate::options::Options;
use crate::show::{Paint, print_error};
use crate::system::hangup;
use crate::system::signals::{Signals, StopSignal, enforce_termination};

pub(crate) async fn run(options: &Options, which: &ChatChoice) -> Result<ExitCode> {
    let has_person = hangup::has_terminal();
    let opened = which.find(options, true).await?.open().await?;
    let outcome = if has_person { interactive(&opened).await } else { piped::run(&opened).await };
    let id = opened.chat.id();
    let is_kept = opened.close().await?;
    // A terminal that closes may first show as a signal, a failed write or the end of input.
    if has_person && !hangup::has_terminal() {
        return Ok(StopSignal::Terminate.exit_code());
    }
    if is_kept && has_person && outcome.is_ok() {
        print_error(format!("Saved. To come back, add --resume {id}"));
    }
    outcome
}

/// Chats at the terminal, with the line editor if the terminal can show it.
async fn interactive(opened: &Opened) -> Result<ExitCode> {
    let (signals, paint) = (Signals::listen()?, Paint::of(&io::stdout()));
    enforce_termination(opened.oda.clone(), hangup::closed())?;
    let can_edit = tokio::task::spawn_blocking(move || {
        paint.terminal && io::stderr().is_terminal() && crossterm::cursor::position().is_ok()
    });
    let can_edit = tokio::select! {
        can_edit = can_edit => can_edit?,
        () = hangup::closed() => return Ok(StopSignal::Terminate.exit_code()),
    };
    if can_edit {
        terminal::run(opened, paint, Editor::new(paint), signals).await
    } else {
        let console = PlainConsole::new(opened.oda.limits().message_bytes);
        terminal::run(opened, Paint::PLAIN, console, signals).await
    }
}
