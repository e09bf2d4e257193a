//! Messages: taking them in, holding them while the chat is busy, and handing them back.

use super::Rules;
use crate::error::check_size;
use crate::protocol::command;
use crate::text::trim;
use crate::tree::{ChatIndex, ModelPhase, ROOT};
use crate::{
    Attachment, Attempt, Author, COMMANDS, Delivery, Draft, Error, ErrorKind, Event, File, Message,
    Mode, Outcome, Text,
};

impl Rules<'_> {
    /// Takes a message or command. Sets `switches` if it was `/plan`.
    pub(super) fn send(
        &mut self,
        draft: Draft,
        switches: &mut bool,
    ) -> Result<Option<Text>, Error> {
        check_size("The message", draft.text.len(), "message_bytes", self.limits().message_bytes)?;
        let text = draft.text.clone();
        let Some((name, argument)) = command::split(&text).filter(|_| !draft.verbatim) else {
            self.check_draft(&draft)?;
            self.deliver_draft(draft, self.tree.pending_mode() == Some(Mode::Plan));
            return Ok(None);
        };
        if name == "plan" {
            *switches = true;
            return self.plan_command(argument, draft).map(Some);
        }
        if !command::is_known(&name) {
            let known: Vec<_> =
                COMMANDS.iter().map(|command| format!("/{}", command.name)).collect();
            let message =
                format!("There is no such command. The commands are {}.", known.join(", "));
            return Err(ErrorKind::CommandRefused.because(message));
        }
        if !draft.files.is_empty() {
            return Err(
                ErrorKind::CommandRefused.because(format!("Attachments cannot accompany /{name}."))
            );
        }
        let reply = self.setting_command(&name, argument)?;
        Ok(Some(self.log_command(trim(&text), reply)))
    }

    pub(super) fn log_command(&mut self, text: &str, reply: impl Into<Text>) -> Text {
        let reply = reply.into();
        self.emit(ROOT, Event::Command { text: text.into(), reply: reply.clone() });
        reply
    }

    /// Refuses a message that could not be answered, before anything is changed.
    pub(super) fn check_draft(&self, draft: &Draft) -> Result<(), Error> {
        if trim(&draft.text).is_empty() && draft.files.is_empty() {
            return Err(ErrorKind::Invalid.because("The message is empty."));
        }
        self.check_capacity()?;
        let model = self.model(ROOT)?;
        self.check_files(&draft.files)?;
        if let Some(check) = &model.check_file {
            let checked = draft.files.iter().try_for_each(|file| check(file));
            checked.map_err(|reason| ErrorKind::Invalid.because(reason))?;
        }
        if draft.delivery == Delivery::Interrupt { Ok(()) } else { self.check_inbox_room(ROOT) }
    }

    /// Refuses what would start a turn while too many chats are running, or the host is far behind.
    pub(super) fn check_capacity(&self) -> Result<(), Error> {
        let owed = self.state(ROOT).outbox.len();
        if owed > self.limits().waiting_messages {
            return Err(ErrorKind::TooMany.because(format!(
                "The application has yet to take {owed} notifications of this chat (waiting_messages)."
            )));
        }
        match self.env.at_capacity.filter(|_| self.state(ROOT).turn.is_none()) {
            Some(reason) => Err(ErrorKind::TooMany.because(reason)),
            None => Ok(()),
        }
    }

    pub(super) fn check_files(&self, files: &[File]) -> Result<(), Error> {
        const LABEL_BYTES: usize = 255;
        let limits = self.limits();
        if files.len() > limits.attachments {
            let limit = limits.attachments;
            let message = format!("A message takes at most {limit} attachments (attachments).");
            return Err(ErrorKind::TooMany.because(message));
        }
        let sizes = || files.iter().map(|file| file.content().len());
        let (largest, all) = (sizes().max().unwrap_or(0), sizes().sum());
        check_size("An attachment", largest, "attachment_bytes", limits.attachment_bytes)?;
        check_size(
            "The set of attachments",
            all,
            "all_attachments_bytes",
            limits.all_attachments_bytes,
        )?;
        let mut labels = files.iter().map(File::attachment);
        if labels.any(|file| file.name.len().max(file.media_type.len()) > LABEL_BYTES) {
            let message = "An attachment's name and media type take at most 255 bytes each.";
            return Err(ErrorKind::Invalid.because(message));
        }
        Ok(())
    }

    pub(super) fn check_inbox_room(&self, at: ChatIndex) -> Result<(), Error> {
        let limit = self.limits().waiting_messages;
        if self.state(at).turn.is_some() && self.state(at).inbox.len() >= limit {
            let message = format!("{limit} messages are waiting already (waiting_messages).");
            return Err(ErrorKind::TooMany.because(message));
        }
        Ok(())
    }

    pub(super) fn deliver_draft(&mut self, draft: Draft, planned: bool) {
        match draft.delivery {
            Delivery::Interrupt => self.cancel(self.state(ROOT).id),
            Delivery::Steer => self.withdraw_review(),
            Delivery::Queue => {}
        }
        let attachments = self.store_files(draft.files);
        let message = Message { text: draft.text, attachments, planned, ..Message::default() };
        self.deliver(ROOT, message, draft.delivery);
    }

    pub(super) fn add_context(&mut self, text: Text) -> Result<(), Error> {
        check_size("The context", text.len(), "message_bytes", self.limits().message_bytes)?;
        if text.trim().is_empty() {
            return Err(ErrorKind::Invalid.because("The context is empty."));
        }
        self.check_inbox_room(ROOT)?;
        self.steer(ROOT, Author::Host, text);
        Ok(())
    }

    /// Delivers a text that is read at the next step.
    pub(super) fn steer(&mut self, at: ChatIndex, from: Author, text: Text) {
        self.deliver(at, Message { from, text, ..Message::default() }, Delivery::Steer);
    }

    /// Adds a message to the conversation, or to the inbox while a turn runs.
    pub(super) fn deliver(&mut self, at: ChatIndex, message: Message, delivery: Delivery) {
        let waiting = self.state(at).turn.is_some().then_some(delivery);
        let held: usize = self.state(at).inbox.iter().map(|(_, message)| message.text.len()).sum();
        let unloaded = waiting.is_some()
            && matches!(message.from, Author::Person | Author::Host)
            && held + message.text.len() > self.limits().waiting_bytes;
        self.emit(at, Event::Message(Message { waiting, unloaded, ..message }));
        self.wake(at);
    }

    /// Takes the text of a message that has joined without it.
    pub(super) fn message_read(
        &mut self,
        at: ChatIndex,
        attempt: Attempt,
        text: Result<Text, Text>,
    ) {
        if matches!(self.tree[at].model, ModelPhase::ReadingMessage(wanted) if wanted == attempt) {
            self.tree[at].model = ModelPhase::Idle;
            let (message, _) = self.state(at).unloaded[0];
            match text {
                Ok(text) => self.emit(at, Event::MessageLoaded { message, text }),
                Err(error) => self.end_turn(at, Outcome::Failed, Some(error)),
            }
        }
    }

    pub(super) fn store_files(&mut self, files: Vec<File>) -> Vec<Attachment> {
        let store = |file: File| {
            self.out.blobs.push((file.attachment().digest, file.content().clone()));
            file.attachment().clone()
        };
        files.into_iter().map(store).collect()
    }

    /// Joins every waiting message but the queued ones.
    pub(super) fn join_steering(&mut self, at: ChatIndex) {
        let steers = |(_, message): &&(u64, Message)| message.waiting != Some(Delivery::Queue);
        while let Some(&(message, _)) = self.state(at).inbox.iter().find(steers) {
            self.emit(at, Event::MessageJoined { message });
        }
    }

    /// Starts the next turn if there is one to run. Otherwise a helper reports.
    pub(super) fn between_turns(&mut self, at: ChatIndex) -> bool {
        self.join_steering(at);
        if !self.state(at).owes_reply
            && let Some(&(message, _)) = self.state(at).inbox.first()
        {
            self.emit(at, Event::MessageJoined { message });
        }
        let state = self.state(at);
        let has_work = state.owes_reply || state.compaction_due;
        if has_work {
            self.emit(at, Event::TurnStarted);
        } else if at != ROOT {
            self.report_if_done(at);
        }
        has_work
    }

    /// Hands back the waiting messages that `which` picks.
    pub(super) fn return_messages(&mut self, at: ChatIndex, which: impl Fn(&Message) -> bool) {
        while let Some((seq, waiting)) = self.state(at).inbox.iter().find(|(_, m)| which(m)) {
            let (text, attachments) = (waiting.text.clone(), waiting.attachments.clone());
            self.emit(at, Event::MessageReturned { message: *seq, text, attachments });
        }
    }

    /// A task sent with `/plan`, or while that waited, never runs unplanned, whatever took the mode
    /// away: `/plan off`, an approval or a restart.
    pub(super) fn return_unplanned(&mut self) {
        if self.tree.pending_mode().unwrap_or(self.state(ROOT).mode_after_approval()) != Mode::Plan
        {
            self.return_messages(ROOT, |message| message.planned);
        }
    }
}
