//! `oda chat`.

mod commands;
mod completion;
mod console;
mod editor;
mod menu;
mod piped;
mod session;
mod teletype;
mod terminal;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;

use self::editor::Editor;
use self::teletype::Teletype;
use crate::open::Which;
use crate::options::Options;
use crate::show::Paint;

pub(crate) async fn run(options: &Options, which: &Which) -> Result<ExitCode> {
    let opened = which.find(options, true).await?.open().await?;
    let paint = Paint::of(&io::stdout());
    let has_person = io::stdin().is_terminal() && io::stdout().is_terminal();
    let outcome = if !has_person {
        piped::run(&opened).await
    } else if paint.is_terminal()
        && io::stderr().is_terminal()
        && crossterm::cursor::position().is_ok()
    {
        terminal::run(&opened, paint, Editor::new(paint)).await
    } else {
        let teletype = Teletype::new(opened.oda.limits().message_bytes);
        terminal::run(&opened, Paint::PLAIN, teletype).await
    };
    let id = opened.chat.id();
    if opened.close().await? && has_person && outcome.is_ok() {
        crate::complain(format!("Saved. To come back, add --resume {id}"));
    }
    outcome
}
