//! `oda run`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;
use oda::{Draft, Event, Limits, Outcome, Pause, Update};

use crate::open::{ChatChoice, Opened};
use crate::options::Options;
use crate::show::{self, Audience, Paint, Transcript, print_error, safe};
use crate::system::input;
use crate::system::signals::{Signals, StopSignal, enforce_termination};

#[derive(Args)]
pub(crate) struct Run {
    /// What to do; `-` reads it from standard input. Without one, a reopened chat finishes its turn
    #[arg(required_unless_present_any = ["newest", "resume"])]
    task: Option<String>,
    /// Send this file with the task: text, an image or a PDF; can be repeated
    #[arg(short, long, value_name = "FILE", requires = "task")]
    attach: Vec<PathBuf>,
    /// Print the chat's events as JSON Lines, in place of the answer and the progress
    #[arg(long)]
    json: bool,
    /// Print no progress
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    which: ChatChoice,
}

pub(crate) async fn run(options: &Options, run: Run) -> Result<ExitCode> {
    let found = run.which.find(options, false).await?;
    let draft = run.draft(found.team.limits())?;
    let opened = found.open().await?;
    let outcome = run.execute(&opened, draft).await;
    opened.close().await?;
    outcome
}

impl Run {
    fn draft(&self, limits: &Limits) -> Result<Option<Draft>> {
        let Some(task) = &self.task else { return Ok(None) };
        let text = if task == "-" { input::whole(limits.message_bytes)? } else { task.clone() };
        let mut files = self.attach.iter().map(|path| input::attachment(path, limits));
        files.try_fold(Draft::new(text), |draft, file| Ok(draft.attach(file?))).map(Some)
    }

    async fn execute(&self, opened: &Opened, draft: Option<Draft>) -> Result<ExitCode> {
        let (chat, mut signals) = (&opened.chat, Signals::listen()?);
        enforce_termination(opened.oda.clone(), std::future::pending())?;
        let mut updates = chat.subscribe(opened.stored).await?;
        let reply = match draft {
            Some(draft) => chat.send(draft).await?,
            None => None,
        };
        let mut transcript = Transcript::new(Audience::Task, Paint::of(&io::stderr()));
        let (mut paused, mut seen) = (std::pin::pin!(chat.paused()), opened.stored);
        let (mut end, mut stopped, mut has_run, mut is_unshown) = (None, None, false, false);
        let mut waited_at = None;
        let pause = loop {
            if let Some((pause, _)) = end.take_if(|(_, seq)| *seq <= seen) {
                break pause;
            }
            tokio::select! {
                update = updates.next() => match update? {
                    Update::Event(record) => {
                        seen = record.seq;
                        match &record.event {
                            Event::TurnStarted => is_unshown = false,
                            // The progress shows the text only of a reply that has calls.
                            Event::Reply(reply) => is_unshown = reply.calls.is_empty(),
                            Event::TurnEnded { .. } => has_run = true,
                            _ => {}
                        }
                        if self.json {
                            writeln!(io::stdout(), "{}", safe::json(&record)?)?;
                        } else if !self.quiet {
                            transcript.event(&record);
                            let _ = io::stderr().write_all(transcript.take().as_bytes());
                        }
                    }
                    // A long wait is many short ones, between which the model is tried.
                    Update::ModelWait(Some(wait)) if waited_at != Some(seen) => {
                        waited_at = Some(seen);
                        if !self.json && !self.quiet {
                            let _ = writeln!(io::stderr(), "The chat is {}.", show::wait(wait));
                        }
                    }
                    _ => {}
                },
                pause = &mut paused, if end.is_none() => end = Some((pause?, chat.view().await?.seq)),
                stop = signals.next() => match stop {
                    StopSignal::Interrupt if stopped.replace(stop).is_none() => chat.cancel().await?,
                    _ => return Ok(stop.exit_code()),
                },
            }
        };
        if let Some(stop) = stopped {
            print_error("The turn was cancelled.");
            return Ok(stop.exit_code());
        }
        let end = match (pause, reply) {
            (Pause::Ended(_) | Pause::New, Some(_)) if !has_run => {
                bail!("No turn ran, as the task was only a command.")
            }
            (Pause::Ended(end), _) => end,
            (Pause::New, _) => bail!("The chat has no turn to finish; give a task."),
            _ => {
                bail!("The chat waits for an answer; give it in `oda chat --resume {}`.", chat.id())
            }
        };
        let (is_complete, answer) = (end.outcome == Outcome::Completed, end.answer.trim_end());
        if !self.json && (is_complete || is_unshown && !answer.is_empty()) {
            writeln!(io::stdout(), "{}", safe::text(answer))?;
        }
        ensure!(
            is_complete,
            "{}",
            end.error.as_deref().unwrap_or("The turn ended before it was complete.")
        );
        Ok(ExitCode::SUCCESS)
    }
}
