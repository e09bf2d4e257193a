//! A lead hands part of its work to a helper, and the program follows along.

use oda::model::ScriptedModel;
use oda::{Agent, Event, Reply, Runtime, Update};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let policy = ScriptedModel::new([Reply::say("Refunds are allowed within 30 days.")]);
    let researcher = Agent::new("researcher", policy).description("Knows the company's policies.");
    let lead = ScriptedModel::new([
        Reply::call("delegate", r#"{"task": "Find the refund policy."}"#),
        Reply::say("Yes: your order is 12 days old."),
    ]);
    let lead = Agent::new("main", lead).instructions("You handle refunds.").helper(researcher);

    let folder = tempfile::tempdir()?;
    let oda = Runtime::builder().agent(lead).data(&folder).start().await?;
    let chat = oda.open_chat().await?;
    let mut updates = chat.subscribe(0).await?;
    chat.send("Can I still return order 1042?").await?;
    loop {
        let Update::Event(record) = updates.next().await? else { continue };
        match &record.event {
            Event::HelperStarted { agent, title, .. } => println!("to {agent}: {title}"),
            Event::CallFinished(result) => println!("report: {}", result.text),
            Event::Reply(reply) if reply.calls.is_empty() => println!("answer: {}", reply.text),
            Event::TurnEnded { .. } => break,
            _ => {}
        }
    }
    oda.shutdown().await;
    Ok(())
}
