//! Following a chat: its log and its live feed, joined into one ordered stream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use oda_agents::model::Wait;
use oda_chat::{ChatView, Event, Record, Standing};

use crate::cluster::Watch;
use crate::feed::{Feed, Item, Piece};
use crate::protocol::{OperationKind, Response};
use crate::storage::encoding;
use crate::{Chat, Error, ErrorKind};

const PAGE: usize = 256;
/// What it holds of the log while it is not read, besides the event that passes this size.
const PAGE_BYTES: usize = 64 << 10;

/// What a [`Subscription`] gives.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Update {
    /// The next durable event. A `Reply` or `TurnEnded` replaces whatever was streamed before it.
    Event(Arc<Record>),
    /// More of the reply that is being written. It is not durable, and may be skipped altogether.
    Text(String),
    /// More of the model's reasoning, likewise.
    Reasoning(String),
    /// The text and reasoning streamed since the last reply are void.
    Withdrawn,
    /// The request to the model waits for its turn, or with `None` no longer does. It is not durable.
    /// A subscription that begins during a wait hears of it within a few seconds.
    ModelWait(Option<Wait>),
    /// The chat's status and modes: once the stored events have all been given, and at each change.
    /// A helper has none.
    Standing(Standing),
}

/// A chat's updates, in order. Reading slowly holds nothing up: it catches up from the log.
#[derive(Debug)]
pub struct Subscription {
    chat: Chat,
    id: u64,
    /// The last event that was given.
    cursor: u64,
    feed: Option<Feed>,
    /// Whether the log may hold events that the feed will not bring.
    behind: bool,
    /// Where the chat's actor stood once the feed was joined. The log need not be read past that.
    peeked: Option<(u64, Standing)>,
    backlog: VecDeque<Arc<Record>>,
    /// How many events to ask the store for. It follows their size, so that few are read twice.
    page_length: usize,
    /// Pieces that overtook the events before them.
    early: VecDeque<Piece>,
    ready: VecDeque<Update>,
    /// The last event that ended a streamed reply.
    reply_seq: u64,
    has_streamed: bool,
    wait: Option<Wait>,
    standing: Option<Standing>,
    _watch: Option<Watch>,
}

/// Whether this process's supervisors know all that happens in it.
fn is_written_here(chat: &Chat) -> bool {
    chat.runtime.running.dispatcher.cluster.is_none() && !chat.id.is_helper()
}

impl Subscription {
    pub(super) async fn start(chat: Chat, after: u64) -> Result<Self, Error> {
        let mut subscription = Self::join(chat, after);
        let Chat { runtime, id } = &subscription.chat;
        let peeked = match is_written_here(&subscription.chat) {
            true => runtime.send(*id, OperationKind::Peek).await.ok(),
            false => None,
        };
        match peeked {
            Some(Response::Peeked(seq, standing)) if seq >= after => {
                subscription.peeked = Some((seq, standing))
            }
            _ => drop(runtime.store()?.authorized_tree(*id, runtime.user()).await?),
        }
        Ok(subscription)
    }

    /// The feed is joined first. If it is still empty after the view, the log has nothing newer.
    pub(super) async fn from_view(chat: &Chat) -> Result<(ChatView, Self), Error> {
        let early = is_written_here(chat).then(|| Self::join(chat.clone(), 0));
        let view = chat.view().await?;
        let is_quiet = |early: &Self| early.feed.as_ref().is_some_and(|feed| feed.is_empty());
        let subscription = match early.filter(is_quiet) {
            Some(mut quiet) if chat.runtime.health().is_ok() => {
                (quiet.cursor, quiet.behind) = (view.seq, false);
                quiet.take_standing(view.standing());
                quiet
            }
            _ => Self::join(chat.clone(), view.seq),
        };
        Ok((view, subscription))
    }

    fn join(chat: Chat, after: u64) -> Self {
        let id = chat.runtime.services().feeds.next_id();
        let feed = Some(chat.runtime.services().feeds.subscribe(chat.id, id));
        Self {
            _watch: chat
                .runtime
                .running
                .dispatcher
                .cluster
                .as_ref()
                .map(|cluster| cluster.watch(chat.id)),
            chat,
            id,
            cursor: after,
            feed,
            behind: true,
            peeked: None,
            backlog: VecDeque::new(),
            page_length: PAGE,
            early: VecDeque::new(),
            ready: VecDeque::new(),
            reply_seq: 0,
            has_streamed: false,
            wait: None,
            standing: None,
        }
    }

