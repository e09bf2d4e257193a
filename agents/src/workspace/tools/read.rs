//! `read_file`.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter, memrchr};
use schemars::JsonSchema;
use serde::Deserialize;

use super::operation::Operation;
use crate::model::media::image_type;
use crate::tool::{ToolError, ToolOutput};
use crate::workspace::boundary::Root;
use crate::workspace::content::{Encoding, SNIFFED_BYTES, seen};
use crate::workspace::output::remark;
use crate::workspace::walk::near_miss;

/// Providers refuse pictures that are much larger.
const PICTURE_BYTES: u64 = 5_000_000;
/// The most of a file that one call gives. A model with a small window gets less.
const PAGE_BYTES: usize = 49_500;
/// Room for the remarks that follow a page.
const REMARK_BYTES: usize = 300;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ReadFile {
    /// The file, relative to the workspace.
    path: String,
    /// The first line to read, counting from 1.
    offset: Option<usize>,
    /// How many lines to read. Without it, as many as fit on a page.
    limit: Option<usize>,
    /// How many bytes of the first line to skip, to go on in a line that was cut.
    skip_bytes: Option<u64>,
}

impl Operation for ReadFile {
    const NAME: &str = "read_file";
    const DESCRIPTION: &str = "Read a text file or look at a picture in the workspace. For a long \
        file, ask for a range of lines. Remarks in square brackets after the text are not part of \
        the file.";

    /// There is no telling how long the lines before an offset are.
    fn is_brief(&self) -> bool {
        self.offset.unwrap_or(1) <= 1 && self.skip_bytes.is_none()
    }

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let resolved = root.resolve(&self.path)?;
        let failed = |error| near_miss::explain_path(root, &self.path, &error);
        let (mut file, metadata) = root.open_file(&resolved).map_err(failed)?;
        let mut start = Vec::with_capacity(SNIFFED_BYTES);
        (&mut file).take(SNIFFED_BYTES as u64).read_to_end(&mut start).map_err(failed)?;

        let size = metadata.len();
        // Text can start as a GIF does.
        let is_picture = size <= PICTURE_BYTES && Encoding::of(&start).is_none();
        if let Some((media_type, _)) = image_type(&start).filter(|_| is_picture) {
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
        let page = self.read_page(BufReader::new(decoded), size, root).map_err(failed)?;
        let receipt = seen::receipt(&resolved, size, page.start, &page.bytes);
        let (text, exact) = self.present(page, encoding)?;
        Ok(ToolOutput { receipt: exact.then_some(receipt), ..ToolOutput::text(text) })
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
    /// The page's only line is longer than a page, and is cut after this many of its bytes.
    CutLine(usize),
}

impl ReadFile {
    fn read_page(&self, mut reader: impl BufRead, size: u64, root: &Root) -> io::Result<Page> {
        let mut page = Page::default();
        while page.skipped + 1 < self.offset.unwrap_or(1) && !root.is_cancelled() {
            match reader.skip_until(b'\n')? {
                0 => break,
                length => page.start += length,
            }
            page.skipped += 1;
        }
        let passed =
            io::copy(&mut reader.by_ref().take(self.skip_bytes.unwrap_or(0)), &mut io::sink())?;
        page.start += passed as usize;
        // A longer result would be clipped, and would then not count as seen.
        let most = root.context.result_bytes.saturating_sub(REMARK_BYTES).clamp(16, PAGE_BYTES);
        let past_the_page = (most + char::MAX.len_utf8()) as u64;
        page.bytes.reserve(size.min(past_the_page) as usize);
        reader.take(past_the_page).read_to_end(&mut page.bytes)?;
        let last_line =
            self.limit.and_then(|limit| memchr_iter(b'\n', &page.bytes).nth(limit.max(1) - 1));
        let asked = last_line.map_or(page.bytes.len(), |end| end + 1);
        let fitting = fitting_bytes(&page.bytes[..asked], most);
        let length;
        (length, page.end) = match memrchr(b'\n', &page.bytes[..fitting]) {
            _ if fitting == page.bytes.len() => (fitting, PageEnd::EndOfFile),
            Some(end) => (end + 1, PageEnd::MoreLines),
            None => (fitting, PageEnd::CutLine(passed as usize + fitting)),
        };
        page.bytes.truncate(length);
        let is_unended = page.bytes.last().is_some_and(|last| *last != b'\n');
        page.taken = memchr_iter(b'\n', &page.bytes).count() + usize::from(is_unended);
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
            Err(invalid) => (String::from_utf8_lossy(invalid.as_bytes()).into_owned(), false),
        };
        let crlf = memchr(b'\r', text.as_bytes()).is_some() && text.contains("\r\n");
        if crlf {
            text = text.replace("\r\n", "\n");
        }
        let (first, last, next) = (skipped + 1, skipped + taken, skipped + taken + 1);
        let position = match end {
            _ if taken == 0 && page.start > 0 => Some("The file ends before that.".to_owned()),
            _ if taken == 0 => Some("The file is empty.".to_owned()),
            PageEnd::CutLine(bytes) => Some(format!(
                "Line {last} is cut after {bytes} bytes. More follows at offset {last} with skip_bytes {bytes}."
            )),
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

/// How many of `bytes` can be shown in `most`. It splits no character, and counts bytes that are not
/// UTF-8 as the character that is shown for them.
fn fitting_bytes(bytes: &[u8], most: usize) -> usize {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.floor_char_boundary(most);
    }
    let (mut fitting, mut shown) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid().floor_char_boundary(most - shown);
        let replacement = if chunk.invalid().is_empty() { 0 } else { '\u{fffd}'.len_utf8() };
        shown += chunk.valid().len() + replacement;
        if shown > most {
            return fitting + valid;
        }
        fitting += valid + chunk.invalid().len();
    }
    fitting
}
