//! The parts of a message's content.

use std::borrow::Cow;

use super::writer::Writer;

#[derive(Clone)]
pub(crate) enum Part<'a> {
    /// Never blank.
    Text(Cow<'a, str>),
    Image(Base64File<'a>),
    Pdf(Base64File<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct Base64File<'a> {
    pub(crate) name: &'a str,
    pub(crate) media_type: &'a str,
    pub(crate) base64: &'a str,
}

/// Writes `parts` as one string if all are text, or else as a list whose items `item` writes.
pub(crate) fn write_content(out: &mut Writer, parts: &[Part], item: fn(&mut Writer, &Part)) {
    if is_text(parts) {
        out.paragraphs(parts.iter().filter_map(Part::text));
    } else {
        out.raw("[");
        parts.iter().for_each(|part| item(out, part));
        out.raw("]");
    }
}

pub(crate) fn is_text(parts: &[Part]) -> bool {
    parts.iter().all(|part| part.text().is_some())
}

impl Part<'_> {
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) | Self::Pdf(_) => None,
        }
    }
}

impl Base64File<'_> {
    /// Writes it as a string.
    pub(crate) fn data_url<'w>(&self, out: &'w mut Writer) -> &'w mut Writer {
        debug_assert!(!self.media_type.contains(['"', '\\']), "it is a type that models take");
        out.raw("\"data:").raw(self.media_type).raw(";base64,").raw(self.base64).raw("\"")
    }
}
