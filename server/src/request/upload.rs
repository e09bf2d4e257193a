//! Files that come inside JSON.

use base64::engine::{DecodePaddingMode, Engine, GeneralPurpose, GeneralPurposeConfig};
use encoding_rs::{Encoding, UTF_8};
use oda::File;

/// The file whose content is `data` in base64. Text that a byte-order mark announces as UTF-16,
/// as Windows saves it, becomes UTF-8.
pub(crate) fn file(name: &str, media_type: &str, data: &str) -> Result<File, &'static str> {
    let file = File::new(name, media_type, decode_base64(data)?);
    match Encoding::for_bom(file.content()) {
        Some((encoding, mark)) if encoding != UTF_8 && file.attachment().is_text() => {
            let text = encoding
                .decode_without_bom_handling_and_without_replacement(&file.content()[mark..])
                .ok_or("the file is marked as UTF-16 but is not")?;
            Ok(File::new(name, media_type, text.into_owned()))
        }
        _ => Ok(file),
    }
}

/// Decodes base64, with or without padding and line breaks.
fn decode_base64(text: &str) -> Result<Vec<u8>, &'static str> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let unbroken = || text.split_ascii_whitespace().collect::<String>();
    LENIENT
        .decode(text)
        .or_else(|_| LENIENT.decode(unbroken()))
        .map_err(|_| "the data is not base64")
}
