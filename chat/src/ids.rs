//! The names of chats, calls, requests and stored content.

use std::fmt::{self, Write};
use std::str::FromStr;

use arrayvec::ArrayString;
use derive_more::Display;
use serde::{Deserialize, Serialize};

/// The text is not an id of the kind that was wanted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not a valid id")]
pub struct InvalidId;

/// The text of a helper's request with the largest number.
const LONGEST_BYTES: usize = 71;

/// Serialises a type as the text that it displays and parses.
macro_rules! as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let mut text = ArrayString::<LONGEST_BYTES>::new();
                write!(text, "{self}").map_err(serde::ser::Error::custom)?;
                to.serialize_str(&text)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }

        #[cfg(feature = "schema")]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}
as_text!(ChatId, CallRef, RequestId, Digest);

/// Names a chat or a helper.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChatId {
    // Two halves keep the id aligned to 8 bytes, and so keep every type that holds one small.
    tree: [u64; 2],
    number: u64,
}

impl ChatId {
    /// The chat with this `number` in `tree`. The root has 0.
    #[doc(hidden)]
    pub fn from_parts(tree: u128, number: u64) -> Self {
        Self { tree: [(tree >> 64) as u64, tree as u64], number }
    }

    /// The tree, and its number in the tree.
    #[doc(hidden)]
    pub fn parts(self) -> (u128, u64) {
        (u128::from(self.tree[0]) << 64 | u128::from(self.tree[1]), self.number)
    }

    /// The chat at the top of this one's tree.
    pub fn root(self) -> Self {
        Self { number: 0, ..self }
    }

    /// Whether it runs below another agent.
    pub fn is_helper(self) -> bool {
        self.number != 0
    }

    /// The helper that this chat's `call` starts.
    pub(crate) fn child(self, call: CallId) -> Self {
        let hash = blake3::hash([self.number.to_le_bytes(), call.0.to_le_bytes()].as_flattened());
        let number =
            hash.as_bytes()[..8].iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        Self { number: number | 1, ..self }
    }
}

impl fmt::Display for ChatId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.tree[0], self.tree[1])?;
        if self.is_helper() { write!(f, "-{:016x}", self.number) } else { Ok(()) }
    }
}

impl FromStr for ChatId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let hex = |digits: &str, length| {
            let plain = digits.len() == length && digits.bytes().all(|b| b.is_ascii_hexdigit());
            u128::from_str_radix(digits, 16).ok().filter(|_| plain).ok_or(InvalidId)
        };
        match text.split_once('-') {
            None => Ok(Self::from_parts(hex(text, 32)?, 0)),
            Some((tree, number)) => Ok(Self::from_parts(hex(tree, 32)?, hex(number, 16)? as u64)),
        }
    }
}

/// Numbers a tool call within its chat, from 1. The runtime mints it.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
#[derive(Display)]
pub struct CallId(pub u64);

/// Names a tool call among all chats. It is the same after a restart, so it serves as an
/// idempotency key towards other systems.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{chat}_{call}")]
pub struct CallRef {
    /// The chat or helper that made the call.
    pub chat: ChatId,
    /// The call's number there.
    pub call: CallId,
}

impl FromStr for CallRef {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let (chat, call) = text.split_once('_').ok_or(InvalidId)?;
        Ok(Self { chat: chat.parse()?, call: CallId(call.parse().map_err(|_| InvalidId)?) })
    }
}

/// Names a review, an approval or a question, by the call that waits for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("r{_0}")]
pub struct RequestId(#[doc(hidden)] pub CallRef);

impl FromStr for RequestId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        text.strip_prefix('r').ok_or(InvalidId)?.parse().map(Self)
    }
}

/// The BLAKE3 hash that names content stored outside the log.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", blake3::Hash::from(*_0))]
pub struct Digest(#[doc(hidden)] pub [u8; 32]);

impl Digest {
    /// Hashes `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

impl FromStr for Digest {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        blake3::Hash::from_hex(text).map(|hash| Self(hash.into())).map_err(|_| InvalidId)
    }
}
