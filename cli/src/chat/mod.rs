//! `oda chat`.

mod commands;
mod completion;
mod editor;
mod menu;
mod piped;
mod session;
mod terminal;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use oda::NewChat;

use crate::open::{Opened, Which};
use crate::options::Options;
use crate::show::Paint;

pub(crate) async fn run(options: &Options, which: &Which) -> Result<ExitCode> {
    let opened = Opened::start(options, which, NewChat::new()).await?;
    let paint = Paint::of(&io::stdout());
    let has_person = paint.is_terminal() && io::stdin().is_terminal() && io::stderr().is_terminal();
    let outcome =
        if has_person { terminal::run(&opened, paint).await } else { piped::run(&opened).await };
    let id = opened.chat.id();
    if opened.close().await? && has_person && outcome.is_ok() {
        crate::complain(format!("Saved. To come back, add --resume {id}"));
    }
    outcome
}
