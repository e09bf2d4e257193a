//! Sending to a chat, and cancelling its turn.

use axum::Json;
use axum::body::Body;
use axum::http::Method;
use oda::{Delivery, Draft, File, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Nothing;
use crate::body::{SMALL_BYTES, message_bytes};
use crate::openapi::Routes;
use crate::session::{Ids, Session};
use crate::{Problem, upload};

pub(super) fn add(routes: &mut Routes) {
    routes
        .add(Method::POST, "/v1/chats/{id}/messages", send)
        .named("sendMessage", "Send a message or a command")
        .body::<NewMessage>()
        .json::<Sent>(200);
    routes
        .add(Method::POST, "/v1/chats/{id}/cancel", cancel)
        .named("cancel", "Cancel a chat's turn, or stop one helper")
        .body::<Nothing>()
        .json::<Nothing>(200);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewMessage {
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

#[derive(Serialize, JsonSchema)]
struct Sent {
    /// A command's one line. Null for a message.
    reply: Option<Text>,
}

async fn send(mut session: Session, ids: Ids, body: Body) -> Result<Json<Sent>, Problem> {
    let (chat, limit) = (session.chat(ids.id())?, message_bytes(session.runtime.limits()));
    let NewMessage { text, attachments, delivery } = session.read(body, limit).await?;
    session.caller.check_command(&text)?;
    let draft = Draft::new(text).delivery(delivery.unwrap_or_default());
    let draft = attachments.into_iter().flatten().fold(draft, |draft, file| draft.attach(file.0));
    Ok(Json(Sent { reply: chat.send(draft).await? }))
}

async fn cancel(mut session: Session, ids: Ids, body: Body) -> Result<Json<Nothing>, Problem> {
    let nothing = session.read(body, SMALL_BYTES).await?;
    session.chat(ids.id())?.cancel().await?;
    Ok(Json(nothing))
}
