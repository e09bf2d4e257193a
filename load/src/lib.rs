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
mod mock;
mod model_server;
mod process;
mod random;
mod report;
mod run;
mod scenario;
mod target;

pub use error::Error;
pub use mock::model::Behaviour;
pub use model_server::ModelServer;
pub use random::Span;
pub use report::{Bound, Endings, ErrorCount, Latency, Measure, Point, Report, Thresholds};
#[doc(hidden)]
pub use run::RunProgress as Progress;
pub use run::{Load, Phase, RunProgress};
pub use scenario::Scenario;
pub use target::Servers;
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
