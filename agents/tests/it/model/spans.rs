use std::fmt::{Debug, Write};
use std::sync::Arc;

use oda_agents::model::{ScriptedModel, SharedModel};
use oda_chat::{Reply, Usage};
use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::{SILENCE, request, user};

/// Writes down every field of every span and event.
#[derive(Clone, Default)]
pub(crate) struct Fields(pub(crate) Arc<Mutex<String>>);

impl Fields {
    fn visitor(&self) -> impl FnMut(&Field, &dyn Debug) {
        |field, value| writeln!(self.0.lock(), "{field}={value:?}").unwrap()
    }
}

impl Subscriber for Fields {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes) -> Id {
        span.record(&mut self.visitor());
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record) {
        values.record(&mut self.visitor());
    }

    fn event(&self, event: &Event) {
        event.record(&mut self.visitor());
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[tokio::test]
async fn a_model_call_has_a_gen_ai_span_with_no_prompt_and_no_reply() {
    // With a lone subscriber, tracing lets whichever thread first reaches a span disable it for all.
    let _second = tracing::Dispatch::new(Fields::default());
    let fields = Fields::default();
    let _guard = tracing::subscriber::set_default(fields.clone());
    let usage = Usage::new(12, 3);
    let model = SharedModel::new(ScriptedModel::new([Reply::say("private").with_usage(usage)]));
    for _ in 0..2 {
        let _ = model.reply(&request(&[user("private")]), SILENCE, &mut ()).await;
    }
    let seen = fields.0.lock();
    for field in [
        "otel.name=chat scripted",
        "gen_ai.operation.name=\"chat\"",
        "gen_ai.request.model=\"scripted\"",
        "gen_ai.usage.input_tokens=12",
        "gen_ai.usage.output_tokens=3",
        "gen_ai.response.finish_reasons=\"stop\"",
        "error.type=\"fatal\"",
    ] {
        assert!(seen.lines().any(|line| line == field), "{field} is not in {seen}");
    }
    assert!(!seen.contains("private"));
}
