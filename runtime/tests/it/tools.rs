//! Running the host's tools: bad arguments, cancellation, time-outs and long output.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};

use oda::{
    Access, Agent, CallOutcome, Draft, ErrorKind, File, NewChat, Outcome, Runtime, Tool,
    ToolContext, Verdict, tool, tool_with_context,
};
use serde_json::json;

use crate::support::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    number: u32,
}

#[tokio::test]
async fn wrong_arguments_and_unknown_tools_give_errors_that_name_the_cause_and_ask_nobody() {
    let refund = tool("refund", "", async |order: Order| order.number.to_string());
    let chat = start(agent().tool(refund)).await.open_chat().await.unwrap();
    let said =
        answer(&chat, "refund {\"number\": \"one\"}\nrefnud {}\nrefund {\"number\": 1").await;
    let said: Vec<_> = said.split('|').collect();
    assert!(said[0].contains("number: invalid type"), "{}", said[0]);
    assert!(
        said[1].contains("no tool named \"refnud\"") && said[1].contains("refund"),
        "{}",
        said[1]
    );
    assert!(said[2].contains("cut off"), "{}", said[2]);
}

#[tokio::test]
async fn async_closures_that_own_their_state_serve_as_tools_and_hooks() {
    let log = Arc::new(tokio::sync::Mutex::new(Vec::new()));
    let [of_tool, before, after] = [log.clone(), log.clone(), log.clone()];
    let refund = tool("refund", "", async move |order: Order| {
        of_tool.lock().await.push(format!("refund {}", order.number));
        "done"
    });
    let builder = Runtime::builder()
        .agent(agent().tool(refund.never_asks()))
        .before_tool(async move |call| {
            let Order { number } = call.parse().unwrap();
            before.lock().await.push(format!("before {number}"));
            Verdict::ByAccess
        })
        .after_tool(async move |_, result| {
            after.lock().await.push("after".to_owned());
            result
        });
    let folder = tempfile::tempdir().unwrap();
    let chat = builder.data(&folder).start().await.unwrap().open_chat().await.unwrap();
    for call in ["refund {\"number\":1}", "refund {\"number\":2}"] {
        assert_eq!(answer(&chat, call).await, "done");
    }
    let expected = "before 1, refund 1, after, before 2, refund 2, after";
    assert_eq!(log.lock().await.join(", "), expected);
}

#[tokio::test]
async fn a_tool_of_the_unit_type_takes_no_arguments() {
    let ring = tool("ring", "", async |(): ()| "rung");
    assert_eq!(ring.spec().parameters, json!({ "type": "object", "properties": {} }));
    let oda = start(agent().tool(ring)).await;
    let chat = chat_with(&oda, "ring {}").await;
    let request = asked(&chat).await;
    assert_eq!(request.arguments(), Some(&json!({})));
    oda.decide(request.id, oda::Decision::approve()).await.unwrap();
    assert_eq!(&*ended(&chat).await.answer, "rung");
}

#[tokio::test]
async fn a_tool_whose_argument_cannot_be_an_object_is_refused_at_the_start() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    enum Size {
        /// For one.
        Small,
        /// For two.
        Large,
    }
    for odd in [
        tool("odd", "", async |text: String| text),
        tool("odd", "", async |_: Option<Vec<Order>>| ""),
        tool("odd", "", async |_: Size| ""),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let started = Runtime::builder().agent(agent().tool(odd)).data(&folder).start().await;
        let error = started.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().starts_with("The tool odd could never be called"), "{error}");
    }
}

#[tokio::test]
async fn reads_run_side_by_side() {
    let gate = Gate::new();
    let chat =
        chat_with(&start(agent().tool(gate.tool().read_only())).await, "gate {}\ngate {}\ngate {}")
            .await;
    gate.reached(3).await;
    gate.open();
    assert_eq!(&*ended(&chat).await.answer, "passed|passed|passed");
}

#[tokio::test]
async fn a_cancel_fires_the_calls_token_and_gives_the_call_its_result() {
    let (started, noticed) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let flags = (started.clone(), noticed.clone());
    let work = tool_with_context("work", "", move |_: Nothing, context: ToolContext| {
        let (started, noticed) = flags.clone();
        tokio::spawn(async move {
            started.store(true, SeqCst);
            context.cancelled().await;
            noticed.store(true, SeqCst);
        });
        std::future::pending::<()>()
    });
    let chat = chat_with(&start(agent().tool(work.never_asks())).await, "work {}").await;
    eventually(async || started.load(SeqCst)).await;
    chat.cancel().await.unwrap();
    eventually(async || noticed.load(SeqCst)).await;
    assert_eq!(ended(&chat).await.outcome, Outcome::Cancelled);
    assert_eq!(results(&chat).await[0].outcome, CallOutcome::Cancelled);
}

/// A tool that blocks its thread until the sender is dropped.
fn blocking() -> (Agent, mpsc::Sender<()>) {
    let (release, held) = mpsc::channel();
    let held = Arc::new(Mutex::new(held));
    let block = tool("block", "", move |_: Nothing| {
        let _ = held.lock().unwrap().recv();
        async { "released" }
    });
    (
        agent()
            .tool(block.read_only())
            .tool(tool("quick", "", async |_: Nothing| "done").read_only()),
        release,
    )
}

