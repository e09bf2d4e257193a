//! A plan is presented by one runtime and approved in the next.

use oda::model::DemoModel;
use oda::{Agent, Decision, Pause, Runtime};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let start = || Runtime::builder().agent(Agent::new("main", DemoModel)).data(&folder).start();

    let oda = start().await?;
    let chat = oda.open_chat().await?;
    chat.send("/plan Refund order 1042").await?;
    if let Pause::Review(review) = chat.paused().await? {
        println!("{}\n", review.subject());
    }
    oda.shutdown().await;

    // The review waits in the store, for as long as it takes.
    let oda = start().await?;
    for review in oda.requests(None, 10).await?.items {
        oda.decide(review.id, Decision::approve()).await?;
        let chat = oda.chat(review.chat);
        if let Pause::Ended(turn) = chat.paused().await? {
            println!("{}\nMode: {:?}", turn.answer, chat.view().await?.mode);
        }
    }
    oda.shutdown().await;
    Ok(())
}
