use std::time::Duration;

use oda_agents::model::{Model, ModelErrorKind, ScriptedModel};
use oda_chat::Reply;

use super::{Viewer, hello, request, user};

#[tokio::test]
async fn clones_share_the_script_and_the_record_and_then_run_out() {
    let model = ScriptedModel::new([Reply::say("One."), Reply::say("Two.")]).recording();
    assert_eq!(&*model.clone().reply(&hello(), &mut ()).await.unwrap().text, "One.");
    assert_eq!(&*model.reply(&request(&[user("Next.")]), &mut ()).await.unwrap().text, "Two.");
    assert_eq!(model.reply(&hello(), &mut ()).await.unwrap_err().kind, ModelErrorKind::Fatal);
    assert_eq!(model.requests().len(), 3);
    assert_eq!(model.requests()[1].history[0].text(), "Next.");
}

#[tokio::test(start_paused = true)]
async fn a_paced_script_streams_a_word_at_a_time() {
    let model =
        ScriptedModel::from_fn(|ask| Ok(Reply::say(format!("{} You", ask.history[0].text()))));
    let mut viewer = Viewer::default();
    model.paced(Duration::from_secs(1)).reply(&hello(), &mut viewer).await.unwrap();
    assert_eq!(viewer.deltas, ["Hello. ", "You"]);
}