#[tokio::test]
async fn tools_that_block_their_threads_hold_up_no_other_chat() {
    let (agent, release) = blocking();
    let oda = start(agent).await;
    let stuck = chat_with(&oda, &"block {}\n".repeat(40)).await;
    eventually(async || events_of(&stuck, "call_started").await.len() == 40).await;
    assert_eq!(answer(&oda.open_chat().await.unwrap(), "quick {}").await, "done");
    drop(release);
    assert!(ended(&stuck).await.answer.starts_with("released|"));
}

#[tokio::test]
async fn even_a_tool_that_blocks_its_thread_times_out() {
    let (agent, _release) = blocking();
    let oda = Place::new()
        .start(Runtime::builder().agent(agent).limits(limits(|l| l.tool_call_seconds = 1)))
        .await;
    assert!(
        answer(&oda.open_chat().await.unwrap(), "block {}").await.contains("tool_call_seconds")
    );
}

#[tokio::test]
async fn a_long_output_is_cut_and_can_be_paged_whole_by_its_own_chat_only() {
    let whole: String = (0..30_000).map(|n| format!("é{n} ")).collect();
    let text = whole.clone();
    let oda = start(
        agent()
            .tool(tool("dump", "", move |_: Nothing| std::future::ready(text.clone())).read_only()),
    )
    .await;
    let chat = oda.open_chat().await.unwrap();
    let shown = answer(&chat, "dump {}").await;
    assert!(shown.len() <= 50_000 && shown.starts_with("é0 ") && shown.ends_with("é29999 "));

    let id = results(&chat).await[0].whole.unwrap();
    let page = |offset: usize| format!("read_output {}", json!({ "id": id, "offset": offset }));
    let mut paged = String::new();
    while paged.len() < whole.len() {
        paged += answer(&chat, &page(paged.len())).await.rsplit_once('\n').unwrap().0;
    }
    assert_eq!(paged, whole);
    assert!(
        answer(&oda.open_chat().await.unwrap(), &page(0)).await.starts_with("No stored output")
    );
}

#[tokio::test]
async fn a_model_can_read_an_attachment_in_the_very_first_request() {
    struct Reader;
    #[oda::async_trait]
    impl oda::Model for Reader {
        fn name(&self) -> &str {
            "reader"
        }
        async fn reply(
            &self,
            request: &oda::model::ModelRequest,
            _: &mut dyn oda::model::Progress,
        ) -> Result<oda::Reply, oda::model::ModelError> {
            let content = request.read(&request.history[0].attachments()[0]).await;
            Ok(oda::Reply::say(str::from_utf8(&content.unwrap()).unwrap()))
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let oda =
        Runtime::builder().agent(Agent::new("main", Reader)).data(&folder).start().await.unwrap();
    let chat = oda.open_chat().await.unwrap();
    chat.send(Draft::new("").attach(File::new("a.txt", "text/plain", "inside"))).await.unwrap();
    assert_eq!(&*ended(&chat).await.answer, "inside");
}

#[tokio::test]
async fn a_check_that_times_out_denies_its_call_in_every_access_mode() {
    let look = tool("look", "", async |_: Nothing| "ran").read_only();
    let builder = Runtime::builder()
        .agent(agent().access(Access::Full).tool(look))
        .limits(limits(|limits| limits.tool_call_seconds = 1))
        .before_tool(|_| std::future::pending());
    let oda = Place::new().start(builder).await;
    let mut chats = Vec::new();
    for access in [Access::ReadOnly, Access::Ask, Access::Workspace, Access::Full] {
        chats.push(oda.open(NewChat::new().access(access)).await.unwrap());
        chats.last().unwrap().send("look {}").await.unwrap();
    }
    for chat in chats {
        assert!(ended(&chat).await.answer.contains("its check was stopped after 1 seconds"));
        assert_eq!(results(&chat).await[0].outcome, CallOutcome::Denied);
    }
}

#[tokio::test]
async fn a_hook_sees_arguments_in_the_types_that_the_tool_gets() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Refund {
        cents: u64,
    }
    let refund = tool("refund", "", async |refund: Refund| refund.cents.to_string()).never_asks();
    let builder = Runtime::builder().agent(agent().tool(refund)).before_tool(async |call| {
        let arguments: serde_json::Value = serde_json::from_str(&call.arguments).unwrap();
        if arguments["cents"].as_u64() > Some(100) {
            Verdict::Deny("too much".into())
        } else {
            Verdict::ByAccess
        }
    });
    let chat = Place::new().start(builder).await.open_chat().await.unwrap();
    assert_eq!(answer(&chat, r#"refund {"cents": 2.0}"#).await, "2");
    assert!(answer(&chat, r#"refund {"cents": "500"}"#).await.contains("too much"));
    let waits = answer(&chat, r#"delegate {"task": "look", "background": "false"}"#).await;
    assert_eq!(waits, "heard look");
}

#[tokio::test]
async fn a_stopped_calls_output_is_kept_unless_a_hook_would_have_had_to_see_it() {
    for has_hook in [false, true] {
        let (offered, has_offered) = tokio::sync::watch::channel(false);
        let slow = tool_with_context("slow", "", move |_: Nothing, context: ToolContext| {
            context.partial.offer(|| "SO-FAR".into());
            offered.send_replace(true);
            std::future::pending::<()>()
        });
        let mut builder = Runtime::builder().agent(agent().tool(slow.read_only()));
        if has_hook {
            builder = builder.after_tool(async |_, result| result);
        }
        let chat = chat_with(&Place::new().start(builder).await, "slow {}").await;
        eventually(async || *has_offered.borrow()).await;
        chat.cancel().await.unwrap();
        assert_eq!(results(&chat).await[0].text.contains("SO-FAR"), !has_hook);
    }
}
