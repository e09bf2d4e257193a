//! Files that travel with a message or a tool's result.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Digest, Text};

/// A file as the log names it. Its content is stored apart, once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Attachment {
    /// The name that it was given.
    pub name: Text,
    /// Its media type, in lower case and without parameters.
    pub media_type: Text,
    /// Its size.
    pub bytes: u64,
    /// The hash under which its content is stored.
    pub digest: Digest,
}

impl Attachment {
    /// Whether a model reads it as text.
    pub fn is_text(&self) -> bool {
        const TEXT: [&str; 7] = ["json", "xml", "yaml", "toml", "javascript", "sql", "x-sh"];
        match self.media_type.split_once('/') {
            Some(("text", _)) => true,
            Some((_, subtype)) => subtype.rsplit('+').next().is_some_and(|s| TEXT.contains(&s)),
            None => false,
        }
    }

    /// Whether it is a picture in a format that providers take.
    pub fn is_image(&self) -> bool {
        matches!(&*self.media_type, "image/png" | "image/jpeg" | "image/gif" | "image/webp")
    }

    /// Whether it is a PDF.
    pub fn is_pdf(&self) -> bool {
        &*self.media_type == "application/pdf"
    }
}

/// A file with its content.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    attachment: Attachment,
    content: Bytes,
}

impl File {
    /// Hashes `content`, so call it off any thread that must not wait.
    pub fn new(name: impl Into<Text>, media_type: &str, content: impl Into<Bytes>) -> Self {
        let content = content.into();
        let essence = media_type.split(';').next().unwrap_or_default();
        let attachment = Attachment {
            name: name.into(),
            media_type: essence.trim().to_ascii_lowercase().into(),
            bytes: content.len() as u64,
            digest: Digest::of(&content),
        };
        Self { attachment, content }
    }

    /// How the log names it.
    pub fn attachment(&self) -> &Attachment {
        &self.attachment
    }

    /// Its content.
    pub fn content(&self) -> &Bytes {
        &self.content
    }
}
