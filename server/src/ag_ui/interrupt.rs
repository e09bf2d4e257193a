//! Requests as interrupts, and resume entries as decisions.

use oda::{Chat, ChatView, Decision, ErrorKind, Request, RequestId, RequestKind, Runtime};
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{ResumeEntry, ResumeStatus};
use crate::Problem;
use crate::sse::Frames;

pub(super) fn of(request: &Request, subagent: Option<&str>, shows_call: bool) -> Value {
    let (reason, message, choices, words) = match &request.kind {
        RequestKind::Review { question, plan, .. } => (
            "confirmation",
            format!("{plan}\n\n{question}"),
            &["approve", "keep_planning", "close"][..],
            json!({ "description": "Feedback. A plan that gets any is sent back." }),
        ),
        RequestKind::Approval { tool, arguments, diff, warning, .. } => {
            let notes = [warning, diff].into_iter().flatten().map(|note| format!("\n\n{note}"));
            (
                "tool_call",
                format!("Allow {tool} with {arguments}?{}", notes.collect::<String>()),
                &["approve", "always", "deny"][..],
                json!({ "description": "The reason for a denial." }),
            )
        }
        RequestKind::Question { options, .. } => (
            "input_required",
            request.subject().to_owned(),
            &["close"][..],
            json!({ "description": "The answer.", "examples": options }),
        ),
        _ => ("input_required", request.subject().to_owned(), &["close"][..], json!({})),
    };
    let mut interrupt = json!({
        "id": request.id,
        "reason": reason,
        "message": message,
        "responseSchema": {
            "type": "object",
            "properties": { "choice": { "type": "string", "enum": choices }, "text": words },
            "minProperties": 1,
            "additionalProperties": false,
        },
        "metadata": request,
    });
    interrupt["responseSchema"]["properties"]["text"]["type"] = "string".into();
    if is_approval(request) {
        interrupt["responseSchema"]["required"] = json!(["choice"]);
    }
    if shows_call {
        interrupt["toolCallId"] = json!(request.id.0);
    }
    if let Some(subagent) = subagent {
        interrupt["subagentRunId"] = subagent.into();
    }
    let expiry = request.expires_at_ms.and_then(|ms| i64::try_from(ms).ok());
    if let Some(at) = expiry.and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok()) {
        interrupt["expiresAt"] = at.to_string().into();
    }
    interrupt
}

fn is_approval(request: &Request) -> bool {
    matches!(request.kind, RequestKind::Approval { .. })
}

pub(super) const UNKNOWN: &str =
    "A resume entry names no interrupt of this thread, and was skipped.";

pub(super) fn check_count(entries: &[ResumeEntry]) -> Result<(), Problem> {
    const MOST_ENTRIES: usize = 1_024;
    if entries.len() > MOST_ENTRIES {
        return Err(Problem::invalid(format!("A run resumes at most {MOST_ENTRIES} interrupts.")));
    }
    Ok(())
}

/// Decides the chat's requests. An entry that names none of them is skipped, as the protocol asks.
pub(super) async fn resume(
    runtime: &Runtime,
    chat: &Chat,
    view: &ChatView,
    entries: &[ResumeEntry],
    out: &mut Frames,
) -> Result<(), Problem> {
    check_count(entries)?;
    let mut decisions = Vec::new();
    for ResumeEntry { interrupt_id, status, payload } in entries {
        let id = interrupt_id.parse().ok().filter(|id: &RequestId| id.0.chat.root() == chat.id());
        let Some(id) = id else {
            out.warn(UNKNOWN);
            continue;
        };
        let decision = match (status, view.requests.iter().find(|open| open.id == id)) {
            (ResumeStatus::Resolved, _) => decision(payload)?,
            (ResumeStatus::Cancelled, Some(open)) if is_approval(open) => Decision::deny(""),
            (ResumeStatus::Cancelled, Some(_)) => Decision::close(),
            (ResumeStatus::Cancelled, None) => continue,
        };
        decisions.push((id, decision));
    }
    for (id, decision) in decisions {
        match runtime.decide(id, decision).await {
            Err(error) if error.kind() == ErrorKind::NotFound => out.warn(UNKNOWN),
            decided => decided?,
        }
    }
    Ok(())
}

fn decision(payload: &Value) -> Result<Decision, Problem> {
    let decision = Decision::deserialize(payload).ok().filter(|_| payload.is_object());
    decision.ok_or_else(|| {
        Problem::invalid(
            r#"A resume's payload must fit its responseSchema, as {"choice": "approve"}."#,
        )
    })
}