    /// The next update. It fails once the chat is deleted or the runtime shuts down. Dropping the
    /// future loses nothing.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(update) = self.ready.pop_front() {
                return Ok(update);
            } else if let Some(piece) = self.early.pop_front_if(|piece| piece.after <= self.cursor)
            {
                self.take_piece(piece);
            } else if let Some(record) = self.backlog.pop_front() {
                return Ok(self.take_record(record));
            } else if let Some((_, standing)) = self.peeked.take_if(|(seq, _)| *seq == self.cursor)
            {
                self.behind = false;
                self.take_standing(standing);
            } else if self.behind {
                self.read_log().await?;
            } else {
                self.read_feed().await;
            }
        }
    }

    fn take_record(&mut self, record: Arc<Record>) -> Update {
        self.cursor = record.seq;
        if matches!(record.event, Event::Reply(_) | Event::TurnEnded { .. }) {
            (self.reply_seq, self.has_streamed) = (record.seq, false);
            self.take_wait(None);
        }
        Update::Event(record)
    }

    fn take_piece(&mut self, Piece { after, restarts, reasoning, text, wait }: Piece) {
        if after < self.reply_seq {
            return;
        }
        if restarts && std::mem::take(&mut self.has_streamed) {
            self.ready.push_back(Update::Withdrawn);
        }
        self.take_wait(wait);
        self.has_streamed |= !reasoning.is_empty() || !text.is_empty();
        self.ready.extend((!reasoning.is_empty()).then_some(Update::Reasoning(reasoning)));
        self.ready.extend((!text.is_empty()).then_some(Update::Text(text)));
    }

    fn take_wait(&mut self, wait: Option<Wait>) {
        if std::mem::replace(&mut self.wait, wait) != wait {
            self.ready.push_back(Update::ModelWait(wait));
        }
    }

    fn take_standing(&mut self, standing: Standing) {
        if self.standing.replace(standing) != Some(standing) {
            self.ready.push_back(Update::Standing(standing));
        }
    }

    async fn read_feed(&mut self) {
        let Some(feed) = &mut self.feed else { return self.behind = true };
        match feed.receive().await {
            Some(Item::Record(record, _))
                if record.seq == self.cursor + 1 && !record.event.lacks_text() =>
            {
                self.backlog.push_back(record)
            }
            Some(Item::Record(record, _)) => self.behind = record.seq > self.cursor,
            Some(Item::Standing(seq, standing)) if seq >= self.cursor => {
                self.take_standing(standing)
            }
            Some(Item::Standing(..)) => {}
            Some(Item::Tip(seq, standing)) => {
                let differs = standing.is_some() && standing != self.standing;
                self.behind = seq > self.cursor || (seq == self.cursor && differs);
            }
            Some(Item::Piece(piece)) => match self.early.back_mut().filter(|_| !piece.restarts) {
                Some(last) => last.extend(&piece.reasoning, &piece.text, piece.wait),
                None => self.early.push_back(*piece),
            },
            None => (self.feed, self.behind) = (None, true),
        }
    }

    /// Reads a page, waiting out a store that is down. The feed is joined first, so nothing can
    /// fall between the two.
    async fn read_log(&mut self) -> Result<(), Error> {
        const RETRY: Duration = Duration::from_millis(250);
        if self.feed.is_none() {
            self.feed = Some(self.chat.runtime.services().feeds.subscribe(self.chat.id, self.id));
        }
        match self.read_page().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => tokio::time::sleep(RETRY).await,
            other => other?,
        }
        Ok(())
    }

    async fn read_page(&mut self) -> Result<(), Error> {
        let (id, after) = (self.chat.id, self.cursor);
        let known = self.peeked.map(|(seq, _)| (seq - after) as usize);
        let limit = self.page_length.min(known.unwrap_or(PAGE));
        let read = self.chat.runtime.in_task(|runtime| async move {
            let read = async {
                // The head is read first: if no event follows it, it is still true.
                let head = match known {
                    Some(_) => None,
                    None => Some(runtime.store()?.authorized_tree(id, runtime.user()).await?),
                };
                Ok((head, runtime.store()?.events_within(id, after, limit, PAGE_BYTES).await?))
            };
            runtime.services().reads.run(runtime.user.as_ref(), read).await
        });
        let (head, page) = read.await?;
        if page.is_empty() && self.peeked.take().is_some() {
            // The chat has been deleted, as the next read will tell.
            return Ok(());
        }
        if let Some(tree) = head.filter(|_| page.is_empty() && !id.is_helper()) {
            let mut summary = encoding::summary(&tree)?;
            self.chat.runtime.confirm(&mut summary).await;
            self.take_standing(summary.standing());
        }
        self.behind = !page.is_empty();
        self.page_length = if self.behind { PAGE.min(page.len() * 2) } else { PAGE };
        self.backlog = page.into_iter().map(Arc::new).collect();
        Ok(())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.chat.runtime.services().feeds.unsubscribe(self.chat.id, self.id);
    }
}
