//! The API over real connections, with a real store.

mod ag_ui;
mod bad_input;
mod chats;
mod client;
mod hiding;
mod hosts;
mod operations;
mod page;
mod streams;
mod world;
