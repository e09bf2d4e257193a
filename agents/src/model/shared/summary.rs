//! Summaries of a conversation that may be longer than the model's window.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use oda_chat::{Author, Entry, Reply, Stop, Usage};

use crate::model::media::plain_text;
use crate::model::request::SUMMARY_INSTRUCTIONS;
use crate::model::{ModelError, ModelErrorKind, ModelRequest, Progress, Setup, SharedModel, Wait};
use crate::text::{GAP, clip};

/// The most pieces that are summarised. Of a longer transcript, the middle is left out.
const MAX_PIECES: usize = 32;
const MIN_PIECE_BYTES: usize = 400;
/// The first size to try when the window is not known.
const DEFAULT_PIECE_BYTES: usize = 400_000;
/// A piece of this size is not what left a summary too little room.
const SMALL_PIECE_BYTES: usize = 4_000;
const MIN_WORDS: usize = 20;
const MAX_WORDS: usize = 1_500;

/// How many unfinished summaries of one piece end the compaction.
const MAX_UNFINISHED: u32 = 4;
const MAX_TOOL_BYTES: usize = 4_000;
const MAX_FILE_BYTES: usize = 32_000;

impl SharedModel {
    /// Summarises the first `entries` of the request's history, piece by piece if they do not fit
    /// in one request. `progress` hears of no text. The usage, of the result or the error,
    /// covers every request but those retries.
    #[doc(hidden)]
    pub async fn summarise(
        &self,
        request: &ModelRequest,
        entries: usize,
        silence: Duration,
        progress: &mut dyn Progress,
    ) -> Result<(String, Usage), ModelError> {
        let transcript = transcript(request, entries).await;
        let mut piece_request = request.clone();
        (piece_request.setup, piece_request.planning) =
            (Arc::new(Setup::new(SUMMARY_INSTRUCTIONS, Vec::new())), false);
        // A piece fills about half of the window, which leaves room for a summary in and one out.
        let window_bytes = self.window().and_then(|tokens| usize::try_from(tokens).ok());
        let mut piece_bytes = window_bytes.map_or(DEFAULT_PIECE_BYTES, |n| n.saturating_mul(2));
        piece_bytes = piece_bytes.max(MIN_PIECE_BYTES);

        let (mut summary, mut usage) = (String::new(), Usage::default());
        let (mut rest, mut pieces_left) = (transcript.as_str(), MAX_PIECES);
        // The summary has to fit beside the agent's instructions and tools, with room left to work in.
        let room =
            self.window().map(|tokens| tokens.saturating_sub(request.setup.estimated_tokens()));
        let most_words = room.map_or(MAX_WORDS, |tokens| MAX_WORDS.min(tokens as usize / 8));
        let (mut most_words, mut unfinished) = (most_words, 0);
        let error = loop {
            let (piece, after) = next_piece(rest, piece_bytes, pieces_left);
            let so_far = clip(&summary, piece_bytes / 2);
            let words = (piece_bytes / 20).min(most_words).max(MIN_WORDS);
            piece_request.history =
                vec![Entry::user(Author::Runtime, prompt(&so_far, &piece, words))].into();
            let result =
                self.reply(&piece_request, silence, &mut Unstreamed(progress, usage)).await;
            usage += result.as_ref().map_or_else(|error| error.usage, |reply| reply.usage);
            let reply = match result {
                Ok(reply) => reply,
                Err(error) if error.kind == ModelErrorKind::Overflow => {
                    piece_bytes = piece_bytes.min(piece.len().max(so_far.len() * 2)) / 2;
                    if piece_bytes < MIN_PIECE_BYTES {
                        break failure(self, &format!("has no room for a summary. {error}"));
                    }
                    continue;
                }
                Err(error) => break error,
            };
            if reply.stop == Stop::Refusal {
                break failure(self, "declined to summarise the chat.");
            }
            let most_bytes = (so_far.len() + piece.len()).max(SMALL_PIECE_BYTES);
            if let Some(cause) = why_unfinished(&reply, most_bytes) {
                unfinished += 1;
                if unfinished == MAX_UNFINISHED {
                    let what =
                        format!("did not finish a summary in {unfinished} attempts: {cause}");
                    break failure(self, &what);
                }
                // The output limit may have cut it, or the window, if the piece left too little of that.
                if reply.stop == Stop::Length {
                    most_words = words / 2;
                    let smaller = (piece.len() / 2).max(so_far.len() * 2).max(SMALL_PIECE_BYTES);
                    if unfinished > 1 && smaller < piece.len() {
                        piece_bytes = piece_bytes.min(smaller);
                    }
                }
                continue;
            }
            summary = reply.text.trim().to_owned();
            if after.is_empty() {
                return Ok((summary, usage));
            }
            (rest, pieces_left, unfinished) = (after, pieces_left - 1, 0);
        };
        Err(ModelError { usage, ..error })
    }
}

