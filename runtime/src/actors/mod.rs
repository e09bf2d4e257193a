//! The actors. Each thread has a supervisor, below it an actor for each loaded chat, and below that
//! an actor for each running helper.
//!
//! ```text
//! handle → Supervisor → ChatActor ⇄ committer ⇄ store
//!                           ⇅
//!                      HelperActor → HelperActor
//! ```

mod chat;
mod committer;
mod helper;
mod job_set;
mod messages;
mod router;
mod shard;
mod supervisor;
mod trace;

pub(crate) use router::Router;
