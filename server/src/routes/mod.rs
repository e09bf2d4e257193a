//! Every route.

mod chats;
mod events;
mod messages;
mod paging;
mod requests;
mod service;

use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::{delete_with as delete, get_with as get, post_with as post};
use aide::operation::ParamLocation;
use aide::transform::TransformOperation as Operation;
use axum::Json;
use oda::ChatView;
use serde_json::json;

use crate::app::App;
use crate::{ag_ui, openapi};

/// A row has the method, the path, the handler, the operation's id and summary, and last anything
/// for the OpenAPI document that the handler's types do not say.
macro_rules! routes {
    ($($method:ident $path:literal $handler:path, $id:literal $summary:literal $($more:ident)?;)*) => {
        ApiRouter::new()$(.api_route($path, $method($handler, |operation| {
            openapi::describe(operation.id($id).summary($summary), $path)$(.with($more))?
        })))*
    };
}

pub(crate) fn all() -> ApiRouter<Arc<App>> {
    routes! {
        post "/v1/chats" chats::open, "openChat" "Open a chat" creates_chat;
        get "/v1/chats" chats::list, "listChats" "List your chats, newest first";
        get "/v1/chats/{id}" chats::read, "getChat" "Read a chat or a helper";
        delete "/v1/chats/{id}" chats::delete,
            "deleteChat" "Delete a chat, with its helpers and attachments";
        post "/v1/chats/{id}/fork" chats::fork,
            "forkChat" "Copy a chat as it was between two steps" creates_chat;
        get "/v1/chats/{id}/content/{digest}" chats::content,
            "getContent" "Download an attachment or a long output";
        post "/v1/chats/{id}/messages" messages::send, "sendMessage" "Send a message or a command";
        post "/v1/chats/{id}/cancel" messages::cancel,
            "cancel" "Cancel a chat's turn, or stop one helper";
        get "/v1/chats/{id}/events" events::page,
            "listEvents" "Read the events of a chat or a helper";
        get "/v1/chats/{id}/stream" events::follow,
            "streamEvents" "Follow a chat or a helper: what is stored, then live" resumes;
        get "/v1/requests" requests::inbox,
            "listRequests" "List all that waits for you, across chats";
        post "/v1/requests/{id}/decision" requests::decide,
            "decide" "Answer a review, an approval or a question";
        post "/v1/ag-ui" ag_ui::run, "runAgUi" "Run a chat through AG-UI 1.0";
        get "/v1/me" service::me, "getMe" "Who you are, and what your chats have used";
        get "/v1/agents" service::agents,
            "listAgents" "List the agents that you can open a chat with";
        get "/v1/commands" service::commands, "listCommands" "List the commands that you can send";
        get "/healthz" service::health, "getHealth" "Whether the server takes writes" needs_no_token;
        get "/metrics" service::prometheus, "getMetrics" "Counters for the whole server";
    }
}

fn creates_chat(operation: Operation) -> Operation {
    operation.response::<201, Json<ChatView>>()
}

fn resumes(operation: Operation) -> Operation {
    let schema = json!({ "description": "Overrides `after`.", "type": "integer", "minimum": 0 });
    openapi::with_parameter(operation, ParamLocation::Header, "Last-Event-ID", schema)
}

fn needs_no_token(mut operation: Operation) -> Operation {
    // aide's own field is left out when it is empty.
    operation.inner_mut().extensions.insert("security".into(), json!([]));
    operation
}
