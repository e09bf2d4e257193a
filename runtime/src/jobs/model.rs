//! A model request, and its text on the way to subscribers.

use std::sync::Arc;
use std::time::Duration;

use oda_agents::internal::{Setup, fit_arguments, model_request};
use oda_agents::model::{ModelError, ModelErrorKind, Progress};
use oda_chat::{Attempt, History, Input, Job, Mode, ModelFailure, State, Text, Work};
use parking_lot::Mutex;

use super::{Done, OwnSetup, Scope, guarded};
use crate::feed::Streamed;

/// All that one request needs, taken from the state without copying the history.
pub(super) struct Asking {
    scope: Arc<Scope>,
    attempt: Attempt,
    history: History,
    seq: u64,
    planning: bool,
    /// The place among the team's models of the one chosen with `/model`.
    chosen: Option<usize>,
    work: Work,
    own_setup: Option<Arc<OwnSetup>>,
}

struct Viewers<'a, T> {
    scope: &'a Scope,
    attempt: Attempt,
    /// Shared with the rules, which keep its text if the turn is stopped.
    streamed: Arc<Mutex<Streamed>>,
    tell: &'a T,
}

impl<T: Fn(Done) + Sync> Progress for Viewers<'_, T> {
    fn text(&mut self, delta: &str) {
        let mut streamed = self.streamed.lock();
        streamed.text.push_str(delta);
        self.scope.shared.feeds.stream(self.scope.chat.id, &streamed, "", delta);
    }

    fn reasoning(&mut self, delta: &str) {
        let mut streamed = self.streamed.lock();
        streamed.reasoning.push_str(delta);
        self.scope.shared.feeds.stream(self.scope.chat.id, &streamed, delta, "");
    }

    fn notice(&mut self, text: &str) {
        let input = Input::ModelNotice(self.attempt, text.into());
        (self.tell)(Done { job: Job::Model(self.attempt), input, setup: None });
    }

    fn retrying(&mut self, error: &ModelError, delay: Duration) {
        let (feeds, mut streamed) = (&self.scope.shared.feeds, self.streamed.lock());
        *streamed = Streamed { id: feeds.next_id(), after: streamed.after, ..Streamed::default() };
        feeds.stream(self.scope.chat.id, &streamed, "", "");
        let input = Input::Retrying(self.attempt, failure(error), delay);
        (self.tell)(Done { job: Job::Model(self.attempt), input, setup: None });
    }
}

fn failure(error: &ModelError) -> ModelFailure {
    ModelFailure { error: error.message.as_str().into(), usage: error.usage }
}

impl Asking {
    pub(super) fn new(
        scope: Arc<Scope>,
        attempt: Attempt,
        state: &State,
        work: Work,
        own_setup: Option<Arc<OwnSetup>>,
    ) -> Self {
        let models = &scope.shared.members.models;
        let chosen =
            state.model().and_then(|name| models.iter().position(|model| model.name() == name));
        let (history, planning) = (state.history().clone(), state.standing().mode == Mode::Plan);
        Self { scope, attempt, history, seq: state.seq(), planning, chosen, work, own_setup }
    }

    pub(super) async fn run(self, tell: impl Fn(Done) + Sync) {
        let (attempt, own_setup) = (self.attempt, self.own_setup.clone());
        // The request is dropped before the actor hears, so that it can extend the history in place.
        let input = match guarded(self.ask(&tell)).await {
            Ok(Ok(input)) => input,
            Ok(Err(error)) if error.kind == ModelErrorKind::Overflow => {
                Input::Overflowed(attempt, failure(&error))
            }
            Ok(Err(error)) => Input::ModelFailed(attempt, failure(&error)),
            Err(()) => Input::ModelFailed(attempt, "The model client panicked.".into()),
        };
        let setup = own_setup.filter(|_| matches!(input, Input::Replied { .. }));
        tell(Done {
            job: Job::Model(attempt),
            input,
            setup: setup.and_then(|own| own.setup.get().cloned()),
        });
    }

    async fn ask(self, tell: &(impl Fn(Done) + Sync)) -> Result<Input, ModelError> {
        let Self { scope, attempt, history, seq, planning, chosen, work, own_setup } = self;
        let (shared, chat) = (&scope.shared, &scope.chat);
        let member = scope.member.as_ref().expect("the rules ask only for an agent of the team");
        let model = chosen.map_or(&member.agent.model, |chosen| &shared.members.models[chosen]);
        let setup: &Arc<Setup> = match &own_setup {
            Some(own) => own.setup.get_or_init(|| Arc::new(member.setup_for(chat, &own.declared))),
            None => &member.setup,
        };
        let mut request = model_request(chat.clone(), setup.clone(), history, shared.blobs.clone());
        request.planning = planning;
        let silence = Duration::from_secs(shared.limits().model_silence_seconds);
        let streamed = Streamed { id: shared.feeds.next_id(), after: seq, ..Streamed::default() };
        let streamed = Arc::new(Mutex::new(streamed));
        if let Work::Reply(_, partial) = &work {
            let streamed = streamed.clone();
            partial.offer(move || streamed.lock().text.clone());
        }
        let viewers = &mut Viewers { scope: &scope, attempt, streamed, tell };

        if let Work::Summarise(_, entries) = work {
            // Boxed, so that an ordinary step's task does not carry its size.
            let (summary, usage) =
                Box::pin(model.summarise(&request, entries, silence, viewers)).await?;
            return Ok(Input::Summarised(attempt, summary.into(), usage));
        }
        let mut reply = model.reply(&request, silence, viewers).await?;
        // Done before the reply is stored, so that hooks, approvals and tools all see the same values.
        for call in &mut reply.calls {
            let spec = setup.tools().iter().find(|spec| spec.name == call.name);
            if let Some(fitted) =
                spec.and_then(|spec| fit_arguments(&call.arguments, &spec.parameters))
            {
                call.arguments = fitted.into();
            }
        }
        let format = member.agent.answer.as_ref().filter(|_| reply.calls.is_empty());
        let answer =
            format.map(|format| format.check(&reply.text).map(Text::from).map_err(Text::from));
        Ok(Input::Replied {
            attempt,
            setup: setup.digest(),
            setup_tokens: setup.estimated_tokens(),
            reply,
            answer,
        })
    }
}
