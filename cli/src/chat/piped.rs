//! A chat whose lines come from a pipe or a file.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use oda::{Event, Record, Status, Update};

use super::commands::Next;
use super::session::Session;
use crate::open::Opened;
use crate::show::{Audience, Paint, Transcript, print_error};
use crate::system::input;
use crate::system::signals::{Signals, StopSignal, enforce_termination};

struct Piped {
    session: Session,
    /// Whether a line was refused or a turn failed.
    failed: bool,
}

pub(super) async fn run(opened: &Opened) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    enforce_termination(opened.oda.clone(), std::future::pending())?;
    let transcript = Transcript::new(Audience::Script, Paint::PLAIN);
    let session = Session::new(opened, opened.stored, transcript).await?;
    let mut piped = Piped { session, failed: false };
    let stop = tokio::select! {
        done = piped.read_lines() => return done.map(|()| ExitCode::from(u8::from(piped.failed))),
        stop = signals.next() => stop,
    };
    if stop == StopSignal::Interrupt {
        piped.session.chat.cancel().await?;
        piped.catch_up().await?;
    }
    Ok(stop.exit_code())
}

impl Piped {
    async fn read_lines(&mut self) -> Result<()> {
        let mut lines = input::lines(self.session.oda.limits().message_bytes);
        loop {
            self.print_until_paused().await?;
            let Some(line) = self.print_until(lines.recv()).await? else { break };
            // A background helper's report may have started a turn meanwhile.
            self.print_until_paused().await?;
            let shown = self.session.transcript.presented().map(|request| request.id);
            match async { self.session.line(&line?, shown).await }.await {
                Ok(Next::Quit) => return Ok(()),
                Ok(_) => {}
                Err(error) => self.fail(error),
            }
        }
        let chat = self.session.chat.clone();
        self.print_until(chat.paused()).await??;
        if self.catch_up().await? == Status::Waiting {
            print_error(format!(
                "The request stays open. To answer it, add --resume {}",
                chat.id()
            ));
        }
        Ok(())
    }

    /// Prints until the chat is idle or waiting.
    async fn print_until_paused(&mut self) -> Result<()> {
        while self.catch_up().await? == Status::Running {
            loop {
                let update = self.session.updates.next().await?;
                let is_pause = match &update {
                    Update::Event(record) => matches!(
                        record.event,
                        Event::TurnEnded { .. } | Event::RequestOpened { .. }
                    ),
                    _ => false,
                };
                self.take(update)?;
                if is_pause {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn print_until<T>(&mut self, end: impl Future<Output = T>) -> Result<T> {
        let mut end = std::pin::pin!(end);
        loop {
            tokio::select! {
                ended = &mut end => return Ok(ended),
                update = self.session.updates.next() => self.take(update?)?,
            }
        }
    }

    async fn catch_up(&mut self) -> Result<Status> {
        let (view, events) = self.session.catch_up().await?;
        self.print(events.iter().map(|record| &**record))?;
        Ok(view.status)
    }

    fn take(&mut self, update: Update) -> io::Result<()> {
        let event = self.session.take(update);
        self.print(event.as_deref())
    }

    fn print<'a>(&mut self, events: impl IntoIterator<Item = &'a Record>) -> io::Result<()> {
        self.session.present();
        let mut out = io::stdout();
        out.write_all(self.session.transcript.take().as_bytes())?;
        out.flush()?;
        for record in events {
            if let Event::TurnEnded { error: Some(error), .. } = &record.event {
                self.fail(error);
            }
        }
        Ok(())
    }

    fn fail(&mut self, error: impl std::fmt::Display) {
        self.failed = true;
        print_error(error);
    }
}
