//! A shop's axum application, which mounts Oda's API behind its own sign-in.
//!
//! ```text
//! curl -c jar -X POST http://127.0.0.1:3000/sign-in/customer-1
//! curl -b jar -X POST http://127.0.0.1:3000/assistant/v1/chats
//! ```

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::{HeaderName, header, request::Parts};
use axum::routing::{get, post};
use axum::{Json, Router};
use oda::model::ScriptedModel;
use oda::{Agent, Entry, NewChat, Reply, Runtime, Verdict, async_trait, tool_with_context};
use oda_server::{Api, Caller, Detail, Host, Problem};
use serde_json::json;

const MANAGER: &str = "manager";

#[derive(Clone, Default)]
struct Shop {
    /// Users by their cookie.
    sessions: Arc<Mutex<HashMap<String, String>>>,
    /// Refunds by the id of the call that made each.
    refunds: Arc<Mutex<HashMap<String, String>>>,
}

#[async_trait]
impl Host for Shop {
    async fn caller(&self, request: &Parts) -> Result<Caller, Problem> {
        let cookies = request.headers.get(header::COOKIE).and_then(|value| value.to_str().ok());
        let sessions = self.sessions.lock().unwrap();
        let user = cookies.unwrap_or_default().split("; ").find_map(|cookie| sessions.get(cookie));
        let user = user.ok_or(Problem::unauthorized("Sign in first."))?;
        Ok(Caller::new(&**user).commands(["plan"]).hide([Detail::Reasoning, Detail::Usage]))
    }

    async fn new_chat(&self, _: &Caller, _: &Parts, chat: NewChat) -> Result<NewChat, Problem> {
        Ok(chat.metadata(json!({ "currency": "EUR" })))
    }
}

/// Stands in for a real sign-in, which would check a password.
async fn sign_in(State(shop): State<Shop>, Path(user): Path<String>) -> [(HeaderName, String); 1] {
    let cookie = format!("session={}", uuid::Uuid::now_v7());
    shop.sessions.lock().unwrap().insert(cookie.clone(), user);
    [(header::SET_COOKIE, format!("{cookie}; Path=/; HttpOnly; SameSite=Lax"))]
}

async fn refunds(State(shop): State<Shop>) -> Json<Vec<String>> {
    Json(shop.refunds.lock().unwrap().values().cloned().collect())
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    /// The number on the receipt.
    order: u32,
}

fn agent(shop: Shop) -> Agent {
    let model = ScriptedModel::from_fn(|request| match request.history.last() {
        Some(Entry::Result(result)) => Ok(Reply::say(&*result.text)),
        _ => Ok(Reply::call("refund", json!({ "order": 1042 }))),
    });
    let refund =
        tool_with_context("refund", "Refund an order.", move |Refund { order }, caller| {
            let (owner, currency) = (&caller.chat.owner, caller.chat.metadata["currency"].as_str());
            let line =
                format!("Order {order} was refunded to {owner} in {}.", currency.unwrap_or("USD"));
            // A call keeps its id across a crash, so running it again refunds nothing twice.
            shop.refunds.lock().unwrap().insert(caller.call.to_string(), line.clone());
            async { line }
        });
    Agent::new("main", model).tool(refund.idempotent())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (shop, folder) = (Shop::default(), tempfile::tempdir()?);
    let oda = Runtime::builder()
        .agent(agent(shop.clone()))
        .data(&folder)
        .before_tool(async |call| match &*call.tool {
            "refund" => Verdict::ask_user(MANAGER),
            _ => Verdict::ByAccess,
        })
        .start()
        .await?;

    let app = Router::new()
        .route("/sign-in/{user}", post(sign_in))
        .route("/refunds", get(refunds))
        .nest("/assistant", Api::new(oda.clone(), shop.clone()).router())
        .with_state(shop);
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    // Shutting the runtime down ends the open streams, which axum waits for.
    let stop = async move {
        tokio::signal::ctrl_c().await.expect("signals can be heard");
        oda.shutdown().await;
    };
    Ok(axum::serve(listener, app).with_graceful_shutdown(stop).await?)
}
