//! Watching a chat as its person would: timing what arrives, and seeing when they are needed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use oda::{Event, Outcome, Request, Text};
use tokio::time::{Instant, timeout};

use crate::Measure;
use crate::error::Failure;
use crate::report::Meter;
use crate::target::{Need, Stream, StreamItem};

pub(super) fn timed_out(limit: Duration) -> Failure {
    let limit = humantime::format_duration(limit);
    Failure::new("timeout", format!("The chat did not move for {limit}."))
}

pub(super) struct Follower<S> {
    stream: S,
    pub(super) cursor: u64,
    /// What the next output of the model is timed as, and from when.
    awaited: Option<(Measure, Instant)>,
    step_began: Instant,
    requests: VecDeque<Arc<Request>>,
    /// How the last turn ended, unless another runs or is sure to.
    end: Option<(Outcome, Option<Text>)>,
    answer: Text,
    helpers: u32,
    waiting_messages: u32,
    report_due: bool,
}

impl<S: Stream> Follower<S> {
    pub(super) fn new(stream: S, cursor: u64) -> Self {
        Self {
            stream,
            cursor,
            awaited: None,
            step_began: Instant::now(),
            requests: VecDeque::new(),
            end: None,
            answer: Text::default(),
            helpers: 0,
            waiting_messages: 0,
            report_due: false,
        }
    }

    /// The person has acted, as they meant to at `intended`, so the chat will move.
    pub(super) fn acted(&mut self, measure: Measure, intended: Instant) {
        (self.awaited, self.step_began, self.end) = (Some((measure, intended)), intended, None);
    }

    pub(super) async fn need(&mut self, meter: &Meter, limit: Duration) -> Result<Need, Failure> {
        loop {
            if let Some(request) = self.requests.pop_front() {
                return Ok(Need::decision(&request));
            }
            let is_quiet = self.helpers == 0 && self.waiting_messages == 0 && !self.report_due;
            if let Some((outcome, error)) = self.end.take_if(|_| is_quiet) {
                return Need::ended(outcome, self.answer.clone(), error.as_deref());
            }
            match timeout(limit, self.stream.next()).await.map_err(|_| timed_out(limit))?? {
                StreamItem::Token => self.on_output(meter),
                StreamItem::Event(record) => {
                    self.advance(record.seq)?;
                    self.on_event(&record.event, meter);
                }
                StreamItem::Hidden(seq) => {
                    self.advance(seq)?;
                    self.report_due = false;
                }
            }
        }
    }

    fn advance(&mut self, seq: u64) -> Result<(), Failure> {
        if seq != self.cursor + 1 {
            let detail = format!("Event {seq} came after event {}.", self.cursor);
            return Err(Failure::new("stream_out_of_order", detail));
        }
        self.cursor = seq;
        Ok(())
    }

    fn on_output(&mut self, meter: &Meter) {
        if let Some((measure, intended)) = self.awaited.take() {
            meter.time(measure, intended);
        }
    }

    fn on_event(&mut self, event: &Event, meter: &Meter) {
        match event {
            Event::Reply(reply) => {
                self.on_output(meter);
                self.step_began = meter.time(Measure::Step, self.step_began);
                self.answer = reply.text.clone();
                meter.tally().steps += 1;
            }
            Event::RequestOpened { request, .. } => self.requests.push_back(request.clone()),
            Event::RequestClosed { request, .. } => {
                self.requests.retain(|open| open.id != *request)
            }
            Event::HelperStarted { .. } => self.helpers += 1,
            Event::HelperEnded { spent, .. } => {
                (self.helpers, self.report_due) = (self.helpers.saturating_sub(1), true);
                self.step_began = Instant::now();
                meter.tally().steps += spent.steps;
            }
            Event::CallFinished(_) => self.report_due = false,
            Event::Message(message) => {
                self.report_due = false;
                match message.waiting {
                    Some(_) => self.waiting_messages += 1,
                    None if message.from == oda::Author::Host => {}
                    None => self.end = None,
                }
            }
            Event::MessageJoined { .. } => {
                (self.waiting_messages, self.end) = (self.waiting_messages.saturating_sub(1), None);
            }
            Event::MessageReturned { .. } => {
                self.waiting_messages = self.waiting_messages.saturating_sub(1);
            }
            Event::TurnStarted => self.end = None,
            Event::TurnEnded { outcome, error, .. } => self.end = Some((*outcome, error.clone())),
            _ => {}
        }
    }
}
