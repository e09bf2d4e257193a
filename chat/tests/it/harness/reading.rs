//! What a test reads of a chat.

use oda_chat::*;
use serde_json::{Value, json};

use super::{Chat, is_told_to_plan};

impl Chat {
    pub(crate) fn view(&self) -> ChatView {
        self.tree.view(&self.roster)
    }

    pub(crate) fn status(&self) -> Status {
        self.view().status
    }

    /// The settled mode and the pending one.
    pub(crate) fn modes(&self) -> (Mode, Option<Mode>) {
        (self.view().mode, self.view().pending_mode)
    }

    #[track_caller]
    pub(crate) fn request(&self) -> Request {
        Request::clone(self.view().requests.first().expect("a request is open"))
    }

    /// Checks that nothing runs any more, and gives the last turn's error.
    #[track_caller]
    pub(crate) fn assert_ended(&self, outcome: Outcome) -> String {
        assert_eq!((self.status(), self.jobs.as_slice()), (Status::Idle, [].as_slice()));
        let end = self.view().last_turn.expect("a turn has ended");
        assert_eq!(end.outcome, outcome, "{end:?}");
        end.error.as_deref().unwrap_or_default().to_owned()
    }

    /// What the one job that runs, a tool's, has to do.
    #[track_caller]
    pub(crate) fn running_call(&self) -> CallWork {
        let [(chat, job)] = self.jobs[..] else { panic!("{:?} run", self.jobs) };
        match self.tree.work(chat, job, &self.roster) {
            Some(Work::Tool(work, _)) => work,
            other => panic!("{other:?} is no call"),
        }
    }

    pub(crate) fn history_of(&self, chat: ChatId) -> &History {
        self.logs[&chat].fold.history()
    }

    /// The texts of the root's conversation.
    pub(crate) fn texts(&self) -> Vec<&str> {
        self.history_of(self.id).iter().map(Entry::text).collect()
    }

    pub(crate) fn last_text(&self) -> &str {
        self.texts().pop().unwrap_or_default()
    }

    pub(crate) fn is_told_to_plan(&self) -> bool {
        is_told_to_plan(self.history_of(self.id))
    }

    /// The events of one type in a log.
    pub(crate) fn events_of(&self, chat: ChatId, kind: &str) -> Vec<Value> {
        let tag = format!("\"type\":\"{kind}\"");
        let likely = self.logs[&chat].json.iter().filter(|json| json.contains(&tag));
        let events = likely.map(|json| serde_json::from_str::<Value>(json).unwrap());
        events.filter(|event| event["type"] == kind).collect()
    }

    pub(crate) fn events(&self, kind: &str) -> Vec<Value> {
        self.events_of(self.id, kind)
    }

    fn texts_of(&self, kind: &str) -> Vec<String> {
        self.events(kind).iter().map(|event| event["text"].as_str().unwrap().to_owned()).collect()
    }

    pub(crate) fn notices(&self) -> Vec<String> {
        self.texts_of("notice")
    }

    pub(crate) fn returned(&self) -> Vec<String> {
        self.texts_of("message_returned")
    }

    /// The text of a call's one result, which must have this outcome.
    #[track_caller]
    pub(crate) fn result_of(&self, chat: ChatId, call: u64, outcome: CallOutcome) -> String {
        let mut results = self.events_of(chat, "call_finished");
        results.retain(|result| result["call"] == call);
        assert_eq!(results.len(), 1, "call {call} has one result");
        assert_eq!(results[0]["outcome"], json!(outcome), "{}", results[0]);
        results[0]["text"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub(crate) fn result(&self, call: u64, outcome: CallOutcome) -> String {
        self.result_of(self.id, call, outcome)
    }
}
