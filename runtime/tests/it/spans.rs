//! The `tracing` spans.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock, Mutex};

use oda::tool;
use tracing::span::{Attributes, Id, Record};
use tracing::{Subscriber, field::Field};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::*;

/// For each span, the names from the root down and the fields of all of them.
#[derive(Clone, Default)]
pub(crate) struct Spans(Arc<Mutex<Vec<(String, String)>>>);

/// The process's one subscriber, from its first use on.
pub(crate) static SPANS: LazyLock<Spans> = LazyLock::new(|| {
    let spans = Spans::default();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(spans.clone()))
        .unwrap();
    spans
});

/// Each value that was recorded after its span opened, behind that span's first fields.
static RECORDED: Mutex<Vec<String>> = Mutex::new(Vec::new());

thread_local! {
    /// Runs as this thread opens a tool's span, which it does just before it starts the tool.
    pub(crate) static AT_TOOL: RefCell<Option<Arc<dyn Fn()>>> = const { RefCell::new(None) };
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Spans {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(hook) =
            AT_TOOL.with_borrow(Clone::clone).filter(|_| span.metadata().name() == "tool")
        {
            hook();
        }
        let this = context.span(id).unwrap();
        let mut fields = this
            .parent()
            .and_then(|up| up.extensions().get::<String>().cloned())
            .unwrap_or_default();
        span.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            fields += &format!("{field}={value:?} ")
        });
        this.extensions_mut().insert(fields.clone());
        let path: Vec<_> = this.scope().from_root().map(|span| span.name()).collect();
        self.0.lock().unwrap().push((path.join("/"), fields));
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let span = context.span(id).unwrap();
        let above = span.extensions().get::<String>().cloned().unwrap_or_default();
        values.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            RECORDED.lock().unwrap().push(format!("{above}{field}={value:?}"));
        });
    }
}

#[tokio::test]
async fn a_chat_its_steps_model_calls_and_tools_have_nested_spans_without_their_words() {
    let spans = &*SPANS;
    let oda = start(agent().tool(tool("look", "", async |_: Nothing| "private").read_only())).await;
    let chat = oda.open_chat().await.unwrap();
    answer(&chat, r#"look {"for": "private"}"#).await;

    let mut spans = spans.0.lock().unwrap().clone();
    spans.retain(|(_, fields)| fields.contains(&chat.id().to_string()));
    let paths: Vec<_> = spans.iter().map(|(path, _)| path.as_str()).collect();
    assert_eq!(
        paths,
        [
            "chat",
            "chat/step",
            "chat/step/model_call",
            "chat/step/tool",
            "chat/step",
            "chat/step/model_call"
        ]
    );
    assert!(spans[3].1.contains("gen_ai.tool.name=\"look\""));
    assert!(spans.iter().all(|(_, fields)| !fields.contains("private")));
}

#[tokio::test]
async fn a_tool_that_fails_or_is_stopped_has_an_error_status() {
    LazyLock::force(&SPANS);
    let gate = Gate::new();
    let works = tool("works", "", async |_: Nothing| "done").read_only();
    let fails = tool("fails", "", async |_: Nothing| Err::<(), _>("private")).read_only();
    let oda = start(agent().tool(works).tool(fails).tool(gate.tool())).await;
    let chat = chat_with(&oda, "works {}\nfails {}\ngate {}").await;
    gate.reached(1).await;
    chat.cancel().await.unwrap();

    let has = |tool: &str, field: &str| {
        let parts = [chat.id().to_string(), format!("tool.name={tool:?}"), field.to_owned()];
        RECORDED.lock().unwrap().iter().any(|line| parts.iter().all(|part| line.contains(part)))
    };
    eventually(async || has("gate", r#"error.type="stopped""#)).await;
    assert!(has("fails", r#"error.type="tool_error""#));
    let failed = ["works", "fails", "gate"].map(|tool| has(tool, r#"otel.status_code="ERROR""#));
    assert_eq!(failed, [false, true, true]);
}
