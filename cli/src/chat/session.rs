//! Following one chat, wherever its lines come from.

use std::sync::Arc;

use anyhow::Result;
use oda::model::Wait;
use oda::{Chat, ChatView, Event, File, Record, Runtime, Standing, Status, Subscription, Update};

use super::menu::menu;
use crate::open::Opened;
use crate::show::{Tone, Transcript, count};

pub(super) struct Session {
    pub(super) oda: Runtime,
    pub(super) chat: Chat,
    pub(super) transcript: Transcript,
    pub(super) standing: Standing,
    /// What goes with the next message.
    pub(super) files: Vec<File>,
    /// Whether text can be put at the prompt for the person to finish.
    pub(super) can_edit: bool,
    /// Why the request to the model has not been sent yet.
    pub(super) wait: Option<Wait>,
    pub(super) updates: Subscription,
    /// The `seq` of the last event that was taken.
    seen: u64,
}

impl Session {
    /// Follows the chat from the event after `after`.
    pub(super) async fn new(opened: &Opened, after: u64, transcript: Transcript) -> Result<Self> {
        let (oda, chat) = (opened.oda.clone(), opened.chat.clone());
        let updates = chat.subscribe(after).await?;
        let standing = Standing::default();
        Ok(Self {
            oda,
            chat,
            transcript,
            standing,
            files: Vec::new(),
            can_edit: false,
            wait: None,
            updates,
            seen: after,
        })
    }

    /// Whether there is anything to cancel.
    pub(super) fn is_busy(&self) -> bool {
        self.standing.status != Status::Idle || self.transcript.running_helpers() > 0
    }

    /// Adds an update to the transcript, and gives its event if it is one.
    pub(super) fn take(&mut self, update: Update) -> Option<Arc<Record>> {
        match update {
            Update::Event(record) => {
                self.seen = record.seq;
                self.transcript.event(&record);
                return Some(record);
            }
            Update::Text(piece) => self.transcript.piece(&piece),
            Update::Withdrawn => self.transcript.withdraw(),
            Update::ModelWait(wait) => self.wait = wait,
            Update::Standing(standing) => self.standing = standing,
            _ => {}
        }
        None
    }

    /// Takes all that has happened by now. Gives how the chat stands then, and the events taken.
    pub(super) async fn catch_up(&mut self) -> Result<(ChatView, Vec<Arc<Record>>)> {
        let (view, mut events) = (self.chat.view().await?, Vec::new());
        while self.seen < view.seq {
            let update = self.updates.next().await?;
            events.extend(self.take(update));
        }
        self.standing = view.standing();
        self.transcript.align(&view);
        Ok((view, events))
    }

    /// Shows the request that is to be answered next, with its menu, unless it has been shown.
    pub(super) fn present(&mut self) {
        let Some(request) = self.transcript.present() else { return };
        self.transcript.add_lines(&menu(&request, self.transcript.paint));
        if let more @ 1.. = self.transcript.open_requests() - 1 {
            let line =
                format!("  {} open; /next shows the next.", count(more as u64, "more request"));
            self.transcript.say(Tone::Faint, &line);
        }
    }

    /// Attaches again the files of a message that was returned, and gives the line that sends it.
    pub(super) async fn restore_returned(&mut self, record: &Record) -> Result<Option<String>> {
        let Event::MessageReturned { message, text, attachments, .. } = &record.event else {
            return Ok(None);
        };
        for file in attachments {
            let content = self.chat.content(file.digest).await?;
            self.files.push(File::new(file.name.clone(), &file.media_type, content));
        }
        let sent = self.chat.events(message - 1, 1).await?.pop().map(|record| record.event);
        let was_planned = matches!(sent, Some(Event::Message(message)) if message.planned);
        Ok(Some(if was_planned { format!("/plan {text}") } else { text.to_string() }))
    }
}
