//! The `tracing` spans.

use std::sync::{Arc, Mutex};

use oda::tool;
use tracing::span::{Attributes, Id};
use tracing::{Subscriber, field::Field};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::*;

/// For each span, the names from the root down and the fields of all of them.
#[derive(Clone, Default)]
struct Spans(Arc<Mutex<Vec<(String, String)>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Spans {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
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
}

#[tokio::test]
async fn a_chat_its_steps_model_calls_and_tools_have_nested_spans_without_their_words() {
    let spans = Spans::default();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(spans.clone()))
        .unwrap();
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
