//! Reading standard input and attachments, never past the limits.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use imagesize::ImageType;
use oda::{File, Limits};
use tokio::sync::mpsc;

/// Drops a byte-order mark, turns the UTF-16 that one announces into UTF-8, and ends lines with LF.
fn decoded<'a>(mut bytes: impl BufRead + 'a) -> impl Iterator<Item = io::Result<u8>> + 'a {
    // The decoder waits for three bytes, which a first line such as `y` does not have.
    let text: Box<dyn Read> = match bytes.fill_buf() {
        Ok([]) => Box::new(io::empty()),
        Ok([..0xEF, ..]) => Box::new(bytes),
        _ => Box::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes),
        ),
    };
    // A CR ends its line at once, so that nothing waits for the byte after it.
    let mut after_cr = false;
    let mut with_lf = move |byte| match (std::mem::replace(&mut after_cr, byte == b'\r'), byte) {
        (true, b'\n') => None,
        (_, b'\r') => Some(b'\n'),
        _ => Some(byte),
    };
    BufReader::new(text).bytes().filter_map(move |byte| byte.map(&mut with_lf).transpose())
}

/// UTF-16 with no byte-order mark can pass for UTF-8, but has zeros in it.
fn text(bytes: Vec<u8>) -> Option<String> {
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

fn message(bytes: Vec<u8>, limit: usize) -> Result<String> {
    ensure!(
        bytes.len() <= limit,
        "The message is over the limit of {limit} bytes (message_bytes)."
    );
    text(bytes).context("The message is not UTF-8 text.")
}

/// All of standard input, as one message.
pub(crate) fn whole(limit: usize) -> Result<String> {
    let bytes = decoded(io::stdin().lock()).take(limit.saturating_add(1));
    let bytes = bytes.collect::<io::Result<_>>().context("Standard input cannot be read")?;
    Ok(message(bytes, limit)?.trim_end().to_owned())
}

/// The lines of standard input. A line that cannot be a message is an error in its place.
pub(crate) fn lines(limit: usize) -> mpsc::Receiver<Result<String>> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut input = decoded(io::stdin().lock());
        loop {
            let (line, more) = match next_line(&mut input, limit) {
                Ok(None) => return,
                Ok(Some(bytes)) => (message(bytes, limit), true),
                Err(error) => (Err(error).context("Standard input cannot be read"), false),
            };
            if sender.blocking_send(line).is_err() || !more {
                return;
            }
        }
    });
    receiver
}

/// Of a line that is too long, it keeps only enough to show that.
fn next_line(
    input: impl Iterator<Item = io::Result<u8>>,
    limit: usize,
) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    for byte in input {
        match byte? {
            b'\n' => return Ok(Some(line)),
            byte if line.len() <= limit => line.push(byte),
            _ => {}
        }
    }
    Ok(Some(line).filter(|line| !line.is_empty()))
}

/// The file at `path`. Its content, not its name, gives its type.
pub(crate) fn attachment(path: &Path, limits: &Limits) -> Result<File> {
    let read = || {
        let (about, limit) = (path.metadata()?, limits.attachment_bytes);
        ensure!(about.is_file(), "it is not a file");
        ensure!(
            about.len() <= limit as u64,
            "it is over the limit of {limit} bytes (attachment_bytes)"
        );
        let mut content = std::fs::read(path)?;
        let media_type = match imagesize::image_type(&content) {
            Ok(ImageType::Png) => "image/png",
            Ok(ImageType::Jpeg) => "image/jpeg",
            Ok(ImageType::Gif) => "image/gif",
            Ok(ImageType::Webp) => "image/webp",
            _ if content.starts_with(b"%PDF-") => "application/pdf",
            _ => {
                let plain = decoded(&content[..]).collect::<io::Result<_>>()?;
                let refusal = "it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image";
                content = text(plain).context(refusal)?.into_bytes();
                "text/plain"
            }
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(File::new(&*name, media_type, content))
    };
    read().with_context(|| format!("{} cannot be attached", path.display()))
}
