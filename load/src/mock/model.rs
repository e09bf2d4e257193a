//! The scripted model: its speed, its faults, and the model that a runtime calls in process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use oda::model::{ModelError, ModelErrorKind, ModelRequest, Progress};
use oda::{CallOutcome, Entry, Model, Reply, async_trait};
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

use super::script::{CallEnd, Message, Script};
use crate::random::{Span, generator};

pub(crate) const BYTES_PER_TOKEN: usize = 4;
const PIECE_BYTES: usize = 20;
pub(crate) const SUMMARY: &str = "The conversation so far has followed its script.";
pub(crate) const RATE_LIMITED: &str = "The scripted model was told to refuse this request (429).";
pub(crate) const SERVER_ERROR: &str = "The scripted model was told to fail this request.";
pub(crate) const CUT: &str = "The scripted model was told to cut this reply short.";

/// How fast the scripted model is, and how often it fails. By default it answers at once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Behaviour {
    /// The wait before the first token.
    pub latency: Span,
    /// The speed after it, at four bytes a token. With 0, the reply comes whole.
    pub tokens_per_second: u32,
    /// The share of requests, from 0 to 1, that get a 429.
    pub rate_limits: f64,
    /// The share that get a 500.
    pub errors: f64,
    /// The share whose stream ends halfway.
    pub cut_streams: f64,
}

impl Behaviour {
    pub(crate) fn check(&self) -> Result<(), String> {
        let shares = [self.rate_limits, self.errors, self.cut_streams];
        match shares.iter().all(|share| *share >= 0.0) && shares.iter().sum::<f64>() <= 1.0 {
            true => Ok(()),
            false => Err("the shares of 429s, errors and cut streams must each be from 0 to 1, \
                and add up to at most 1"
                .into()),
        }
    }

    /// What sets it apart from a model that answers at once, in words.
    pub(crate) fn describe(&self) -> Option<String> {
        let shares = [
            (self.rate_limits, "429s"),
            (self.errors, "errors"),
            (self.cut_streams, "cut streams"),
        ];
        let shares = shares.into_iter().filter(|(share, _)| *share > 0.0);
        let speed = self.tokens_per_second;
        let words: Vec<_> = [
            (!self.latency.is_zero()).then(|| format!("latency {}", self.latency)),
            (speed > 0).then(|| format!("{speed} tokens a second")),
        ]
        .into_iter()
        .flatten()
        .chain(shares.map(|(share, what)| format!("{}% {what}", (share * 100.0) as f32)))
        .collect();
        (!words.is_empty()).then(|| words.join(", "))
    }

    /// How long `bytes` take to write.
    pub(crate) fn writing(&self, bytes: usize) -> Duration {
        match self.tokens_per_second {
            0 => Duration::ZERO,
            speed => Duration::from_secs_f64(bytes as f64 / BYTES_PER_TOKEN as f64) / speed,
        }
    }
}

/// A failure that the model is told to inject into one request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    RateLimited,
    ServerError,
    CutStream,
}

/// Plays a script, at the speed and with the faults of a [`Behaviour`].
pub(crate) struct MockModel {
    pub(crate) script: Arc<Script>,
    pub(crate) behaviour: Behaviour,
    /// Seeds the next request's draws.
    pub(crate) draws: AtomicU64,
    pub(crate) is_warming_up: Arc<AtomicBool>,
}

/// `text` in the pieces in which it is streamed.
pub(crate) fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        text = rest;
        (!piece.is_empty()).then_some(piece)
    })
}

impl MockModel {
    /// The next request's fault, if it gets one, and when its first token is due.
    pub(crate) fn draw(&self) -> (Option<Fault>, Instant) {
        let Behaviour { latency, rate_limits, errors, cut_streams, .. } = self.behaviour;
        let mut random = generator(0, self.draws.fetch_add(1, Relaxed));
        let fault = match random.f64() {
            _ if self.is_warming_up.load(Relaxed) => None,
            draw if draw < rate_limits => Some(Fault::RateLimited),
            draw if draw < rate_limits + errors => Some(Fault::ServerError),
            draw if draw < rate_limits + errors + cut_streams => Some(Fault::CutStream),
            _ => None,
        };
        (fault, Instant::now() + latency.draw(&mut random))
    }

    async fn stream(&self, reply: &Reply, progress: &mut dyn Progress) -> Result<(), ModelError> {
        let (fault, start) = self.draw();
        if fault == Some(Fault::RateLimited) {
            return Err(ModelError::new(ModelErrorKind::RateLimited, RATE_LIMITED));
        }
        sleep_until_due(start).await;
        if fault == Some(Fault::ServerError) {
            return Err(ModelError::new(ModelErrorKind::Transient, SERVER_ERROR));
        }
        let text = pieces(&reply.text).map(|piece| (piece, true));
        let calls = reply.calls.iter().flat_map(|call| pieces(&call.arguments));
        let all: Vec<_> = text.chain(calls.map(|piece| (piece, false))).collect();
        let sent = if fault == Some(Fault::CutStream) { all.len() / 2 } else { all.len() };
        let mut written = 0;
        for &(piece, is_text) in &all[..sent] {
            if is_text {
                progress.text(piece)
            } else {
                progress.alive()
            }
            written += piece.len();
            sleep_until_due(start + self.behaviour.writing(written)).await;
        }
        match fault {
            Some(Fault::CutStream) => Err(ModelError::new(ModelErrorKind::Transient, CUT)),
            _ => Ok(()),
        }
    }
}

/// Like `sleep_until`, but a time that has passed does not wait for the timer's next tick.
pub(crate) async fn sleep_until_due(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}

fn message(entry: &Entry) -> Message<'_> {
    match entry {
        Entry::User { text, .. } => Message::User(text),
        Entry::Reply(reply) => match reply.calls.first() {
            Some(call) => Message::Calls(call.provider_id.as_deref().unwrap_or_default()),
            None => Message::Answer,
        },
        Entry::Result(result) => {
            let end = match result.outcome {
                CallOutcome::Done => CallEnd::Done,
                CallOutcome::Denied | CallOutcome::Cancelled => CallEnd::NotRun,
                CallOutcome::Unknown => CallEnd::Unknown,
                _ => CallEnd::Failed,
            };
            Message::Result(end, &result.text)
        }
    }
}

#[async_trait]
impl Model for MockModel {
    fn name(&self) -> &str {
        "scripted"
    }

    async fn reply(
        &self,
        request: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        let ModelRequest { chat, history, .. } = request;
        let reply = match request.is_summary() {
            true => Ok(Reply::say(SUMMARY)),
            false => self.script.reply(
                Some(&chat.agent),
                history.len(),
                history.iter().rev().map(message),
            ),
        };
        let reply = reply.map_err(|mismatch| ModelError::new(ModelErrorKind::Fatal, mismatch))?;
        if self.behaviour != Behaviour::default() {
            // Boxed, so that an instant reply does not carry the size of a timer.
            Box::pin(self.stream(&reply, progress)).await?;
        } else if !reply.text.is_empty() {
            progress.text(&reply.text);
        }
        Ok(reply)
    }
}
