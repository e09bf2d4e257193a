//! A model request, and its text on the way to subscribers.

use std::sync::Arc;
use std::time::Duration;

use oda_agents::internal::{Ask, Setup, model_request};
use oda_agents::model::{ModelError, ModelErrorKind, Progress};
use oda_chat::{Attempt, History, Input, Job, Mode, State, Text};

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
    summarising: Option<usize>,
    own_setup: Option<Arc<OwnSetup>>,
}

struct Viewers<'a, T> {
    scope: &'a Scope,
    attempt: Attempt,
    streamed: Streamed,
    tell: &'a T,
}

impl<T: Fn(Done) + Sync> Progress for Viewers<'_, T> {
    fn text(&mut self, delta: &str) {
        self.streamed.text.push_str(delta);
        self.scope.shared.feeds.stream(self.scope.chat.id, &self.streamed, "", delta);
    }

    fn reasoning(&mut self, delta: &str) {
        self.streamed.reasoning.push_str(delta);
        self.scope.shared.feeds.stream(self.scope.chat.id, &self.streamed, delta, "");
    }

    fn retrying(&mut self, error: &ModelError, delay: Duration) {
        let feeds = &self.scope.shared.feeds;
        self.streamed =
            Streamed { id: feeds.next_id(), after: self.streamed.after, ..Streamed::default() };
        feeds.stream(self.scope.chat.id, &self.streamed, "", "");
        let input = Input::Retrying(self.attempt, error.message.as_str().into(), delay);
        (self.tell)(Done { job: Job::Model(self.attempt), input, setup: None });
    }
}

impl Asking {
    pub(super) fn new(
        scope: Arc<Scope>,
        attempt: Attempt,
        state: &State,
        summarising: Option<usize>,
        own_setup: Option<Arc<OwnSetup>>,
    ) -> Self {
        let models = &scope.shared.members.models;
        let chosen =
            state.model().and_then(|name| models.iter().position(|model| model.name() == name));
        let (history, planning) = (state.history().clone(), state.standing().mode == Mode::Plan);
        Self { scope, attempt, history, seq: state.seq(), planning, chosen, summarising, own_setup }
    }

    pub(super) async fn run(self, tell: impl Fn(Done) + Sync) {
        let (attempt, own_setup) = (self.attempt, self.own_setup.clone());
        // The request is dropped before the actor hears, so that it can extend the history in place.
        let input = match guarded(self.ask(&tell)).await {
            Ok(Ok(input)) => input,
            Ok(Err(error)) if error.kind == ModelErrorKind::Overflow => {
                Input::Overflowed(attempt, error.message.into())
            }
            Ok(Err(error)) => Input::ModelFailed(attempt, error.message.into()),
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
        let Self { scope, attempt, history, seq, planning, chosen, summarising, own_setup } = self;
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
        let viewers = &mut Viewers { scope: &scope, attempt, streamed, tell };

        if let Some(entries) = summarising {
            // Boxed, so that an ordinary step's task does not carry its size.
            let (summary, usage) =
                Box::pin(model.summarise(&request, entries, silence, viewers)).await?;
            return Ok(Input::Summarised(attempt, summary.into(), usage));
        }
        let reply = model.reply(&request, silence, viewers).await?;
        let format = member.agent.answer.as_ref().filter(|_| reply.calls.is_empty());
        let answer =
            format.map(|format| format.check(&reply.text).map(Text::from).map_err(Text::from));
        Ok(Input::Replied { attempt, setup: setup.digest(), reply, answer })
    }
}
