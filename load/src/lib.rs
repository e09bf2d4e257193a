//! A load tester for Oda.
//!
//! A [`Scenario`] says what people write and what the agents do. A [`Load`] plays it in many chats,
//! checks that each ends as scripted and that nothing acknowledged was lost, and gives a [`Report`].
//!
//! ```
//! use oda::Runtime;
//! use oda_load::{Load, Scenario};
//!
//! # #[tokio::main] async fn main() -> Result<(), oda_load::Error> {
//! let scenario = Scenario::cycle();
//! let team = Runtime::builder().agents(scenario.agents(scenario.model()));
//! let report = Load::new(scenario).chats(10).cycles(2).start_and_run(team).await?;
//! assert_eq!((report.completed, report.failed, report.steps), (20, 0, 140));
//! # Ok(()) }
//! ```

mod error;
mod follow;
mod load;
mod meter;
mod model;
mod pace;
mod person;
mod process;
mod report;
mod run;
mod scenario;
mod script;
mod served;
mod stub;
mod target;
mod trail;
mod verify;

pub use error::Error;
pub use load::{Load, Phase, Progress};
pub use model::Behaviour;
pub use report::{Bound, Endings, ErrorCount, Latency, Measure, Point, Report, Thresholds};
pub use scenario::{Scenario, Span};
pub use served::ModelServer;
pub use target::Servers;
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
