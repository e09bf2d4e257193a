//! The parts of a message's content.

use std::borrow::Cow;

use crate::provider::json::WriteJson;

#[derive(Clone)]
pub(crate) enum Part<'a> {
    /// Never blank.
    Text(Cow<'a, str>),
    Image(Encoded<'a>),
    Pdf(Encoded<'a>),
}

#[derive(Clone, Copy)]
pub(crate) struct Encoded<'a> {
    pub(crate) name: &'a str,
    pub(crate) media_type: &'a str,
    pub(crate) base64: &'a str,
}

/// Writes `parts` as one string if all are text, or else as a list whose items `item` writes.
pub(crate) fn write_content(out: &mut Vec<u8>, parts: &[Part], item: fn(&mut Vec<u8>, &Part)) {
    if is_text(parts) {
        out.string(&joined_text(parts));
    } else {
        out.raw("[");
        parts.iter().for_each(|part| item(out, part));
        out.raw("]");
    }
}

pub(crate) fn is_text(parts: &[Part]) -> bool {
    parts.iter().all(|part| part.text().is_some())
}

/// The text among `parts`, as one.
pub(crate) fn joined_text<'a>(parts: &'a [Part]) -> Cow<'a, str> {
    if let [Part::Text(text)] = parts {
        return Cow::Borrowed(text);
    }
    parts.iter().filter_map(Part::text).collect::<Vec<_>>().join("\n\n").into()
}

impl Part<'_> {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) | Self::Pdf(_) => None,
        }
    }
}

impl Encoded<'_> {
    pub(crate) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}
