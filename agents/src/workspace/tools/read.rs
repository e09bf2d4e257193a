//! `read_file`.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::operation::Operation;
use crate::tool::{ToolError, ToolOutput};
use crate::workspace::boundary::Root;
use crate::workspace::content::{Encoding, SNIFFED_BYTES, seen};
use crate::workspace::output::{OUTPUT_BYTES, PAGE_BYTES, remark};
use crate::workspace::walk::near_miss;

/// Providers refuse pictures that are much larger.
const PICTURE_BYTES: u64 = 5_000_000;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ReadFile {
    /// The file, relative to the workspace.
    path: String,
    /// The first line to read, counting from 1.
    offset: Option<usize>,
    /// How many lines to read. Without it, as many as fit on a page.
    limit: Option<usize>,
}

impl Operation for ReadFile {
    const NAME: &str = "read_file";
    const DESCRIPTION: &str = "Read a text file or look at a picture in the workspace. For a long \
        file, ask for a range of lines. Remarks in square brackets after the text are not part of \
        the file.";

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let resolved = root.resolve(&self.path)?;
        let failed = |error| near_miss::explain_path(root, &self.path, &error);
        let (mut file, metadata) = root.open_file(&resolved).map_err(failed)?;
        let mut start = Vec::new();
        (&mut file).take(SNIFFED_BYTES as u64).read_to_end(&mut start).map_err(failed)?;

        let size = metadata.len();
        if let Some(media_type) = picture_type(&start).filter(|_| size <= PICTURE_BYTES) {
            file.take(PICTURE_BYTES).read_to_end(&mut start).map_err(failed)?;
            let text = format!("{} is a picture ({media_type}, {size} bytes).", self.path);
            let picture = oda_chat::File::new(self.path.as_str(), media_type, start);
            return Ok(ToolOutput::text(text).attach(picture));
        }
        let Some(encoding) = Encoding::of(&start) else {
            return Err(ToolError(format!(
                "{} is a binary file of {size} bytes, and cannot be shown as text.",
                self.path
            )));
        };
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(start.as_slice().chain(file));
        let page = self.read_page(BufReader::new(decoded), root).map_err(failed)?;
        let receipt = (page.end != PageEnd::CutLine)
            .then(|| seen::receipt(&resolved, size, page.start, &page.bytes));
        let (text, exact) = self.present(page, encoding)?;
        Ok(ToolOutput { receipt: receipt.filter(|_| exact), ..ToolOutput::text(text) })
    }
}

/// The lines that were asked for, and what was learnt on the way to them.
#[derive(Default)]
struct Page {
    bytes: Vec<u8>,
    /// The offset of `bytes` in the decoded text.
    start: usize,
    skipped: usize,
    taken: usize,
    end: PageEnd,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum PageEnd {
    #[default]
    EndOfFile,
    MoreLines,
    /// The page's only line was too long to give whole.
    CutLine,
}

impl ReadFile {
    fn read_page(&self, mut reader: impl BufRead, root: &Root) -> io::Result<Page> {
        let mut page = Page::default();
        while page.skipped + 1 < self.offset.unwrap_or(1) && !root.is_cancelled() {
            match reader.skip_until(b'\n')? {
                0 => break,
                length => page.start += length,
            }
            page.skipped += 1;
        }
        while page.taken < self.limit.unwrap_or(usize::MAX).max(1) {
            let start = page.bytes.len();
            // A line that is longer than a page comes alone.
            let most = if page.taken == 0 { OUTPUT_BYTES } else { PAGE_BYTES.max(start) };
            let room = (most + 1 - start) as u64;
            if reader.by_ref().take(room).read_until(b'\n', &mut page.bytes)? == 0 {
                break;
            }
            if page.bytes.len() > most {
                if page.taken == 0 {
                    (page.taken, page.end) = (1, PageEnd::CutLine);
                } else {
                    page.end = PageEnd::MoreLines;
                    page.bytes.truncate(start);
                }
                return Ok(page);
            }
            page.taken += 1;
        }
        if !reader.fill_buf()?.is_empty() {
            page.end = PageEnd::MoreLines;
        }
        Ok(page)
    }

    /// The text for the model, and whether it shows every byte of the lines.
    fn present(&self, page: Page, encoding: Encoding) -> Result<(String, bool), ToolError> {
        let Page { bytes, skipped, taken, end, .. } = page;
        if taken == 0 && skipped > 0 {
            let path = &self.path;
            return Err(ToolError(format!("{path} ends at line {skipped}. Give a lower offset.")));
        }
        let (mut text, valid) = match String::from_utf8(bytes) {
            Ok(text) => (text, true),
            Err(error) => {
                (String::from_utf8_lossy(error.as_bytes()).into_owned(), end == PageEnd::CutLine)
            }
        };
        let crlf = text.contains("\r\n");
        if crlf {
            text = text.replace("\r\n", "\n");
        }
        let (first, last, next) = (skipped + 1, skipped + taken, skipped + taken + 1);
        let position = match end {
            _ if taken == 0 => Some("The file is empty.".to_owned()),
            PageEnd::CutLine => Some(format!("Line {last} is cut after {OUTPUT_BYTES} bytes.")),
            PageEnd::MoreLines => {
                Some(format!("Lines {first} to {last}. More follows at offset {next}."))
            }
            PageEnd::EndOfFile => {
                (skipped > 0).then(|| format!("Lines {first} to {last}, where the file ends."))
            }
        };
        if let Some(position) = position {
            remark(&mut text, position);
        }
        let traits = [encoding.description(), crlf.then_some("CRLF line endings")];
        let traits: Vec<_> = traits.into_iter().flatten().collect();
        if !traits.is_empty() {
            remark(&mut text, format!("The file has {}, which edits keep.", traits.join(" and ")));
        }
        if !valid {
            remark(&mut text, "The file is not UTF-8. \u{fffd} stands for each unreadable byte.");
        }
        Ok((text, valid))
    }
}

fn picture_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] if start.contains(&0) => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}
