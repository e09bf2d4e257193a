//! The primitives that journal entries and rows are made of.

use crate::{StoreError, TreeId, Usage, segment};

/// Writes what [`Reader`] reads.
pub(super) trait Put {
    fn number(&mut self, number: u64);
    fn bytes(&mut self, bytes: &[u8]);
    fn tree(&mut self, tree: TreeId);
    fn optional<T>(&mut self, value: Option<T>, put: impl FnOnce(&mut Self, T));
    fn compressed(&mut self, bytes: &[u8]);

    fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }

    fn totals(&mut self, totals: Usage) {
        self.number(totals.input_tokens);
        self.number(totals.cached_tokens);
        self.number(totals.output_tokens);
        self.number(totals.cost_micros);
    }
}

impl Put for Vec<u8> {
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn tree(&mut self, tree: TreeId) {
        self.extend_from_slice(&tree.0.to_be_bytes());
    }

    fn optional<T>(&mut self, value: Option<T>, put: impl FnOnce(&mut Self, T)) {
        self.push(value.is_some().into());
        if let Some(value) = value {
            put(self, value);
        }
    }

    fn compressed(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        segment::compress(bytes, self);
    }
}

/// The bytes that are still to be read.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

pub(super) fn malformed() -> StoreError {
    StoreError::Damaged("a stored value is malformed".into())
}

impl<'a> Reader<'a> {
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], StoreError> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*array)
    }

    pub(super) fn byte(&mut self) -> Result<u8, StoreError> {
        self.array().map(|[byte]| byte)
    }

    pub(super) fn number(&mut self) -> Result<u64, StoreError> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(malformed())
    }

    /// A number in a key, where it is big-endian so that keys sort by it.
    pub(super) fn ordinal(&mut self) -> Result<u64, StoreError> {
        self.array().map(u64::from_be_bytes)
    }

    pub(super) fn bytes(&mut self) -> Result<&'a [u8], StoreError> {
        let length = self.number()? as usize;
        self.0.split_off(..length).ok_or_else(malformed)
    }

    pub(super) fn text(&mut self) -> Result<&'a str, StoreError> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed())
    }

    pub(super) fn tree(&mut self) -> Result<TreeId, StoreError> {
        self.array().map(|bytes| TreeId(u128::from_be_bytes(bytes)))
    }

    pub(super) fn optional<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        (self.byte()? != 0).then(|| read(self)).transpose()
    }

    pub(super) fn totals(&mut self) -> Result<Usage, StoreError> {
        Ok(Usage::from_array([self.number()?, self.number()?, self.number()?, self.number()?]))
    }

    /// Expands all that is left.
    pub(super) fn compressed(mut self) -> Result<Vec<u8>, StoreError> {
        let length = self.number()? as usize;
        segment::expand(self.0, length)
    }
}
