//! What is put under load.

mod http;
mod local;
mod remote;

use oda::{ChatId, Decision, Event, RequestId, Text};

use crate::error::Fault;
use crate::follow::{Need, Sight};
use crate::trail::Trail;

pub(crate) use http::Http;
pub use http::Servers;
pub(crate) use local::Local;
pub(crate) use remote::Remote;

/// The calls that a simulated person makes. A trail says whose call it is, and which.
pub(crate) trait Target: Send + Sync + 'static {
    type Stream: Stream;

    fn open(
        &self,
        index: u32,
        agent: Option<&Text>,
    ) -> impl Future<Output = Result<ChatId, Fault>> + Send;

    fn send(&self, trail: &Trail, text: &Text) -> impl Future<Output = Result<(), Fault>> + Send;

    fn decide(
        &self,
        trail: &Trail,
        request: RequestId,
        decision: Decision,
    ) -> impl Future<Output = Result<(), Fault>> + Send;

    /// Follows the chat from the trail's cursor.
    fn watch(&self, trail: &Trail) -> impl Future<Output = Result<Self::Stream, Fault>> + Send;

    /// Waits for a chat that is not watched to need its person.
    fn paused(&self, trail: &Trail) -> impl Future<Output = Result<Need, Fault>> + Send;

    /// A page of the log of the trail's chat, or of one of its helpers, by `seq`. A server may
    /// hide an event.
    fn events(
        &self,
        trail: &Trail,
        log: ChatId,
        after: u64,
    ) -> impl Future<Output = Result<Vec<(u64, Option<Event>)>, Fault>> + Send;

    fn cancel(&self, trail: &Trail) -> impl Future<Output = Result<(), Fault>> + Send;

    fn delete(&self, trail: &Trail) -> impl Future<Output = Result<(), Fault>> + Send;

    /// The steps that it has made durable, if it can say. If not, every chat must be watched.
    fn steps(&self) -> impl Future<Output = Option<u64>> + Send;
}

pub(crate) trait Stream: Send {
    fn next(&mut self) -> impl Future<Output = Result<Sight, Fault>> + Send;
}
