//! The smallest agent: one model and one typed tool.

use oda::model::ScriptedModel;
use oda::{Agent, Pause, Reply, Runtime, tool};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The number on the receipt.
    number: u32,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A real one is `Provider::new(Format::OpenAi, "my-model").base_url("http://127.0.0.1:8080/v1")`.
    let model = ScriptedModel::from_fn(|request| match &request.history[..] {
        [_question] => Ok(Reply::call("lookup", r#"{"number": 1042}"#)),
        [.., result] => Ok(Reply::say(result.text())),
        [] => unreachable!("a turn starts with a message"),
    });
    let lookup = tool("lookup", "Find an order.", async |order: Order| {
        format!("Order {} was shipped on Monday.", order.number)
    });
    let agent = Agent::new("main", model).tool(lookup.read_only());

    let folder = tempfile::tempdir()?;
    let oda = Runtime::builder().agent(agent).data(&folder).start().await?;
    let chat = oda.open_chat().await?;
    chat.send("Where is order 1042?").await?;
    if let Pause::Ended(turn) = chat.paused().await? {
        println!("{}", turn.answer);
    }
    oda.shutdown().await;
    Ok(())
}
