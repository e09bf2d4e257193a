//! A request's attachments: read, checked, and made into parts of messages.

use std::io::ErrorKind;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use oda_chat::{Attachment, Digest, Entry};
use rustc_hash::FxHashMap;

use super::turns::{Encoded, Part};
use crate::model::{Media, ModelError, ModelErrorKind, ModelRequest, plain_text};

/// No provider takes a request with more.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The content of a request's attachments.
pub(super) struct Files<'a>(FxHashMap<(Digest, &'a str), Content>);

enum Content {
    Text(String),
    Base64(String),
    /// Why the model is not shown the file.
    Withheld(String),
}

impl<'a> Files<'a> {
    pub(super) async fn read(request: &'a ModelRequest, media: Media) -> Result<Self, ModelError> {
        let (mut files, mut bytes) = (FxHashMap::default(), 0);
        for entry in request.history.iter() {
            for file in entry.attachments() {
                let key = (file.digest, &*file.media_type);
                if let Err(reason) = media.check_kind(file) {
                    files.insert(key, Content::Withheld(reason));
                    continue;
                }
                bytes += file.bytes;
                if bytes > MAX_FILE_BYTES {
                    let message = format!("The chat's files exceed {} MiB.", MAX_FILE_BYTES >> 20);
                    return Err(ModelError::new(ModelErrorKind::Overflow, message));
                }
                files.insert(key, Content::read(request, file, media).await?);
            }
        }
        Ok(Self(files))
    }

    /// Leaves out the images and PDFs, and says whether there were any.
    pub(super) fn withhold_media(&mut self) -> bool {
        let media = self.0.values_mut().filter(|content| matches!(content, Content::Base64(_)));
        let reason = "its server refused the images or PDFs of this chat";
        media.map(|content| *content = Content::Withheld(reason.to_owned())).count() > 0
    }

    /// The entry's text and files, or `if_empty`.
    pub(super) fn parts<'s>(&'s self, entry: &'s Entry, if_empty: &'static str) -> Vec<Part<'s>> {
        let mut parts = Vec::with_capacity(1 + entry.attachments().len());
        if !entry.text().trim().is_empty() {
            parts.push(Part::Text(entry.text().into()));
        }
        for file in entry.attachments() {
            let Attachment { name, media_type, .. } = file;
            parts.push(match &self.0[&(file.digest, &**media_type)] {
                Content::Text(text) => {
                    Part::Text(format!("<file name={name:?}>\n{text}\n</file>").into())
                }
                Content::Withheld(reason) => {
                    Part::Text(format!("[The model is not shown {name:?}: {reason}.]").into())
                }
                Content::Base64(base64) if file.is_pdf() => {
                    Part::Pdf(Encoded { name, media_type, base64 })
                }
                Content::Base64(base64) => Part::Image(Encoded { name, media_type, base64 }),
            });
        }
        if parts.is_empty() {
            parts.push(Part::Text(if_empty.into()));
        }
        parts
    }
}

impl Content {
    /// A tool's files were never checked, and a person's were checked for another model, perhaps.
    async fn read(
        request: &ModelRequest,
        file: &Attachment,
        media: Media,
    ) -> Result<Self, ModelError> {
        let content = match request.read(file).await {
            Ok(content) => content,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self::Withheld("the file is no longer stored".to_owned()));
            }
            Err(error) => {
                let message = format!("The file {} could not be read: {error}.", file.name);
                return Err(ModelError::new(ModelErrorKind::Transient, message));
            }
        };
        Ok(match media.check(file, &content) {
            Err(reason) => Self::Withheld(reason),
            Ok(()) if file.is_text() => Self::Text(plain_text(&content)),
            Ok(()) => Self::Base64(STANDARD.encode(content)),
        })
    }
}
