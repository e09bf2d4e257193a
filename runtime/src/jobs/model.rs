//! A model request, and its text on the way to subscribers.

use std::sync::Arc;
use std::time::Duration;

use oda_agents::internal::{fit_arguments, model_request};
use oda_agents::model::{ModelError, ModelErrorKind, Progress, Wait};
use oda_chat::{
    Attempt, Input, ModelFailure, ModelWork, PartialOutput, Purpose, Reply, SetupUsed, Text,
    ToolSpec, Usage,
};
use parking_lot::Mutex;

use super::scope::{Reporter, Scope, guarded};
use crate::feed::{Feeds, Streamed};

/// Passes what a model streams on to subscribers, and its retries and notices to the rules.
struct Listener<'a> {
    feeds: &'a Feeds,
    reporter: &'a Reporter,
    attempt: Attempt,
    /// Shared with the rules, which keep its text if the turn is stopped.
    streamed: Arc<Mutex<Streamed>>,
    partial: &'a PartialOutput,
}

impl Progress for Listener<'_> {
    fn text(&mut self, delta: &str) {
        let mut streamed = self.streamed.lock();
        streamed.text.push_str(delta);
        self.feeds.stream(self.reporter.chat, &streamed, "", delta);
    }

    fn reasoning(&mut self, delta: &str) {
        let mut streamed = self.streamed.lock();
        streamed.reasoning.push_str(delta);
        self.feeds.stream(self.reporter.chat, &streamed, delta, "");
    }

    fn used(&mut self, usage: Usage) {
        self.partial.set_usage(usage);
    }

    fn waiting(&mut self, wait: Option<Wait>) {
        let mut streamed = self.streamed.lock();
        if std::mem::replace(&mut streamed.wait, wait).or(wait).is_some() {
            self.feeds.stream(self.reporter.chat, &streamed, "", "");
        }
    }

    fn notice(&mut self, text: &str) {
        self.reporter.send(Input::ModelNotice(self.attempt, text.into()));
    }

    fn retrying(&mut self, error: &ModelError, delay: Duration) {
        self.used(Usage::default());
        let mut streamed = self.streamed.lock();
        *streamed =
            Streamed { id: self.feeds.next_id(), after: streamed.after, ..Streamed::default() };
        self.feeds.stream(self.reporter.chat, &streamed, "", "");
        self.reporter.send(Input::Retrying(self.attempt, failure(error), delay));
    }
}

fn failure(error: &ModelError) -> ModelFailure {
    ModelFailure { error: error.message.as_str().into(), usage: error.usage }
}

pub(super) async fn run(scope: Arc<Scope>, work: ModelWork, reporter: Reporter) {
    let attempt = work.attempt;
    // The request is dropped before the actor hears, so that it can extend the history in place.
    let input = match guarded(ask(&scope, work, &reporter)).await {
        Ok(Ok(input)) => input,
        Ok(Err(error)) if error.kind == ModelErrorKind::Overflow => {
            Input::Overflowed(attempt, failure(&error))
        }
        Ok(Err(error)) => Input::ModelFailed(attempt, failure(&error)),
        Err(()) => Input::ModelFailed(attempt, "The model client panicked.".into()),
    };
    reporter.send(input);
}

async fn ask(scope: &Scope, work: ModelWork, reporter: &Reporter) -> Result<Input, ModelError> {
    let ModelWork {
        attempt,
        purpose,
        partial,
        history,
        seq,
        planning,
        model,
        declared_tools,
        last_setup,
    } = work;
    let (services, member) = (&scope.services, scope.member());
    let chosen =
        model.and_then(|name| services.members.models.iter().find(|model| model.name() == &*name));
    let model = chosen.unwrap_or(&member.agent.model);
    let own_setup = scope.own_setup(declared_tools.as_deref().unwrap_or_default());
    let setup = own_setup.as_ref().unwrap_or(&member.setup);
    let mut request =
        model_request(scope.chat.clone(), setup.clone(), history, services.blobs.clone());
    request.planning = planning;

    let (feeds, silence) =
        (&services.feeds, Duration::from_secs(services.limits().model_silence_seconds));
    let streamed =
        Arc::new(Mutex::new(Streamed { id: feeds.next_id(), after: seq, ..Streamed::default() }));
    let listener =
        &mut Listener { feeds, reporter, attempt, streamed: streamed.clone(), partial: &partial };
    match purpose {
        Purpose::Reply => partial.offer(move || streamed.lock().text.clone()),
        Purpose::Summary { entries } => {
            // Boxed, so that an ordinary step's task does not carry its size.
            let (summary, usage) =
                Box::pin(model.summarise(&request, entries, silence, listener)).await?;
            return Ok(Input::Summarised(attempt, summary.into(), usage));
        }
    }
    let mut reply = model.reply(&request, silence, listener).await?;
    fit_calls(&mut reply, setup.tools());
    let format = member.agent.answer.as_ref().filter(|_| reply.calls.is_empty());
    let answer = format.map(|format| format.check(&reply.text).map(Text::from).map_err(Text::from));
    // An agent's shared setup was stored at start-up.
    let unstored = own_setup.as_ref().filter(|own| Some(own.digest()) != last_setup);
    let json = unstored.map(|own| own.to_json().into());
    let setup = SetupUsed { digest: setup.digest(), tokens: setup.estimated_tokens(), json };
    Ok(Input::Replied { attempt, setup, reply, answer })
}

/// Puts values such as `"2"` in their schema's type. This is done before the reply is stored, so that
/// hooks, approvals and tools all see the same values.
fn fit_calls(reply: &mut Reply, tools: &[ToolSpec]) {
    for call in &mut reply.calls {
        let spec = tools.iter().find(|spec| spec.name == call.name);
        if let Some(fitted) = spec.and_then(|spec| fit_arguments(&call.arguments, &spec.parameters))
        {
            call.arguments = fitted.into();
        }
    }
}
