//! A chat with a person at a terminal.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use oda::{Author, Event, Record, RequestKind, Status, Update};

use super::commands::Next;
use super::console::{Console, Frame, Key};
use super::session::Session;
use crate::open::Opened;
use crate::show::{self, Audience, Paint, Tone, Transcript, count, safe};
use crate::system::hangup;
use crate::system::signals::{Signals, StopSignal};

/// How much of a reopened chat is shown again.
const REPLAYED_EVENTS: u64 = 200;

struct Terminal<C> {
    session: Session,
    console: C,
    /// When the chat last began to run.
    running_since: Option<Instant>,
    is_reasoning: bool,
    /// Whether the last key was a Ctrl-C with nothing to cancel or clear.
    may_quit: bool,
}

pub(super) async fn run<C: Console>(
    opened: &Opened,
    paint: Paint,
    console: C,
    signals: Signals,
) -> Result<ExitCode> {
    let skipped = opened.stored.saturating_sub(REPLAYED_EVENTS);
    let mut session =
        Session::new(opened, skipped, Transcript::new(Audience::Reader, paint)).await?;
    let view = session.chat.view().await?;
    let transcript = &mut session.transcript;
    transcript.say(Tone::Faint, &show::heading(&view));
    if skipped > 0 {
        transcript.say(Tone::Faint, "Its start is left out here; `oda chats show` has it all.");
    }
    let (_, events) = session.catch_up().await?;
    session.transcript.gap();
    session.transcript.audience = Audience::Interactive;
    session.can_edit = C::EDITS;

    let mut terminal =
        Terminal { session, console, running_since: None, is_reasoning: false, may_quit: false };
    terminal.offer_returned(events.iter().filter(|record| record.seq > opened.stored)).await?;
    terminal.draw();
    terminal.console.start(events.iter().filter_map(|record| sent(record)).collect());
    let outcome = terminal.read_lines(signals).await;
    terminal.console.stop(terminal.session.transcript.take()).await;
    outcome
}

/// The line that a person typed to make this event.
fn sent(record: &Record) -> Option<String> {
    match &record.event {
        Event::Message(message) if message.from == Author::Person => {
            Some(format!("{}{}", if message.planned { "/plan " } else { "" }, message.text))
        }
        _ => None,
    }
}

impl<C: Console> Terminal<C> {
    async fn read_lines(&mut self, mut signals: Signals) -> Result<ExitCode> {
        let mut clock = tokio::time::interval(Duration::from_secs(1));
        clock.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        let mut closed = std::pin::pin!(hangup::closed());
        loop {
            let key = tokio::select! {
                () = &mut closed => return Ok(StopSignal::Terminate.exit_code()),
                key = self.console.next() => Some(key?),
                stop = signals.next() => match stop {
                    StopSignal::Interrupt => Some(Key::Interrupt(String::new())),
                    StopSignal::Terminate => return Ok(stop.exit_code()),
                },
                update = self.session.updates.next() => {
                    let update = update?;
                    self.is_reasoning = matches!(update, Update::Reasoning(_));
                    let event = self.session.take(update);
                    self.offer_returned(&event).await?;
                    None
                }
                _ = clock.tick(), if self.running_since.is_some() => None,
            };
            if let Some(key) = key {
                if self.press(key).await == Next::Quit {
                    return Ok(ExitCode::SUCCESS);
                }
                // The next line is then read against all that this one did.
                match self.session.catch_up().await {
                    Ok((_, events)) => self.offer_returned(&events).await?,
                    Err(error) => self.refuse(&error),
                }
            }
            self.draw();
        }
    }

    async fn press(&mut self, key: Key) -> Next {
        let may_quit = std::mem::take(&mut self.may_quit);
        self.session.transcript.typed();
        match key {
            Key::End => return Next::Quit,
            Key::Line(line, shown) => match self.session.line(&line, shown).await {
                Ok(Next::Offer(text)) => self.console.offer(text),
                Ok(then) => return then,
                Err(error) => self.refuse(&error),
            },
            Key::Unreadable(error) => self.refuse(&error),
            Key::Interrupt(typed) if self.session.is_busy() => {
                self.console.offer(&typed);
                if let Err(error) = self.session.chat.cancel().await {
                    self.refuse(&error.into());
                }
            }
            Key::Interrupt(_) if may_quit => return Next::Quit,
            Key::Interrupt(typed) => self.may_quit = typed.is_empty(),
        }
        Next::Continue
    }

    fn refuse(&mut self, error: &anyhow::Error) {
        self.session.transcript.say(Tone::Bad, &safe::line(&format!("{error:#}")));
    }

    /// Puts returned messages back at the prompt.
    async fn offer_returned(
        &mut self,
        events: impl IntoIterator<Item = &Arc<Record>>,
    ) -> Result<()> {
        for record in events {
            if let Some(line) = self.session.restore_returned(record).await? {
                self.console.offer(&line);
            }
        }
        Ok(())
    }

    fn draw(&mut self) {
        self.session.present();
        let is_running = self.session.standing.status == Status::Running;
        self.running_since = is_running.then(|| self.running_since.unwrap_or_else(Instant::now));
        let frame = Frame {
            unfinished: self.session.transcript.unfinished(),
            prompt: self.prompt(),
            status: self.status(),
            is_running,
            request: self.session.transcript.presented().map(|request| request.id),
        };
        self.console.draw(self.session.transcript.take(), frame);
    }

    fn prompt(&self) -> String {
        let standing = self.session.standing;
        let pending = standing.pending_mode.map(|mode| format!("→{mode}")).unwrap_or_default();
        let asked = match self.session.transcript.presented().map(|request| &request.kind) {
            Some(RequestKind::Review { .. }) => " review",
            Some(RequestKind::Approval { .. }) => " approval",
            Some(_) => " answer",
            None => "",
        };
        format!("{}{pending}{asked}> ", standing.mode)
    }

    fn status(&self) -> String {
        let (session, mut parts) = (&self.session, Vec::new());
        if let Some(since) = self.running_since {
            let doing = if self.is_reasoning { "thinking" } else { "working" };
            let doing = session.wait.map_or(doing, show::wait);
            parts.push(format!("{doing} {} s", since.elapsed().as_secs()));
        }
        if let helpers @ 1.. = session.transcript.running_helpers() {
            parts.push(format!("{} running", count(helpers as u64, "helper")));
        }
        if let files @ 1.. = session.files.len() {
            parts.push(format!("{} attached (/detach)", count(files as u64, "file")));
        }
        let keys = match session.transcript.presented().map(|request| &request.kind) {
            _ if self.may_quit => "Ctrl-C again or Ctrl-D leaves",
            Some(RequestKind::Review { .. }) => "type 1, 2 or 3 · a message closes the review",
            Some(RequestKind::Approval { .. }) => "type 1, 2 or 3, or y or n",
            Some(_) => "Ctrl-C cancels the turn",
            None if self.running_since.is_some() => "Enter steers · /queue waits · Ctrl-C cancels",
            None if session.is_busy() => "/helpers shows them · Ctrl-C stops them",
            None => "/plan plans first · /help · Ctrl-D leaves",
        };
        parts.push(keys.to_owned());
        parts.join(" · ")
    }
}
