//! A help desk on actix-web, which uses Oda's handles and none of its routes. Each ticket has a
//! chat, and a tool's result arrives later, by a webhook.
//!
//! ```text
//! curl http://127.0.0.1:3000/tickets/7/notes -d 'The customer is in Lisbon.'
//! curl http://127.0.0.1:3000/tickets/7/messages -d 'Where is my parcel?'
//! curl http://127.0.0.1:3000/webhooks/carrier/CALL -d 'It arrives on Friday.'
//! curl http://127.0.0.1:3000/tickets/7
//! ```

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path};
use actix_web::{App, HttpServer, Result, error, get, post};
use oda::model::ScriptedModel;
use oda::{Agent, Chat, Entry, ErrorKind, NewChat, Pause, Reply, Runtime, ToolOutput, tool};
use serde_json::{Value, json};

fn refusal(cause: oda::Error) -> actix_web::Error {
    let status = match cause.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Conflict => StatusCode::CONFLICT,
        ErrorKind::Invalid | ErrorKind::CommandRefused | ErrorKind::TooLarge => {
            StatusCode::UNPROCESSABLE_ENTITY
        }
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    error::InternalError::new(cause, status).into()
}

/// The ticket's chat, which is opened at its first use.
async fn chat_of(oda: &Runtime, ticket: u64) -> Result<Chat> {
    let chat = NewChat::new().key(ticket.to_string()).unattended();
    oda.open(chat.metadata(json!({ "ticket": ticket }))).await.map_err(refusal)
}

async fn outcome(chat: &Chat) -> Result<Json<Value>> {
    Ok(Json(match chat.paused().await.map_err(refusal)? {
        Pause::Ended(turn) => json!({ "answer": turn.answer, "error": turn.error }),
        Pause::Deferred(calls) => json!({ "waiting_for": calls }),
        _ => json!({}),
    }))
}

#[get("/tickets/{ticket}")]
async fn read(oda: Data<Runtime>, ticket: Path<u64>) -> Result<Json<Value>> {
    let chat = oda.find(&ticket.to_string()).await.map_err(refusal)?;
    outcome(&chat.ok_or(error::ErrorNotFound("There is no such ticket."))?).await
}

#[post("/tickets/{ticket}/notes")]
async fn note(oda: Data<Runtime>, ticket: Path<u64>, text: String) -> Result<Json<Value>> {
    chat_of(&oda, *ticket).await?.add_context(text).await.map_err(refusal)?;
    Ok(Json(json!({})))
}

#[post("/tickets/{ticket}/messages")]
async fn message(oda: Data<Runtime>, ticket: Path<u64>, text: String) -> Result<Json<Value>> {
    let chat = chat_of(&oda, *ticket).await?;
    chat.send(oda::Draft::new(text).verbatim()).await.map_err(refusal)?;
    outcome(&chat).await
}

/// A real one would check the carrier's signature.
#[post("/webhooks/carrier/{call}")]
async fn webhook(
    oda: Data<Runtime>,
    call: Path<oda::CallRef>,
    news: String,
) -> Result<Json<Value>> {
    // Under a key, a webhook that is delivered twice is taken once.
    oda.once(call.to_string()).finish_call(*call, news).await.map_err(refusal)?;
    Ok(Json(json!({})))
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nothing {}

fn agent() -> Agent {
    let model = ScriptedModel::from_fn(|request| match request.history.last() {
        Some(Entry::Result(news)) => Ok(Reply::say(format!("The carrier says: {}", news.text))),
        _ => Ok(Reply::call("ask_carrier", "{}")),
    });
    // A real one would send the carrier its context's `call`, as the address to answer at.
    let ask =
        tool("ask_carrier", "Ask where the parcel is.", async |_: Nothing| ToolOutput::deferred());
    Agent::new("main", model)
        .instructions_with(|chat| format!("You work on ticket {}.", chat.metadata["ticket"]))
        .tool(ask.read_only())
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let address = arguments.next().unwrap_or("127.0.0.1:3000".into());
    let folder = arguments.next().unwrap_or("./tickets".into());
    let oda = Runtime::builder().agent(agent()).data(folder).start().await?;

    let shared = Data::new(oda.clone());
    let app = move || App::new().app_data(shared.clone()).service((read, note, message, webhook));
    let server = HttpServer::new(app).bind(address)?;
    println!("listening on http://{}", server.addrs()[0]);
    server.run().await?;
    oda.shutdown().await;
    Ok(())
}
