//! The load tester, through its public interface, on real stores and on servers on loopback.

mod files;
mod in_process;
mod servers;

use oda::{Limits, Runtime, SharedModel, model::Retry};
use oda_load::{Load, Report, Scenario};

const REFUNDS: &str = include_str!("../../../examples/refunds.scenario.toml");

fn scenario(text: &str) -> Scenario {
    Scenario::parse(text, "test.toml").unwrap()
}

/// The example scenario with no waiting, no faults, and reviewers who always approve.
fn refunds() -> Scenario {
    let (head, rest) = REFUNDS.split_once("[model]").unwrap();
    let script = &rest[rest.find("[tools.").unwrap()..];
    scenario(&format!("{head}{script}")).think(std::time::Duration::ZERO)
}

fn tireless(model: SharedModel) -> SharedModel {
    model.retry(Retry::new(100, std::time::Duration::from_micros(10)))
}

async fn play(scenario: Scenario, shape: impl FnOnce(Load) -> Load) -> Report {
    let team = Runtime::builder().agents(scenario.agents(tireless(scenario.model())));
    let team = team.limits(scenario.limits(Limits::default()));
    shape(Load::new(scenario)).start_and_run(team).await.unwrap()
}

#[track_caller]
fn assert_clean(report: &Report, chats: u64) {
    assert_eq!((report.completed, report.verified, report.failed), (chats, chats, 0), "{report}");
    assert!(report.passed(), "{report}");
}
