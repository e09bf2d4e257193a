//! Every route.

mod chats;
mod events;
mod messages;
mod requests;
mod service;

use std::sync::Arc;

use axum::Router;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::App;
use crate::openapi::Routes;

pub(crate) fn all() -> Router<Arc<App>> {
    let mut routes = Routes::new();
    chats::add(&mut routes);
    messages::add(&mut routes);
    events::add(&mut routes);
    requests::add(&mut routes);
    crate::ag_ui::add(&mut routes);
    service::add(&mut routes);
    routes.finish()
}

#[derive(Deserialize, JsonSchema)]
struct Paging {
    /// The `next` of the page before.
    cursor: Option<String>,
    /// The most items to give: 100 unless set, and never more than 1,000.
    limit: Option<usize>,
}

impl Paging {
    fn cursor(&self) -> Option<&str> {
        self.cursor.as_deref().filter(|cursor| !cursor.is_empty())
    }

    fn limit(&self) -> usize {
        self.limit.unwrap_or(100)
    }
}

/// An object with no fields.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

/// The ids of a page's damaged chats. Why they cannot be read is for the log.
fn damaged(chats: Vec<(oda::ChatId, oda::Error)>) -> Vec<oda::ChatId> {
    let logged = |(chat, error)| {
        tracing::error!(%chat, %error, "a chat cannot be listed");
        chat
    };
    chats.into_iter().map(logged).collect()
}
