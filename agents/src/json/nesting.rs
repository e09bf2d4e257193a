//! Following the structure of JSON that is still arriving, or is broken.

/// How deep the bytes so far lead.
#[derive(Default)]
pub(crate) struct Nesting {
    /// Whether an object has begun.
    pub(crate) has_object: bool,
    pub(crate) open_objects: usize,
    pub(crate) open_arrays: usize,
    pub(crate) in_string: bool,
    escaped: bool,
}

impl Nesting {
    pub(crate) fn push(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = true,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b'{' => (self.has_object, self.open_objects) = (true, self.open_objects + 1),
            b'}' => self.open_objects = self.open_objects.saturating_sub(1),
            b'[' => self.open_arrays += 1,
            b']' => self.open_arrays = self.open_arrays.saturating_sub(1),
            _ => {}
        }
    }
}
