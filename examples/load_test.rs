//! Load-tests a team with the host's own tools, on the scripted model.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use oda::{Agent, Runtime, tool};
use oda_load::{Load, Scenario};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    order: u32,
}

static REFUNDS: AtomicU32 = AtomicU32::new(0);

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let scenario = Scenario::parse(include_str!("refunds.scenario.toml"), "refunds")?;
    let refund = tool("refund", "Refund an order.", |Order { order }| async move {
        REFUNDS.fetch_add(1, Relaxed);
        format!("Refunded order {order}.")
    });
    let model = scenario.model();
    let checker = Agent::new("checker", model.clone()).tools([scenario.stub("find_order")]);
    let team = Runtime::builder().agent(Agent::new("main", model).tool(refund).helper(checker));

    let report = Load::new(scenario).chats(50).start_and_run(team).await?;
    println!("{report}\n{} answered, {} refunds", report.endings.answered, REFUNDS.load(Relaxed));
    if report.passed() { Ok(()) } else { Err(report.missed.join(" ").into()) }
}
