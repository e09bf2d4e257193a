//! Which files a model can read.

use imagesize::ImageType;
use memchr::memmem;
use oda_chat::Attachment;

/// The longest side of an image that providers take.
const MAX_IMAGE_PIXELS: usize = 8_000;

/// What a model can read besides text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Media {
    /// PNG, JPEG, GIF and WebP images.
    pub images: bool,
    /// PDF documents.
    pub pdfs: bool,
    /// The size of the largest image.
    pub max_image_bytes: u64,
}

impl Media {
    /// Only text.
    pub const TEXT: Self = Self { images: false, pdfs: false, max_image_bytes: 15 << 20 };
    /// Text, images and PDFs.
    pub const ALL: Self = Self { images: true, pdfs: true, ..Self::TEXT };

    /// Says why the model cannot take a file, judging by its type and size alone.
    pub(crate) fn check_kind(&self, file: &Attachment) -> Result<(), String> {
        if file.is_image() && !self.images {
            Err("it is not set to take images".into())
        } else if file.is_image() && file.bytes > self.max_image_bytes {
            let (bytes, limit) = (file.bytes, self.max_image_bytes);
            Err(format!("the image has {bytes} bytes, and the limit is {limit}"))
        } else if file.is_pdf() && !self.pdfs {
            Err("it is not set to take PDFs".into())
        } else if file.is_text() || file.is_image() || file.is_pdf() {
            Ok(())
        } else {
            Err(format!("it takes no files of the type {:?}", file.media_type))
        }
    }

    /// Says why the model cannot take a file. A server would refuse every request that held it.
    pub(crate) fn check(&self, file: &Attachment, content: &[u8]) -> Result<(), String> {
        self.check_kind(file)?;
        if file.is_image() {
            check_image(&file.media_type, content)
        } else if file.is_pdf() {
            check_pdf(content)
        } else if str::from_utf8(content).is_err() || memchr::memchr(0, content).is_some() {
            Err("the file is not UTF-8 text".into())
        } else {
            Ok(())
        }
    }
}

/// A text file's words, without its byte-order mark and with plain line ends.
pub(crate) fn plain_text(content: &[u8]) -> String {
    String::from_utf8_lossy(content).trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// The media type of the image that starts with `bytes`, if providers take it, and how it must end.
pub(crate) fn image_type(bytes: &[u8]) -> Option<(&'static str, &'static [u8])> {
    match imagesize::image_type(bytes).ok()? {
        ImageType::Png => Some(("image/png", b"IEND")),
        ImageType::Jpeg => Some(("image/jpeg", b"\xff\xd9")),
        ImageType::Gif => Some(("image/gif", b"\0;")),
        ImageType::Webp => Some(("image/webp", b"")),
        _ => None,
    }
}

fn check_image(label: &str, content: &[u8]) -> Result<(), String> {
    let (actual, ending) =
        image_type(content).ok_or("the file is not a PNG, JPEG, GIF or WebP image")?;
    if actual != label {
        return Err(format!("the file is labelled {label} but holds {actual}"));
    }
    let whole = memmem::rfind(content, ending).is_some();
    let size = imagesize::blob_size(content).ok().filter(|size| size.width.min(size.height) > 0);
    match size.filter(|_| whole) {
        None => Err("the image is damaged or cut short".into()),
        Some(size) if size.width.max(size.height) > MAX_IMAGE_PIXELS => Err(format!(
            "the image is {} by {} pixels, and the limit is {MAX_IMAGE_PIXELS} a side",
            size.width, size.height
        )),
        Some(_) => Ok(()),
    }
}

fn check_pdf(content: &[u8]) -> Result<(), String> {
    const HEADER_WITHIN_BYTES: usize = 1024;
    if memmem::find(&content[..content.len().min(HEADER_WITHIN_BYTES)], b"%PDF-").is_none() {
        Err("the file is not a PDF".into())
    } else if memmem::rfind(content, b"%%EOF").is_none() {
        Err("the PDF is damaged or cut short".into())
    } else if memmem::find(content, b"/Encrypt ").is_some() {
        Err("the PDF is encrypted".into())
    } else {
        Ok(())
    }
}
