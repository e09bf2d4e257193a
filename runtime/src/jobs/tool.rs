//! Checking a call before it runs, and running it.

use oda_agents::internal::{cancellation, tool_context};
use oda_agents::tool::{Preview, Tool, ToolContext, ToolError, ToolOutput};
use oda_chat::{CallEnd, CallWork, PartialOutput, Precheck, Text, ToolCall, Verdict};
use tracing::Span;
use tracing::field::Empty;

use super::scope::{Scope, guarded};
use crate::services::hooks::ToolUse;

pub(super) fn span(step: &Span, call: &ToolCall) -> Span {
    tracing::info_span!(
        parent: step,
        "tool",
        otel.name = format_args!("execute_tool {}", call.name),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = &*call.name,
        gen_ai.tool.call.id = %call.id,
        gen_ai.tool.type = "function",
        otel.status_code = Empty,
        error.type = Empty,
    )
}

/// Marks a tool's span as failed when dropped, so that a call which is stopped counts too.
struct SpanStatus {
    span: Span,
    error_type: Option<&'static str>,
}

impl Drop for SpanStatus {
    fn drop(&mut self) {
        if let Some(error_type) = self.error_type {
            self.span.record("otel.status_code", "ERROR").record("error.type", error_type);
        }
    }
}

fn prepare<'a>(scope: &'a Scope, work: &mut CallWork) -> (&'a dyn Tool, ToolContext) {
    let (call, protected) = (work.call(), scope.services.protected.clone());
    let tool =
        scope.member().tools.get(&call.name).expect("the rules start only the agent's tools");
    let mut context = tool_context(scope.chat.clone(), call.id, work.access, protected);
    context.receipts = std::mem::take(&mut work.receipts);
    context.unmade_changes = std::mem::take(&mut work.unmade_changes);
    context.approved_diff = work.approved.as_ref().and_then(|approved| approved.diff());
    context.result_bytes = work.result_bytes;
    (&**tool, context)
}

async fn preview(
    tool: &dyn Tool,
    call: &ToolCall,
    context: &ToolContext,
) -> Result<Preview, String> {
    match guarded(async { tool.preview(&call.arguments, context).await }).await {
        Ok(previewed) => previewed.map_err(|error| error.to_string()),
        Err(()) => Err("The tool panicked before it ran.".into()),
    }
}

fn tool_use(call: &ToolCall, context: &ToolContext) -> ToolUse {
    ToolUse { tool: call.name.clone(), arguments: call.arguments.clone(), context: context.clone() }
}

/// The host hears first, so that a call which it denies does not even read for its preview.
pub(super) async fn precheck(scope: &Scope, mut work: CallWork) -> Precheck {
    let (tool, context) = prepare(scope, &mut work);
    let (call, mut found) = (work.call(), Precheck { access: work.access, ..Precheck::default() });
    if let Some(hook) = &scope.services.hooks.before_tool {
        let verdict = guarded(async { hook(tool_use(call, &context)).await }).await;
        found.verdict = verdict.unwrap_or_else(|()| Verdict::Deny("its check panicked.".into()));
    }
    if !matches!(found.verdict, Verdict::Deny(_)) {
        match preview(tool, call, &context).await {
            Ok(Preview { diff, warning, .. }) => {
                (found.diff, found.warning) = (diff.map(Text::from), warning.map(Text::from))
            }
            Err(error) => found.error = Some(error.into()),
        }
    }
    found
}

pub(super) async fn run(scope: &Scope, mut work: CallWork, partial: PartialOutput) -> CallEnd {
    let mut status = SpanStatus { span: Span::current(), error_type: Some("stopped") };
    let (tool, mut context) = prepare(scope, &mut work);
    // The hook could not see the output of a stopped call, and may be there to redact it.
    if scope.services.hooks.after_tool.is_none() {
        context.partial = partial;
    }
    let end = check_and_call(scope, tool, &work, &context).await;
    status.error_type = matches!(end, CallEnd::Failed(_)).then_some("tool_error");
    end
}

async fn check_and_call(
    scope: &Scope,
    tool: &dyn Tool,
    work: &CallWork,
    context: &ToolContext,
) -> CallEnd {
    let call = work.call();
    if let Some(approved) = &work.approved {
        let now = preview(tool, call, context).await;
        if let Err(error) =
            now.and_then(|now| approved.check(now.diff.as_deref(), now.warning.as_deref()))
        {
            return CallEnd::Failed(error.into());
        }
    }
    if !scope.services.still_holds(scope.lease) {
        // Another node may have the tree by now. This one is about to drop it, and the job with it.
        return std::future::pending().await;
    }
    let cancels = cancellation(context).drop_guard_ref();
    let panicked = |what| {
        Err(ToolError::new(format!("{what} panicked. The call may have had part of its effect.")))
    };
    let result = guarded(async { tool.call(&call.arguments, context).await }).await;
    let mut result = result.unwrap_or_else(|()| panicked("The tool"));
    if let Some(hook) = &scope.services.hooks.after_tool {
        let original =
            result.as_ref().ok().map(|output| (output.text.clone(), output.receipt.clone()));
        let seen = guarded(async { hook((tool_use(call, context), result)).await }).await;
        result = seen.unwrap_or_else(|()| panicked("The check of its result"));
        // A receipt vouches for the tool's own text, so it holds only if the model gets all of that.
        if let Ok(output) = &mut result {
            let kept = original.filter(|(text, _)| output.text.contains(&**text));
            output.receipt = kept.and_then(|(_, receipt)| receipt);
        }
    }
    cancels.disarm();
    match result {
        Ok(ToolOutput { deferred: true, .. }) => CallEnd::Deferred,
        Ok(ToolOutput { text, files, receipt, .. }) => CallEnd::Done(text, files, receipt),
        Err(error) => CallEnd::Failed(error.to_string().into()),
    }
}
