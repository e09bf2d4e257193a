//! Following a call to its result, through further rounds or a task.

use std::time::Duration;

use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, ClientRequest,
    CustomRequest, ErrorCode, GetTaskParams, InputRequests, ServerResult, Task, TaskPayload, Tool,
};
use rmcp::service::{Peer, RoleClient};
use scopeguard::ScopeGuard;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::connection::describe;
use super::decode::{TASK_MARK, UNREADABLE};

/// How often a call is sent with the state that the server gave for it.
const MAX_ROUNDS: usize = 32;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_ROUND_PAUSE: Duration = Duration::from_millis(250);
/// The pause between polls of a task whose server suggests none.
const POLL_PAUSE: Duration = Duration::from_millis(500);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum CallError {
    /// The server turned the call down, in these words.
    Refused(String),
    /// Why there is no result. The call may have taken effect.
    Unanswered(String),
}

impl From<ServiceError> for CallError {
    fn from(error: ServiceError) -> Self {
        match error {
            // rmcp also gives an internal error to calls whose session ended under them.
            ServiceError::McpError(error)
                if ![UNREADABLE, ErrorCode::INTERNAL_ERROR].contains(&error.code) =>
            {
                Self::Refused(error.message.into())
            }
            error => Self::unanswered(error),
        }
    }
}

impl CallError {
    /// For an error after the server has begun the work.
    fn unanswered(error: ServiceError) -> Self {
        Self::Unanswered(describe(&error))
    }

    fn needs_input(requests: &InputRequests) -> Self {
        let names = requests.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        Self::Unanswered(format!("it asked for input that Oda cannot give: {names}"))
    }
}

pub(super) fn requires_task(tool: &Tool) -> bool {
    tool.meta.as_ref().is_some_and(|meta| meta.0.contains_key(TASK_MARK))
}

/// Whether the server can be asked to run a call as a task.
pub(super) fn takes_tasks(peer: &Peer<RoleClient>) -> bool {
    peer.peer_info().is_some_and(|info| {
        info.capabilities.experimental.as_ref().is_some_and(|all| all.contains_key(TASK_MARK))
    })
}

/// Makes a call. Dropping the future cancels it at the server.
pub(super) async fn call(
    peer: &Peer<RoleClient>,
    mut request: CallToolRequestParams,
) -> Result<CallToolResult, CallError> {
    let mut pause = SHORTEST_PAUSE;
    for _ in 0..MAX_ROUNDS {
        let response = match peer.call_tool_once(request.clone()).await {
            Err(error) if request.request_state.is_some() => Err(CallError::unanswered(error))?,
            response => response?,
        };
        match response {
            CallToolResponse::Complete(result) => return Ok(result),
            CallToolResponse::Task(created) => return poll(peer, created.task).await,
            CallToolResponse::InputRequired(round) => {
                if let Some(requests) = round.input_requests.filter(|all| !all.is_empty()) {
                    return Err(CallError::needs_input(&requests));
                }
                // Without a state, the server could not tell the next round from a new call.
                let state = round.request_state.ok_or(ServiceError::UnexpectedResponse)?;
                request.request_state = Some(state);
            }
            _ => return Err(ServiceError::UnexpectedResponse.into()),
        }
        sleep(pause).await;
        pause = LONGEST_ROUND_PAUSE.min(pause * 2);
    }
    Err(CallError::Unanswered(format!("it had not finished after {MAX_ROUNDS} rounds")))
}

/// Makes a call as a task of revision 2025-11-25, which the client asks for.
pub(super) async fn call_as_task(
    peer: &Peer<RoleClient>,
    request: CallToolRequestParams,
) -> Result<CallToolResult, CallError> {
    let send = async |method, params| {
        let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
        peer.send_request(request).await.map(|result: ServerResult| json!(result))
    };
    let params = json!({ "name": request.name, "arguments": request.arguments, "task": {} });
    let created = send("tools/call", params).await?;
    let Some(id) = created["task"]["taskId"].as_str() else { return tool_result(created) };
    let running = scopeguard::guard(id.to_owned(), |id| cancel_task(peer, id));
    // The answer to this waits for the task's end.
    let result = send("tasks/result", json!({ "taskId": id })).await;
    let result = result.map_err(CallError::unanswered)?;
    ScopeGuard::into_inner(running);
    tool_result(result)
}

/// Waits for a task of revision 2026-07-28, which the server starts unasked.
async fn poll(peer: &Peer<RoleClient>, mut task: Task) -> Result<CallToolResult, CallError> {
    let running = scopeguard::guard(task.task_id.clone(), |id| cancel_task(peer, id));
    let outcome = loop {
        let polled = peer.get_task(GetTaskParams::new(task.task_id)).await;
        let polled = polled.map_err(CallError::unanswered)?.task;
        match polled.payload {
            TaskPayload::Working => task = polled.task,
            TaskPayload::InputRequired { input_requests } => {
                return Err(CallError::needs_input(&input_requests));
            }
            TaskPayload::Completed { result } => break tool_result(result.into()),
            TaskPayload::Failed { error } => {
                let why = error.get("message").and_then(Value::as_str).unwrap_or("no cause given");
                break Err(CallError::Unanswered(format!("its task failed: {why}")));
            }
            _ => break Err(CallError::Unanswered("its task was cancelled".into())),
        }
        let pause = task.poll_interval_ms.map_or(POLL_PAUSE, Duration::from_millis);
        sleep(pause.max(SHORTEST_PAUSE)).await;
    };
    ScopeGuard::into_inner(running);
    outcome
}

fn tool_result(result: Value) -> Result<CallToolResult, CallError> {
    serde_json::from_value(result).map_err(|_| ServiceError::UnexpectedResponse.into())
}

/// Cancels a task that is given up before its end.
fn cancel_task(peer: &Peer<RoleClient>, id: String) {
    let peer = peer.clone();
    let cancel = async move { peer.cancel_task(CancelTaskParams::new(id)).await };
    if let Ok(tokio) = tokio::runtime::Handle::try_current() {
        tokio.spawn(timeout(CANCEL_TIMEOUT, cancel));
    }
}
