//! Tests that drive the real binary.

#![cfg(unix)]

mod bad_input;
mod capacity;
mod chat;
mod durability;
mod load;
mod mock;
mod plan_cycle;
mod postgres;
mod run;
mod serve;
mod stored;
mod terminal;
mod user;
