//! Reading a request's JSON, within limits of size, time and memory.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::time::Duration;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::{Operation, ReferenceOr};
use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use http_body_util::BodyExt;
use oda::{ErrorKind, Limits};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::session::Session;
use crate::Problem;

/// Room for a body that carries no text of a person's.
pub(crate) const SMALL_BYTES: usize = 64 << 10;
const SLOWEST_BYTES_PER_SECOND: usize = 16 << 10;
/// The memory that one JSON value can take once parsed, though its text is only two bytes.
const VALUE_BYTES: usize = 256;
const DETAIL_BYTES: usize = 400;

/// Room for the longest text, even if JSON writes each of its bytes as six.
pub(crate) fn text_bytes(limits: &Limits) -> usize {
    limits.message_bytes.saturating_mul(6).saturating_add(SMALL_BYTES)
}

/// Room for the longest text and the most attachments, in base64 with line breaks.
pub(crate) fn message_bytes(limits: &Limits) -> usize {
    (limits.all_attachments_bytes / 2).saturating_mul(3).saturating_add(text_bytes(limits))
}

/// The body of a POST, not yet read. [`Session::read`] makes a `T` of it.
pub(crate) struct JsonBody<T>(Body, PhantomData<T>);

impl<S: Sync, T> FromRequest<S> for JsonBody<T> {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        Ok(Self(request.into_body(), PhantomData))
    }
}

impl<T: JsonSchema> OperationInput for JsonBody<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Json::<T>::operation_input(context, operation);
        if let Some(ReferenceOr::Item(body)) = &mut operation.request_body {
            body.required = T::json_schema(&mut context.schema).get("required").is_some();
        }
    }
}

impl Session {
    /// Reads a JSON object of at most `limit` bytes. An empty body counts as `{}`.
    pub(crate) async fn read<T: DeserializeOwned + Send + 'static>(
        &mut self,
        body: JsonBody<T>,
        limit: usize,
    ) -> Result<T, Problem> {
        let json = self.collect(body, limit).await?;
        self.parse(json).await
    }

    /// The second half of [`Self::read`].
    pub(crate) async fn parse<T: DeserializeOwned + Send + 'static>(
        &mut self,
        json: Bytes,
    ) -> Result<T, Problem> {
        if json.len() > SMALL_BYTES {
            self.permit.hold_more(off_thread(json.clone(), count_values).await * VALUE_BYTES)?;
        }
        off_thread(json, parse).await
    }

    /// The first half of [`Self::read`].
    pub(crate) async fn collect<T>(
        &mut self,
        JsonBody(mut body, _): JsonBody<T>,
        limit: usize,
    ) -> Result<Bytes, Problem> {
        let too_large = || {
            let detail = format!("The body is past this route's limit of {limit} bytes.");
            Problem::of(ErrorKind::TooLarge, detail)
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let (started, timeout) = (Instant::now(), self.app.quotas.limits.body_timeout);
        let mut bytes = Vec::new();
        loop {
            let earned = Duration::from_secs((bytes.len() / SLOWEST_BYTES_PER_SECOND) as u64);
            let deadline = Instant::now().min(started + earned) + timeout;
            let frame = match timeout_at(deadline, body.frame()).await {
                Err(_) => return Err(Problem::timeout("The body came too slowly (body_timeout).")),
                Ok(Some(Err(_))) => return Err(Problem::malformed("The body broke off.")),
                Ok(Some(Ok(frame))) => frame,
                Ok(None) => return Ok(bytes.into()),
            };
            let Some(data) = frame.data_ref() else { continue };
            if bytes.len() + data.len() > limit {
                return Err(too_large());
            }
            self.permit.hold_more(data.len())?;
            bytes.extend_from_slice(data);
        }
    }
}

/// Runs `work` on a blocking thread if its input is large, so that it delays no other request.
pub(crate) async fn off_thread<T: Send + 'static>(input: Bytes, work: fn(&[u8]) -> T) -> T {
    if input.len() <= SMALL_BYTES {
        return work(&input);
    }
    tokio::task::spawn_blocking(move || work(&input)).await.expect("reading a body does not panic")
}

/// About how many values the text holds, if it is JSON.
fn count_values(mut json: &[u8]) -> usize {
    let (mut values, mut in_string) = (0, false);
    while let Some((&byte, rest)) = json.split_first() {
        json = rest;
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => json = json.get(1..).unwrap_or_default(),
            b',' | b'[' | b'{' | b':' if !in_string => values += 1,
            _ => {}
        }
    }
    values
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let json = match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii() {
        b"" => b"{}",
        json @ [b'{', ..] => json,
        _ => return Err(Problem::malformed("The body must be a JSON object.")),
    };
    serde_json::from_slice(json).map_err(|error| {
        // Keeping track of the path is slow, so it is done only once something is wrong.
        let placed = if error.is_data() {
            let mut again = serde_json::Deserializer::from_slice(json);
            serde_path_to_error::deserialize::<_, T>(&mut again).err()
        } else {
            // The parser takes a value of the wrong type for an enum as bad syntax.
            match serde_json::from_slice::<serde_json::Value>(json) {
                Ok(value) => serde_path_to_error::deserialize::<_, T>(value).err(),
                Err(error) => {
                    return Problem::malformed(format!("The body is not valid JSON: {error}."));
                }
            }
        };
        let cause = placed.map_or_else(|| error.to_string(), |error| error.to_string());
        let cause = cause.strip_prefix(".: ").unwrap_or(&cause);
        let cause = &cause[..cause.floor_char_boundary(DETAIL_BYTES)];
        Problem::invalid(format!("The body does not fit this route: {cause}."))
    })
}
