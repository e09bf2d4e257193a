//! Whether a server's error is about the images or PDFs of a request.

use hyper::StatusCode;

use crate::model::{ModelError, ModelErrorKind};
use crate::provider::failure::mentions;

const MEDIA: &[&str] = &[
    "image",
    "picture",
    "pdf",
    "document",
    "multimodal",
    " vision",
    "file_data",
    "input_file",
    "invalid_file",
    "unsupported_file",
    "uploaded file",
    "file you uploaded",
    "base64",
    "media type",
    "media_type",
    "mime type",
    "图片",
];
/// Local servers answer 500 to a file that they cannot read. These words tell that from an outage.
const UNREADABLE: &[&str] = &[
    "not support",
    "unsupported",
    "invalid",
    "illegal",
    "corrupt",
    "truncated",
    "decod",
    "parse",
    "unknown format",
    "cannot identify",
    "not process",
    "to process",
    "to load",
];
const TOO_MANY: &[&str] =
    &["too many", "at most", "number of", "many-image", "maximum of", "per request", "up to"];
const TOO_LARGE: &[&str] = &["too large", "too_large", "too big", "exceed"];
/// A safety block of a picture alone. Any other block is never asked again.
const BLOCKED_PICTURE: &[&str] = &["image_content_policy", "input image"];

/// Which files an error points at first.
#[derive(Clone, Copy)]
pub(crate) enum Suspects {
    Newest,
    Largest,
    /// There are too many, so the model can best do without these.
    Oldest,
}

/// None if `error` is not about files. `is_mostly_one_file` says whether one fills half the body.
pub(crate) fn suspects(
    error: &ModelError,
    status: StatusCode,
    is_mostly_one_file: bool,
) -> Option<Suspects> {
    let text = error.message.to_lowercase().replace("documentation", "");
    let names_media = mentions(&text, MEDIA);
    let is_too_large = status == StatusCode::PAYLOAD_TOO_LARGE || mentions(&text, TOO_LARGE);
    let blames = match error.kind {
        _ if matches!(status.as_u16(), 401 | 402) => false,
        ModelErrorKind::Fatal => names_media,
        ModelErrorKind::Transient => names_media && (is_too_large || mentions(&text, UNREADABLE)),
        ModelErrorKind::Overflow => {
            status == StatusCode::PAYLOAD_TOO_LARGE && (names_media || is_mostly_one_file)
        }
        ModelErrorKind::Blocked => mentions(&text, BLOCKED_PICTURE),
        ModelErrorKind::RateLimited => false,
    };
    let by_size = if is_too_large { Suspects::Largest } else { Suspects::Newest };
    blames.then(|| if mentions(&text, TOO_MANY) { Suspects::Oldest } else { by_size })
}
