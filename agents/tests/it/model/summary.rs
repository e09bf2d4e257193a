use std::time::Duration;

use oda_agents::model::{ModelError, ModelErrorKind, ModelRequest, ScriptedModel, SharedModel};
use oda_chat::{Entry, File, Reply, Stop, Usage};

use super::{SILENCE, Viewer, hello, request, result, user, user_with, with_files};

/// Overflows past `bytes`. Its summary lists the numbered facts that it was shown.
fn lister(bytes: usize) -> ScriptedModel {
    let script = ScriptedModel::from_fn(move |request| {
        let text = request.history[0].text();
        if text.len() > bytes {
            return Err(ModelError::new(ModelErrorKind::Overflow, "Too long."));
        }
        let facts: Vec<_> = text.split_whitespace().filter(|word| word.starts_with('#')).collect();
        let usage = Usage::new(1, 0);
        Ok(Reply::say(format!("Facts: {}", facts.join(" "))).with_usage(usage))
    });
    script.recording()
}

fn facts(count: usize) -> ModelRequest {
    request(&Vec::from_iter((0..count).map(|n| user(&format!("#{n} {}", "é".repeat(500))))))
}

#[tokio::test]
async fn a_summary_covers_the_chosen_entries_with_their_calls_and_files_and_streams_nothing() {
    let file = File::new("notes.txt", "text/plain", "\u{feff}#file\r\n");
    let call = Entry::Reply(Reply::call("lookup", r#"{"q":" #call "}"#).into());
    let first = user_with("#task", std::slice::from_ref(&file));
    let request = with_files(&[first, call, result("#result"), user("#newest")], vec![file]);
    let (script, mut viewer) = (lister(10_000), Viewer::default());
    let model = SharedModel::new(script.clone());
    let (summary, _) = model.summarise(&request, 3, SILENCE, &mut viewer).await.unwrap();
    assert_eq!(summary, "Facts: #task #file #call #result");
    assert!(viewer.deltas.is_empty());
    assert!(script.requests()[0].is_summary() && script.requests()[0].tools().is_empty());
}

#[tokio::test]
async fn a_history_longer_than_the_window_is_summarised_piece_by_piece_with_nothing_lost() {
    let all: Vec<_> = (0..40).map(|n| format!("#{n}")).collect();
    let known = SharedModel::new(lister(8_000)).context_tokens(2_000);
    let overstated = SharedModel::new(lister(8_000)).context_tokens(u64::MAX);
    for model in [known, overstated, lister(8_000).into()] {
        let (summary, usage) = model.summarise(&facts(40), 40, SILENCE, &mut ()).await.unwrap();
        assert_eq!(summary, format!("Facts: {}", all.join(" ")));
        assert!(usage.input_tokens > 5, "usage is summed over the pieces");
    }
}

#[tokio::test]
async fn a_vast_history_takes_a_bounded_number_of_requests_and_keeps_its_start_and_end() {
    let script = lister(8_000);
    let model = SharedModel::new(script.clone()).context_tokens(2_000);
    let (summary, _) = model.summarise(&facts(2_000), 2_000, SILENCE, &mut ()).await.unwrap();
    assert!(summary.starts_with("Facts: #0 #1") && summary.ends_with("#1998 #1999"), "{summary}");
    assert!(script.requests().len() <= 32);
    assert!(script.requests()[1].history[0].text().contains("part left out"));
}

#[tokio::test]
async fn a_model_that_always_overflows_ends_the_summary_with_a_reason() {
    let script = lister(0);
    let model = SharedModel::new(script.clone());
    let failure = model.summarise(&facts(500), 500, SILENCE, &mut ()).await.unwrap_err();
    assert_eq!(failure.kind, ModelErrorKind::Fatal);
    assert!(failure.message.contains("no room") && script.requests().len() <= 12);
}

#[tokio::test(start_paused = true)]
async fn a_blank_or_declined_summary_is_an_error_and_its_retries_are_seen() {
    for reply in [Reply::say(" \n"), Reply::say("No.").with_stop(Stop::Refusal)] {
        let busy = ModelError::new(ModelErrorKind::Transient, "Busy.");
        let replies = std::iter::once(Err(busy)).chain(std::iter::repeat_n(Ok(reply), 4));
        let model = SharedModel::new(ScriptedModel::from_results(replies));
        let mut viewer = Viewer::default();
        let failure = model.summarise(&hello(), 1, Duration::MAX, &mut viewer).await.unwrap_err();
        assert!(failure.message.contains("summar"), "{failure}");
        assert_eq!(viewer.retries.len(), 1);
    }
}

#[tokio::test]
async fn a_cut_summary_is_asked_for_again_shorter_and_every_attempt_is_counted() {
    let script = ScriptedModel::from_fn(|request| {
        let is_short = request.history[0].text().contains("at most 375 words");
        let cut = Reply::say("The user wants").with_stop(Stop::Length);
        Ok(if is_short { Reply::say("Whole.") } else { cut }.with_usage(Usage::new(5, 1)))
    });
    let summary = SharedModel::new(script).summarise(&hello(), 1, SILENCE, &mut ()).await;
    assert_eq!(summary, Ok(("Whole.".to_owned(), Usage::new(15, 3))));
}

#[tokio::test]
async fn a_summary_that_a_full_window_cuts_is_made_from_smaller_pieces() {
    let script = ScriptedModel::from_fn(|request| match request.history[0].text().len() {
        ..15_000 => Ok(Reply::say("Whole.")),
        _ => Ok(Reply::say("").with_stop(Stop::Length)),
    });
    let summary = SharedModel::new(script).summarise(&facts(40), 40, SILENCE, &mut ()).await;
    assert_eq!(summary.unwrap().0, "Whole.");
}

#[tokio::test]
async fn a_summary_that_never_finishes_is_an_error_with_its_cause_and_its_cost() {
    for (reply, cause) in [
        (Reply::say("The user wants").with_stop(Stop::Length), "max_output_tokens"),
        (Reply::say("The user wants").with_stop(Stop::Other("abort".into())), "abort"),
        (Reply::say("Let me look.").and_call("lookup", "{}"), "called a tool"),
    ] {
        let script =
            ScriptedModel::from_fn(move |_| Ok(reply.clone().with_usage(Usage::new(5, 1))));
        let model = SharedModel::new(script);
        let failure = model.summarise(&facts(3), 3, SILENCE, &mut ()).await.unwrap_err();
        assert!(failure.kind == ModelErrorKind::Fatal && failure.message.contains(cause));
        assert_eq!(failure.usage, Usage::new(20, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_summary_reports_each_token_once() {
    let failed = |kind, tokens| {
        let mut error = ModelError::new(kind, "It broke.");
        error.usage = Usage::new(tokens, 0);
        Err(error)
    };
    let model = SharedModel::new(ScriptedModel::from_results([
        failed(ModelErrorKind::Overflow, 1),
        Ok(Reply::say("First piece.").with_usage(Usage::new(10, 0))),
        failed(ModelErrorKind::Transient, 100),
        failed(ModelErrorKind::Fatal, 1_000),
    ]));
    let mut viewer = Viewer::default();
    let failure = model.summarise(&facts(40), 40, SILENCE, &mut viewer).await.unwrap_err();
    assert_eq!((failure.usage.tokens(), viewer.wasted.tokens()), (1_011, 100));
}

#[tokio::test]
async fn a_summary_that_is_blank_or_longer_than_its_source_is_asked_for_again() {
    for useless in ["", "\u{200b}", ".", "<summary></summary>", &"more ".repeat(1_000)] {
        let replies = [Reply::say(useless), Reply::say("Short.")];
        let model = SharedModel::new(ScriptedModel::from_results(replies.map(Ok)));
        assert_eq!(model.summarise(&facts(3), 3, SILENCE, &mut ()).await.unwrap().0, "Short.");
    }
}
