//! Sending to a chat, and cancelling its turn.

use axum::Json;
use oda::{Delivery, Draft, File, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::request::{Ids, JsonBody, SMALL_BYTES, Session, message_bytes, upload};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMessage {
    /// The message, or a command such as `/plan`.
    text: String,
    #[schemars(with = "Option<Vec<Upload>>")]
    attachments: Option<Vec<Decoded>>,
    /// When a busy chat reads it. The default is `steer`.
    delivery: Option<Delivery>,
}

/// A file to attach.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Upload {
    name: String,
    media_type: String,
    /// The content, in base64.
    #[schemars(extend("contentEncoding" = "base64"))]
    data: String,
}

/// Decoding and hashing are part of parsing, which for a large body is off the server's threads.
#[derive(Deserialize)]
#[serde(try_from = "Upload")]
struct Decoded(File);

impl TryFrom<Upload> for Decoded {
    type Error = &'static str;

    fn try_from(Upload { name, media_type, data }: Upload) -> Result<Self, Self::Error> {
        upload::file(&name, &media_type, &data).map(Self)
    }
}

/// An object with no fields.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

#[derive(Serialize, JsonSchema)]
pub(super) struct Sent {
    /// A command's one line. Null for a message.
    reply: Option<Text>,
}

pub(super) async fn send(
    mut session: Session,
    ids: Ids,
    body: JsonBody<NewMessage>,
) -> Result<Json<Sent>, Problem> {
    let (chat, limit) = (session.chat(ids.get("id"))?, message_bytes(session.runtime.limits()));
    let NewMessage { text, attachments, delivery } = session.read(body, limit).await?;
    session.caller.check_command(&text)?;
    let draft = Draft::new(text).delivery(delivery.unwrap_or_default());
    let draft = attachments.into_iter().flatten().fold(draft, |draft, file| draft.attach(file.0));
    Ok(Json(Sent { reply: chat.send(draft).await? }))
}

pub(super) async fn cancel(
    mut session: Session,
    ids: Ids,
    body: JsonBody<Nothing>,
) -> Result<Json<Nothing>, Problem> {
    let nothing = session.read(body, SMALL_BYTES).await?;
    session.chat(ids.get("id"))?.cancel().await?;
    Ok(Json(nothing))
}