/// Whether `text` has a letter or a digit outside its tags.
fn has_words(text: &str) -> bool {
    let mut outside_tags =
        text.split('<').map(|part| part.split_once('>').map_or(part, |(_, after)| after));
    outside_tags.any(|part| part.contains(char::is_alphanumeric))
}

fn why_unfinished(reply: &Reply, most_bytes: usize) -> Option<String> {
    match &reply.stop {
        Stop::Finished if !reply.calls.is_empty() => Some("it called a tool instead.".to_owned()),
        Stop::Finished if !has_words(&reply.text) => Some("it gave an empty summary.".to_owned()),
        Stop::Finished => (reply.text.len() > most_bytes)
            .then(|| "it wrote more than it had to summarise.".to_owned()),
        Stop::Other(reason) => Some(format!("it stopped with {reason}.")),
        _ => Some("it reached its output limit. Raise its max_output_tokens.".to_owned()),
    }
}

fn failure(model: &SharedModel, what: &str) -> ModelError {
    ModelError::new(ModelErrorKind::Fatal, format!("The model {} {what}", model.name()))
}

/// Takes up to `bytes` from `rest`. After the first piece, it skips what the pieces left cannot hold.
fn next_piece(rest: &str, bytes: usize, pieces_left: usize) -> (Cow<'_, str>, &str) {
    const MAX_CHARACTER_BYTES: usize = 4;
    debug_assert!(bytes >= MIN_PIECE_BYTES && pieces_left > 0);
    let room = (bytes - MAX_CHARACTER_BYTES).saturating_mul(pieces_left);
    let skipped = match pieces_left {
        MAX_PIECES => 0,
        _ => rest.ceil_char_boundary(rest.len().saturating_sub(room)),
    };
    let rest = &rest[skipped..];
    let (piece, after) = rest.split_at(rest.floor_char_boundary(bytes));
    (if skipped > 0 { format!("{GAP}{piece}").into() } else { piece.into() }, after)
}

fn prompt(so_far: &str, piece: &str, words: usize) -> String {
    let transcript = format!("<transcript>\n{piece}\n</transcript>");
    match so_far {
        "" => format!("{transcript}\n\nSummarise this in at most {words} words."),
        _ => format!(
            "<summary>\n{so_far}\n</summary>\n\n{transcript}\n\nThe transcript goes on from the \
             summary. Write one summary of both in at most {words} words."
        ),
    }
}

/// The entries as plain text, which needs no tools and suits any model.
async fn transcript(request: &ModelRequest, entries: usize) -> String {
    let mut out = String::new();
    for entry in request.history.iter().take(entries) {
        let (speaker, most) = match entry {
            Entry::User { from: Author::Person | Author::Caller, .. } => ("User", usize::MAX),
            Entry::User { from: Author::Helper, .. } => ("Helper", usize::MAX),
            Entry::User { .. } => ("Note", usize::MAX),
            Entry::Reply(_) => ("Agent", usize::MAX),
            Entry::Result(result) if result.is_error() => ("Tool error", MAX_TOOL_BYTES),
            Entry::Result(_) => ("Tool result", MAX_TOOL_BYTES),
        };
        let _ = writeln!(out, "[{speaker}]\n{}", clip(entry.text(), most));
        if let Entry::Reply(reply) = entry {
            for call in &reply.calls {
                let _ =
                    writeln!(out, "Calls {} {}", call.name, clip(&call.arguments, MAX_TOOL_BYTES));
            }
        }
        for file in entry.attachments() {
            let _ = writeln!(out, "Attached: {} ({})", file.name, file.media_type);
            if file.is_text()
                && let Ok(content) = request.read(file).await
            {
                let _ = writeln!(out, "{}", clip(&plain_text(&content), most.min(MAX_FILE_BYTES)));
            }
        }
        out.push('\n');
    }
    out
}

/// Passes on retries, waits and usage, to which it adds that of the earlier requests.
struct Unstreamed<'a>(&'a mut dyn Progress, Usage);

impl Progress for Unstreamed<'_> {
    fn used(&mut self, mut usage: Usage) {
        usage += self.1;
        self.0.used(usage);
    }
    fn retrying(&mut self, error: &ModelError, delay: Duration) {
        self.0.retrying(error, delay);
    }

    fn waiting(&mut self, wait: Option<Wait>) {
        self.0.waiting(wait);
    }
}
