//! Oda's HTTP API: JSON, server-sent events and AG-UI.
//!
//! An [`Api`] is a router to mount in an axum application, or a server of its own. The [`Host`]
//! says who each request comes from, and the [`Caller`] that it gives says what they get.
//!
//! ```
//! use oda::{Agent, Runtime, model::DemoModel};
//! use oda_server::{Api, Caller, Tokens};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let oda = Runtime::builder().agent(Agent::new("main", DemoModel)).data(&folder).start().await?;
//! let tokens = Tokens::new([("a long random token", Caller::new("customer-7"))]);
//! let app: axum::Router = axum::Router::new().nest("/assistant", Api::new(oda, tokens).router());
//! # Ok(()) }
//! ```

mod ag_ui;
mod api;
mod app;
mod caller;
mod host;
mod limits;
mod metrics;
mod openapi;
mod page;
mod problem;
mod redact;
mod request;
mod routes;
mod serve;
mod sse;

pub use api::Api;
pub use caller::Caller;
pub use host::{Host, Tokens};
pub use limits::HttpLimits;
#[doc(inline)]
pub use oda::Detail;
pub use problem::Problem;
