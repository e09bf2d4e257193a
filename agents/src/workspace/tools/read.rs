//! `read_file`.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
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

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError> {
        let resolved = root.resolve(&self.path)?;
        let failed = |error| near_miss::explain_path(root, &self.path, &error);
        let (mut file, metadata) = root.open_file(&resolved).map_err(failed)?;
        let mut start = Vec::new();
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
        let page = self.read_page(BufReader::new(decoded), root).map_err(failed)?;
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
    fn read_page(&self, mut reader: impl BufRead, root: &Root) -> io::Result<Page> {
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
        let mut shown_bytes = 0;
        while page.taken < self.limit.unwrap_or(usize::MAX).max(1) {
            let start = page.bytes.len();
            if reader.by_ref().take(most as u64 + 4).read_until(b'\n', &mut page.bytes)? == 0 {
                break;
            }
            let fitting = fitting_bytes(&page.bytes[start..], most, &mut shown_bytes);
            if start + fitting < page.bytes.len() {
                (page.taken, page.end) = match page.taken {
                    0 => (1, PageEnd::CutLine(passed as usize + fitting)),
                    whole_lines => (whole_lines, PageEnd::MoreLines),
                };
                page.bytes.truncate(if start == 0 { fitting } else { start });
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
        let valid = str::from_utf8(&bytes).is_ok();
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        let crlf = text.contains("\r\n");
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

/// How many bytes of `line` can be added to `shown_bytes` without passing `most`. It splits no
/// character, and counts bytes that are not UTF-8 as the character that is shown for them.
fn fitting_bytes(line: &[u8], most: usize, shown_bytes: &mut usize) -> usize {
    let mut fitting = 0;
    for chunk in line.utf8_chunks() {
        let valid = chunk.valid().floor_char_boundary(most.saturating_sub(*shown_bytes));
        let replacement = if chunk.invalid().is_empty() { 0 } else { '\u{fffd}'.len_utf8() };
        *shown_bytes += chunk.valid().len() + replacement;
        if *shown_bytes > most {
            return fitting + valid;
        }
        fitting += valid + chunk.invalid().len();
    }
    fitting
}
