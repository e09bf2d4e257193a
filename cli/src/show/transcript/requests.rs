//! The open requests of a transcript, and which of them is being answered.

use std::sync::Arc;

use oda::{Decision, Request, RequestId, RequestKind};

use super::{REVIEW_TOOL, Transcript};
use crate::show::{Tone, request};

impl Transcript {
    pub(crate) fn open_requests(&self) -> usize {
        self.open.len()
    }

    /// The request that an answer is for.
    pub(crate) fn presented(&self) -> Option<&Arc<Request>> {
        self.open.front().filter(|request| Some(request.id) == self.presented)
    }

    /// Shows the first open request, and gives it, unless it has been shown.
    pub(crate) fn present(&mut self) -> Option<Arc<Request>> {
        let request = self.open.front().filter(|_| self.presented().is_none())?.clone();
        self.presented = Some(request.id);
        self.card(&request);
        Some(request)
    }

    /// Has the next open request presented, or the only one again.
    pub(crate) fn next_request(&mut self) {
        self.open.rotate_left(self.open.len().min(1));
        self.presented = None;
    }

    pub(crate) fn list_open_requests(&mut self) {
        self.open.clone().iter().for_each(|request| self.card(request));
    }

    fn card(&mut self, request: &Request) {
        self.gap();
        self.add_lines(&request::card(request, self.paint));
    }

    pub(super) fn closed(&mut self, id: RequestId, decision: Option<&Decision>) {
        let at = self.open.iter().position(|request| request.id == id);
        let Some(request) = at.and_then(|at| self.open.remove(at)) else { return };
        let is_review = matches!(request.kind, RequestKind::Review { .. });
        if self.presented.take_if(|shown| *shown == id).is_none() {
            if decision.is_none() && !is_review {
                return;
            }
            self.card(&request);
        }
        if is_review {
            // The call's result, which comes next, says how a review ended.
            self.calls.insert(id.0.call, REVIEW_TOOL.into());
        } else {
            self.say(Tone::Notice, &request::outcome(decision));
        }
    }
}
