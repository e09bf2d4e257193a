//! Carrying long numbers through rmcp with every digit.
//!
//! rmcp holds JSON as `serde_json::Value`, which rounds a number that does not fit 64 bits. Such a
//! number travels as a string that starts with a random tag, and is written out as a number again.
//! serde_json's `arbitrary_precision` would change JSON in every program that depends on Oda.

use std::sync::LazyLock;

use memchr::memmem;
use rmcp::model::ClientJsonRpcMessage;

use crate::json::nesting::Nesting;

/// The most digits that are printed for a 64-bit float.
const FLOAT_DIGITS: usize = 17;

/// The opening quote and the tag.
static OPENING: LazyLock<String> = LazyLock::new(|| format!("\"#{:032x}", fastrand::u128(..)));

/// `json` with its long numbers as tagged strings.
pub(super) fn wrap(json: &str) -> String {
    String::from_utf8_lossy(&wrap_within(json.as_bytes(), None)).into_owned()
}

/// Like [`wrap`], for only the structured content of a message. Its other numbers are rmcp's.
pub(super) fn wrap_structured_content(message: &[u8]) -> Vec<u8> {
    wrap_within(message, Some(b"\"structuredContent\""))
}

/// Wraps the numbers in the value of each `key`, or with no key, all of them.
fn wrap_within(mut json: &[u8], key: Option<&[u8]>) -> Vec<u8> {
    if key.is_some_and(|key| memmem::find(json, key).is_none()) {
        return json.into();
    }
    let (mut wrapped, mut nesting) = (Vec::with_capacity(json.len()), Nesting::default());
    // The depth of the object whose `key` is being read.
    let mut key_depth = None;
    while let Some(&byte) = json.first() {
        let (depth, mut length) = (nesting.open_objects + nesting.open_arrays, 1);
        let mut is_wrapped = false;
        match byte {
            _ if nesting.in_string => {}
            b'"' if key.is_some_and(|key| json.starts_with(key)) => {
                key_depth = key_depth.or(Some(depth))
            }
            b',' | b'}' if key_depth == Some(depth) => key_depth = None,
            b'-' | b'0'..=b'9' if key.is_none() || key_depth.is_some() => {
                length = json.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
                is_wrapped = str::from_utf8(&json[..length]).is_ok_and(would_be_rounded);
            }
            _ => {}
        }
        nesting.push(byte);
        let token;
        (token, json) = json.split_at(length);
        match is_wrapped {
            true => wrapped.extend([OPENING.as_bytes(), token, b"\""].concat()),
            false => wrapped.extend(token),
        }
    }
    wrapped
}

fn would_be_rounded(number: &str) -> bool {
    let digits = number.bytes().take_while(|byte| !b"eE".contains(byte)).filter(u8::is_ascii_digit);
    digits.skip_while(|digit| *digit == b'0').count() > FLOAT_DIGITS
        && number.parse::<i64>().is_err()
        && number.parse::<u64>().is_err()
        && serde_json::from_str::<serde::de::IgnoredAny>(number).is_ok()
}

/// `json` with its tagged strings as numbers again.
pub(super) fn unwrap(json: &str) -> String {
    let mut parts = json.split(&**OPENING);
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |json, part| json + &part.replacen('"', "", 1))
}

/// The JSON that is sent for `message`.
pub(super) fn encode(message: &ClientJsonRpcMessage) -> String {
    unwrap(&serde_json::to_string(message).expect("a message has only strings as keys"))
}
