//! What a typed line does: the terminal's own commands, answers, and messages.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use oda::{COMMANDS, Decision, Delivery, Draft, HelperStatus, RequestId, RequestKind};

use super::menu::{Meaning, meaning};
use super::session::Session;
use crate::show::{self, Audience, HelperTree, Tone, Transcript};
use crate::system::input;

/// A command's name, its hint and its description.
pub(super) type Listed = (&'static str, &'static str, &'static str);

const OWN: &[Listed] = &[
    ("approve", "", "Approve the plan or the call"),
    ("keep", "[feedback]", "Keep planning"),
    ("close", "", "Close the review or the question without deciding it"),
    ("deny", "[reason]", "Deny the call"),
    ("next", "", "Show the next open request"),
    ("attach", "FILE", "Send a file with the next message"),
    ("detach", "", "Drop the attached files"),
    ("queue", "MESSAGE", "Send a message for after this turn"),
    ("interrupt", "MESSAGE", "Cancel the turn and send a message"),
    ("cancel", "", "Cancel the turn and its helpers, as Ctrl-C does"),
    ("helpers", "", "Show the tree of helpers"),
    ("transcript", "HELPER", "Show what a helper has done"),
    ("stop", "HELPER", "Stop one helper"),
    ("usage", "", "Show the tokens used, and their cost"),
    ("help", "", "List the commands and keys"),
    ("quit", "", "Leave, as Ctrl-D does; the chat is kept"),
];

const KEYS: &str = "Enter sends, and steers a turn that is running. Alt-Enter starts a new line.\n\
    Tab completes. Up and Ctrl-R find what you sent before.";

/// The chat's commands, then the terminal's.
pub(super) fn all() -> impl Iterator<Item = Listed> {
    let chat = COMMANDS.iter().map(|command| (command.name, command.hint, command.description));
    chat.chain(OWN.iter().copied())
}

/// A command as `/help` lists it.
pub(super) fn describe((name, hint, description): Listed) -> String {
    format!("{:27} {description}", format!("/{name} {hint}"))
}

/// A path as a person types or drops it: perhaps quoted, perhaps under `~`.
pub(super) fn path(typed: &str) -> PathBuf {
    let unquoted =
        ['"', '\''].iter().find_map(|&quote| typed.strip_prefix(quote)?.strip_suffix(quote));
    let typed = unquoted.map_or_else(|| typed.replace("\\ ", " "), str::to_owned);
    let under_home = typed.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    under_home.unwrap_or_else(|| typed.into())
}

/// What is left to do about a line.
#[derive(PartialEq, Eq)]
pub(super) enum Next {
    Continue,
    /// Put this at the prompt, to be finished.
    Offer(&'static str),
    Quit,
}

impl Session {
    /// Carries out a line that was begun while the request `shown` was on the screen.
    pub(super) async fn line(&mut self, line: &str, shown: Option<RequestId>) -> Result<Next> {
        let line = line.trim_start_matches('\u{feff}');
        if line.trim().is_empty() {
            return Ok(Next::Continue);
        }
        let is_known = |name: &str| all().any(|(known, ..)| known == name);
        if let Some(name) = oda::command_name_among(line, is_known) {
            let argument =
                line.trim().split_once(char::is_whitespace).map_or("", |(_, rest)| rest.trim());
            if !COMMANDS.iter().any(|command| command.name == name) {
                return self.command(&name, argument, shown).await;
            }
        } else if let Some(request) = self.transcript.presented().cloned() {
            match meaning(&request, line) {
                Meaning::Command("keep", _) if self.can_edit => {
                    self.transcript.say(Tone::Faint, "Add your feedback, if any, and press Enter.");
                    return Ok(Next::Offer("/keep "));
                }
                Meaning::Command(name, argument) => {
                    return self.command(name, argument, shown).await;
                }
                Meaning::Answer(text) if shown == Some(request.id) => {
                    self.oda.decide(request.id, Decision::answer(text)).await?;
                    return Ok(Next::Continue);
                }
                Meaning::NoChoice => bail!("The choices are 1, 2 and 3."),
                Meaning::Answer(_) | Meaning::Message => {}
            }
        }
        self.send(line, Delivery::Steer).await.map(|()| Next::Continue)
    }

    async fn send(&mut self, text: &str, delivery: Delivery) -> Result<()> {
        let takes_files = oda::command_name(text).is_none_or(|name| name == "plan");
        let files = if takes_files { std::mem::take(&mut self.files) } else { Vec::new() };
        let draft = files.iter().cloned().fold(Draft::new(text).delivery(delivery), Draft::attach);
        let sent = self.chat.send(draft).await;
        // A person can mend the message and keep the files; a script's next line is another matter.
        if sent.is_err() && self.transcript.audience == Audience::Interactive {
            self.files.extend(files);
        }
        Ok(sent.map(drop)?)
    }

    async fn command(
        &mut self,
        name: &str,
        argument: &str,
        shown: Option<RequestId>,
    ) -> Result<Next> {
        let name = if name == "exit" { "quit" } else { name };
        let Some((_, hint, _)) = OWN.iter().find(|(own, ..)| *own == name) else {
            let names: Vec<_> = all().map(|(name, ..)| format!("/{name}")).collect();
            bail!("There is no such command. The commands are {}.", names.join(", "));
        };
        match (hint.chars().next(), argument) {
            (None, "") | (Some('['), _) => {}
            (None, _) => ensure!(name == "approve", "/{name} takes nothing after it."),
            (Some(_), _) => ensure!(!argument.is_empty(), "Use /{name} {hint}."),
        }
        match name {
            "approve" | "keep" | "close" | "deny" => self.decide(name, argument, shown).await?,
            "next" if self.transcript.open_requests() == 0 => bail!("No request is open."),
            "next" => self.transcript.next_request(),
            "attach" => self.attach(argument)?,
            "detach" => {
                self.files.clear();
                self.transcript.say(Tone::Faint, "Nothing is attached now.");
            }
            "queue" => self.send(argument, Delivery::Queue).await?,
            "interrupt" => self.send(argument, Delivery::Interrupt).await?,
            "cancel" if !self.is_busy() => self.transcript.say(Tone::Faint, "Nothing is running."),
            "cancel" => self.chat.cancel().await?,
            "helpers" => match self.tree().await?.outline(false).as_str() {
                "" => self.transcript.say(Tone::Faint, "This chat has no helpers yet."),
                outline => self.transcript.say(Tone::Plain, outline),
            },
            "transcript" | "stop" => self.helper_command(name, argument).await?,
            "usage" => {
                let usage = show::usage(self.chat.view().await?.usage);
                self.transcript
                    .say(Tone::Plain, &format!("This chat and its helpers have used {usage}."));
            }
            "help" => {
                all().for_each(|command| self.transcript.say(Tone::Plain, &describe(command)));
                self.transcript.say(Tone::Faint, KEYS);
            }
            "quit" => return Ok(Next::Quit),
            _ => unreachable!("/{name} is listed, but has no handler"),
        }
        Ok(Next::Continue)
    }

    async fn decide(&mut self, name: &str, words: &str, shown: Option<RequestId>) -> Result<()> {
        use RequestKind::{Approval, Question, Review};
        let request = self
            .transcript
            .presented()
            .with_context(|| format!("No request is open, so /{name} did nothing."))?;
        ensure!(
            shown == Some(request.id),
            "That was begun before this request showed, so nothing was decided."
        );
        let decision = match (&request.kind, name) {
            (Review { .. }, "approve") => Decision::approve().with_text(words),
            (Review { .. }, "keep") => Decision::keep_planning(words),
            (Review { .. } | Question { .. }, "close") => Decision::close(),
            (Approval { .. }, "approve") if words.is_empty() => Decision::approve(),
            (Approval { .. }, "approve") if words.eq_ignore_ascii_case("always") => {
                Decision::always()
            }
            (Approval { .. }, "deny") => Decision::deny(words),
            (Review { .. }, _) => bail!("A review takes /approve, /keep [feedback] or /close."),
            (Approval { .. }, _) => {
                bail!("An approval takes /approve, /approve always or /deny [reason].")
            }
            _ => bail!("A question takes your answer, or /close."),
        };
        Ok(self.oda.decide(request.id, decision).await?)
    }

    fn attach(&mut self, typed: &str) -> Result<()> {
        let limits = self.oda.limits();
        let most = limits.attachments;
        ensure!(
            self.files.len() < most,
            "A message takes at most {most} attachments (attachments)."
        );
        let file = input::attachment(&path(typed), limits)?;
        let line = format!("{} goes with your next message.", show::file(file.attachment()));
        self.transcript.say(Tone::Faint, &line);
        self.files.push(file);
        Ok(())
    }

    async fn tree(&self) -> Result<HelperTree> {
        let top = self.chat.view().await?;
        Ok(HelperTree::read(&top, async |helper| self.oda.chat(helper).view().await).await?)
    }

    async fn helper_command(&mut self, command: &str, name: &str) -> Result<()> {
        let tree = self.tree().await?;
        let entry = tree
            .find(name)
            .with_context(|| format!("There is no helper {name}; /helpers lists them."))?;
        let (name, helper) = (&entry.name, self.oda.chat(entry.helper.id));
        if command == "stop" {
            ensure!(entry.helper.status == HelperStatus::Running, "{name} is not running.");
            helper.cancel().await?;
            self.transcript.say(Tone::Notice, &format!("Stopped {name}."));
            return Ok(());
        }
        let (paint, mut after) = (self.transcript.paint, 0);
        let mut theirs = Transcript::new(Audience::Reader, paint.indented(2));
        while let page @ [.., last] = &helper.events(after, usize::MAX).await?[..] {
            page.iter().for_each(|record| theirs.event(record));
            after = last.seq;
        }
        self.transcript
            .say(Tone::Strong, &format!("Transcript of {name} ({})", entry.helper.agent));
        for line in theirs.take().lines() {
            self.transcript.add_lines(&format!("{} {line}", paint.tone(Tone::Faint, "┆")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_terminal_command_has_the_name_of_another_command() {
        let names: std::collections::BTreeSet<_> = super::all().map(|(name, ..)| name).collect();
        assert_eq!(names.len(), super::all().count());
    }
}
