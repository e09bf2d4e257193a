//! Opening requests and taking decisions.

use std::sync::Arc;

use super::Rules;
use super::calls::Callee;
use super::plan_mode::{APPROVED, REVIEW_CLOSED, keep_planning};
use crate::error::check_size;
use crate::tree::{ChatIndex, ROOT};
use crate::{
    CallId, CallOutcome, CallRef, Choice, Decision, Error, ErrorKind, Event, Form, Grant, Request,
    RequestId, RequestKind, Right, Text, ToolResult, authorize,
};

impl Rules<'_> {
    /// A request for the chat's usual decider, with no deadline.
    pub(super) fn request(&self, at: ChatIndex, call: CallId, kind: RequestKind) -> Request {
        let root = self.state(ROOT);
        let helpers = self.tree.lineage(at).filter(|&above| above != ROOT);
        let mut helper_path: Vec<_> =
            helpers.map(|at| self.state(at).opening.agent.clone()).collect();
        helper_path.reverse();
        Request {
            id: RequestId(CallRef { chat: self.state(at).id, call }),
            chat: root.id,
            decider: root.opening.decider.as_ref().unwrap_or(&root.opening.owner).clone(),
            helper_path,
            expires_at_ms: None,
            kind,
        }
    }

    pub(super) fn open_request(&mut self, at: ChatIndex, request: Request, notify: bool) {
        let request = Arc::new(request);
        if at != ROOT {
            self.emit(at, Event::RequestOpened { request: request.clone(), notify: false });
        }
        self.emit(
            ROOT,
            Event::RequestOpened { request, notify: notify && self.env.roster.notifies },
        );
        self.wake(ROOT);
    }

    /// Closes a request in the chat's log and in the asker's, and gives the asker's place.
    pub(super) fn close_request(
        &mut self,
        request: &Request,
        decision: Option<Decision>,
        by: Option<Text>,
    ) -> Option<ChatIndex> {
        let closed = Event::RequestClosed { request: request.id, decision, by };
        let asker = self.tree.find(request.id.0.chat);
        if let Some(helper) = asker.filter(|&at| at != ROOT) {
            self.emit(helper, closed.clone());
        }
        self.emit(ROOT, closed);
        asker.inspect(|&at| self.wake(at))
    }

    pub(super) fn withdraw_request_of(&mut self, at: ChatIndex, call: CallId) {
        let id = RequestId(CallRef { chat: self.state(at).id, call });
        if let Some(request) = self.open(id) {
            self.close_request(&request, None, None);
        }
    }

    fn open(&self, id: RequestId) -> Option<Arc<Request>> {
        self.state(ROOT).requests.iter().find(|request| request.id == id).cloned()
    }

    pub(super) fn expire_approvals(&mut self) {
        let now_ms = self.env.now_ms;
        let is_late =
            |request: &&Arc<Request>| request.expires_at_ms.is_some_and(|at| at <= now_ms);
        while let Some(request) = self.state(ROOT).requests.iter().find(is_late).cloned() {
            if let Some(at) = self.close_request(&request, None, None) {
                let text = "The approval expired unanswered, so nothing was approved and the call was not run.";
                self.finish_call(at, request.id.0.call, CallOutcome::Denied, text);
            }
        }
    }

    /// The first decision wins. The same one again does nothing, and another is a conflict.
    pub(super) fn decide(
        &mut self,
        id: RequestId,
        decision: &Decision,
        by: Option<Text>,
    ) -> Result<(), Error> {
        let root = self.state(ROOT);
        let (open, closed) = (self.open(id), root.closed.iter().rfind(|closed| closed.id == id));
        let (form, decider) = match (&open, closed) {
            (Some(open), _) => (open.form(), &open.decider),
            (None, Some(closed)) => (closed.form, &closed.decider),
            (None, None) => return Err(Error::no_such_request()),
        };
        authorize(by.as_deref(), &root.opening.owner, Right::Decide { decider })?;
        let bytes = decision.text.as_deref().map_or(0, str::len);
        check_size("The text", bytes, "message_bytes", self.limits().message_bytes)?;
        let decision = decision.for_form(form)?;
        match (open, closed.and_then(|closed| closed.decision.as_ref())) {
            (Some(request), _) => self.carry_out(&request, decision, by),
            (None, Some(first)) if *first == decision => {}
            (None, Some(_)) => {
                return Err(
                    ErrorKind::Conflict.because("The request was already decided otherwise.")
                );
            }
            (None, None) => {
                return Err(
                    ErrorKind::Conflict.because("The request was withdrawn or has expired.")
                );
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, request: &Request, decision: Decision, by: Option<Text>) {
        let Some(at) = self.close_request(request, Some(decision.clone()), by) else { return };
        let (call, words) = (request.id.0.call, decision.text.as_deref());
        let (outcome, text) = match (request.form(), decision.choice) {
            (Form::Review, Some(Choice::Approve)) => (CallOutcome::Done, APPROVED.to_owned()),
            (Form::Review, Some(Choice::KeepPlanning)) => (CallOutcome::Done, keep_planning(words)),
            (Form::Review, _) => (CallOutcome::Cancelled, REVIEW_CLOSED.to_owned()),
            (Form::Approval, Some(Choice::Approve)) => return,
            (Form::Approval, Some(Choice::Always)) => return self.grant(at, call),
            (Form::Approval, _) => {
                let reason =
                    words.map(|words| format!(" Their reason: {words}")).unwrap_or_default();
                (
                    CallOutcome::Denied,
                    format!("The user denied this call, so it was not run.{reason}"),
                )
            }
            (Form::Question, None) => (CallOutcome::Done, words.unwrap_or_default().to_owned()),
            (Form::Question, Some(_)) => (
                CallOutcome::Cancelled,
                "The user closed the question without answering.".to_owned(),
            ),
        };
        // A person's own words are never clipped.
        self.record_result(
            at,
            ToolResult { call, outcome, text: text.into(), ..ToolResult::default() },
        );
    }

    fn grant(&mut self, at: ChatIndex, call: CallId) {
        let Some(call) = self.state(at).call(call) else { return };
        let Callee::Tool(traits) = self.callee(at, call) else { return };
        let (grant, mut grants) =
            (Grant::covering(call, traits.kind), self.state(ROOT).grants.clone());
        if !grants.contains(&grant) {
            grants.push(grant);
            self.emit(ROOT, Event::GrantsChanged { grants });
        }
    }
}
