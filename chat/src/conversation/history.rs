//! A conversation, which chats and requests share.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize, Serializer};

use super::encoded::{Encoded, Extension};
use crate::Entry;

/// A chat's messages, oldest first. A clone shares them.
#[derive(Clone, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "Vec<Entry>"))]
#[serde(from = "Vec<Entry>")]
pub struct History(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The entries, without the long texts that `encoded` holds.
    outline: Vec<Entry>,
    encoded: Option<Arc<Encoded>>,
    /// The entries with those texts put back, once someone has asked for them.
    restored: OnceLock<Box<[Entry]>>,
    /// What the request for the next reply encoded. It takes effect with the next entry.
    offered: OnceLock<Box<Extension>>,
}

impl Clone for Shared {
    fn clone(&self) -> Self {
        Self { outline: self.outline.clone(), encoded: self.encoded.clone(), ..Self::default() }
    }
}

impl History {
    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.0.outline.len()
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.0.outline.is_empty()
    }

    /// Changes the entries in any way, after which they have to be encoded again.
    pub(crate) fn edit(&mut self) -> &mut Vec<Entry> {
        if self.0.encoded.is_some() || self.0.offered.get().is_some() {
            *self = self.entries().into_owned().into();
        }
        &mut Arc::make_mut(&mut self.0).outline
    }
}

/// How a provider keeps what it has encoded; see [`Encoded`].
#[doc(hidden)]
impl History {
    pub fn push(&mut self, entry: Entry) {
        let shared = Arc::make_mut(&mut self.0);
        shared.restored.take();
        if let Some(offer) = shared.offered.take() {
            shared.outline.truncate(offer.encoded.entries - offer.outline.len());
            shared.outline.extend(offer.outline);
            shared.encoded = Some(Arc::new(offer.encoded));
        }
        shared.outline.push(entry);
    }

    pub fn encoded(&self) -> Option<&Encoded> {
        self.0.encoded.as_deref()
    }

    /// The entries, at no cost. Those that are [encoded](Self::encoded) may lack their long texts.
    pub fn outline(&self) -> &[Entry] {
        &self.0.outline
    }

    /// The whole entries. Unlike dereferencing, this leaves no copy of their texts behind.
    pub fn entries(&self) -> Cow<'_, [Entry]> {
        match (self.encoded(), self.0.restored.get()) {
            (Some(encoded), None) => encoded.restore(self.outline()).into(),
            _ => Cow::Borrowed(self),
        }
    }

    /// Offers an encoding of all the entries, to be held in place of their long texts.
    pub fn offer(&self, extension: Box<Extension>) {
        assert_eq!(extension.encoded.entries, self.len(), "it was made from this history");
        let _ = self.0.offered.set(extension);
    }
}

impl Deref for History {
    type Target = [Entry];

    fn deref(&self) -> &[Entry] {
        let Shared { outline, encoded, restored, .. } = &*self.0;
        encoded.as_ref().map_or(outline, |it| restored.get_or_init(|| it.restore(outline).into()))
    }
}

impl From<Vec<Entry>> for History {
    fn from(outline: Vec<Entry>) -> Self {
        Self(Arc::new(Shared { outline, ..Shared::default() }))
    }
}

impl PartialEq for History {
    fn eq(&self, other: &Self) -> bool {
        self.entries() == other.entries()
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("History").field(&self.entries()).finish()
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.entries().serialize(to)
    }
}
