//! What a provider wants back with a reply, as [`Reply::replay`] stores it: the origin, which
//! identifies the model that wrote the reply, and then JSON if there is more to keep.

use oda_chat::{Digest, Reply, Text};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Replay {
    /// The field in which a chat-completions server sent the reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) field: Option<Field>,
    /// OpenRouter's `reasoning_details`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) details: Vec<Value>,
    /// The reply's blocks in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) layout: Vec<Piece>,
    /// The hash of the request that the opaque blocks are bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) prefix: Option<Digest>,
    /// The files that its request was the first to leave out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) left_out: Vec<LeftOut>,
}

/// A file that the model was not shown, and that the person has been told of.
#[derive(Serialize, Deserialize)]
pub(super) struct LeftOut {
    pub(super) file: Digest,
    /// Whether the server refused it, so that it stays out. Oda's own checks are made afresh.
    pub(super) refused: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Field {
    Reasoning,
    ReasoningContent,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Piece {
    /// Signed or encrypted reasoning.
    Opaque(Box<RawValue>),
    /// The next `bytes` of the reply's text.
    Text { bytes: usize, id: Option<String>, phase: Option<String> },
    /// The reply's next call.
    Call { id: Option<String> },
}

impl Replay {
    /// A reply with calls is always marked, because only its own model gets their ids back.
    pub(super) fn store(
        mut self,
        origin: &Text,
        prefix: Option<Digest>,
        has_calls: bool,
    ) -> Option<Text> {
        let matters =
            |p: &Piece| matches!(p, Piece::Opaque(_) | Piece::Text { phase: Some(_), .. });
        match self.layout.iter().any(matters) {
            true => self.prefix = prefix,
            false => self.layout.clear(),
        }
        let has_reasoning = self.field.is_some() || !self.details.is_empty();
        if !has_reasoning && self.layout.is_empty() && self.left_out.is_empty() {
            return has_calls.then(|| origin.clone());
        }
        Some(format!("{origin}{}", serde_json::to_string(&self).ok()?).into())
    }

    /// What was kept of `reply`, if the model `origin` wrote it.
    pub(super) fn load(reply: &Reply, origin: &str) -> Option<Self> {
        let mut replay: Self = match reply.replay.as_deref()?.strip_prefix(origin)? {
            "" => Self::default(),
            json => serde_json::from_str(json).ok()?,
        };
        if !replay.fits(reply) {
            replay.layout.clear();
        }
        Some(replay)
    }

    /// The files that the model `origin` left out for `reply`. Most replies need no parsing.
    pub(super) fn left_out(reply: &Reply, origin: &str) -> Vec<LeftOut> {
        let has_any = reply.replay.as_deref().is_some_and(|json| json.contains(r#""left_out":"#));
        let replay = has_any.then(|| Self::load(reply, origin)).flatten();
        replay.map(|replay| replay.left_out).unwrap_or_default()
    }

    /// Whether the layout accounts for exactly the text and calls that `reply` has now.
    fn fits(&self, reply: &Reply) -> bool {
        let (mut text, mut calls) = (Some(&*reply.text), 0);
        for piece in &self.layout {
            match piece {
                Piece::Opaque(_) => {}
                Piece::Text { bytes, .. } => text = text.and_then(|text| text.get(*bytes..)),
                Piece::Call { .. } => calls += 1,
            }
        }
        text == Some("") && calls == reply.calls.len()
    }
}
