//! A run of records in one buffer.

const PREFIX_BYTES: usize = size_of::<u32>();

/// Consecutive records of one log, each prefixed with its length as a little-endian `u32`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Records {
    bytes: Vec<u8>,
    count: u64,
}

impl Records {
    /// No records yet, with room for `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), count: 0 }
    }

    /// Adds a record.
    pub fn push(&mut self, record: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(record));
    }

    /// Adds the record that `write` appends to the buffer.
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; PREFIX_BYTES]);
        write(&mut self.bytes);
        let length = u32::try_from(self.bytes.len() - start - PREFIX_BYTES);
        let length = length.expect("a record is under 4 GiB");
        self.bytes[start..][..PREFIX_BYTES].copy_from_slice(&length.to_le_bytes());
        self.count += 1;
    }

    /// How many records there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The framed records.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The records, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        frames(&self.bytes).map(|frame| &frame[PREFIX_BYTES..])
    }

    /// Adds a record that already has its length prefix.
    pub(crate) fn push_frame(&mut self, frame: &[u8]) {
        self.bytes.extend_from_slice(frame);
        self.count += 1;
    }
}

/// Splits framed records, keeping their length prefixes.
pub(crate) fn frames(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        rest.split_off(..PREFIX_BYTES + length)
    })
}
