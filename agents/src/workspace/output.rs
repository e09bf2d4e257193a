//! The text that the tools return.

/// The most text that one call returns.
pub(super) const OUTPUT_BYTES: usize = 2 << 20;

/// Ends `text` with a remark of the tool's own, on a line by itself.
pub(super) fn remark(text: &mut String, remark: impl std::fmt::Display) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(&format!("[{remark}]"));
}
