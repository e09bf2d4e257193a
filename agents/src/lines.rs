//! Splits an event stream into lines, wherever the network split it.

/// One event may hold a whole reply or result.
pub(crate) const MAX_EVENT_BYTES: usize = 16 << 20;

/// A line or an event is longer than [`MAX_EVENT_BYTES`].
pub(crate) struct TooLarge;

#[derive(Default)]
pub(crate) struct Lines {
    unfinished: Vec<u8>,
    after_cr: bool,
}

impl Lines {
    /// Calls `each` with every line that `bytes` completes. A line ends with LF, CRLF or CR.
    pub(crate) fn feed<E: From<TooLarge>>(
        &mut self,
        mut bytes: &[u8],
        mut each: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            if self.unfinished.len() + end.unwrap_or(bytes.len()) > MAX_EVENT_BYTES {
                return Err(TooLarge.into());
            }
            let Some(end) = end else {
                self.unfinished.extend_from_slice(bytes);
                break;
            };
            let mut line = &bytes[..end];
            if !self.unfinished.is_empty() {
                self.unfinished.extend_from_slice(line);
                line = &self.unfinished;
            }
            match str::from_utf8(line) {
                Ok(line) => each(line)?,
                Err(_) => each(&String::from_utf8_lossy(line))?,
            }
            self.unfinished.clear();
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// What came after the last line end.
    pub(crate) fn rest(&self) -> String {
        String::from_utf8_lossy(&self.unfinished).into_owned()
    }
}
