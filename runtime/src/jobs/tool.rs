//! Looking a call over, and running it.

use oda_agents::internal::{cancellation, tool_context};
use oda_agents::tool::{Preview, Tool, ToolContext, ToolError, ToolOutput};
use oda_chat::{Access, CallEnd, Shown, Text, ToolCall, Verdict, Vetting};
use tracing::Span;

use super::{Scope, guarded};
use crate::ToolUse;

pub(super) fn span(step: &Span, call: &ToolCall) -> Span {
    tracing::info_span!(
        parent: step,
        "tool",
        otel.name = format_args!("execute_tool {}", call.name),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = &*call.name,
        gen_ai.tool.call.id = call.id.0,
    )
}

fn prepare<'a>(scope: &'a Scope, call: &ToolCall, access: Access) -> (&'a dyn Tool, ToolContext) {
    let tool = scope.member.as_ref().and_then(|member| member.tools.get(&call.name));
    let context = tool_context(scope.chat.clone(), call.id, access, scope.shared.protected.clone());
    (&**tool.expect("the rules start only the tools of the agent"), context)
}

fn tool_use(call: &ToolCall, context: &ToolContext) -> ToolUse {
    ToolUse { tool: call.name.clone(), arguments: call.arguments.clone(), context: context.clone() }
}

/// The host hears first, so that a call which it denies does not even read for its preview.
pub(super) async fn vet(scope: &Scope, call: &ToolCall, access: Access) -> Vetting {
    let (tool, context) = prepare(scope, call, access);
    let mut vetting = Vetting { access, ..Vetting::default() };
    if let Some(hook) = &scope.shared.hooks.before_tool {
        let verdict = guarded(async { hook(tool_use(call, &context)).await }).await;
        vetting.verdict = verdict.unwrap_or_else(|()| Verdict::Deny("its check panicked.".into()));
    }
    if !matches!(vetting.verdict, Verdict::Deny(_)) {
        match guarded(async { tool.preview(&call.arguments, &context).await }).await {
            Ok(Ok(Preview { diff, warning, .. })) => {
                (vetting.diff, vetting.warning) = (diff.map(Text::from), warning.map(Text::from))
            }
            Ok(Err(error)) => vetting.error = Some(error.to_string().into()),
            Err(()) => vetting.error = Some("The tool panicked before it ran.".into()),
        }
    }
    vetting
}

pub(super) async fn run(
    scope: &Scope,
    call: &ToolCall,
    access: Access,
    shown: Option<&Shown>,
) -> CallEnd {
    let (tool, context) = prepare(scope, call, access);
    if let Some(shown) = shown {
        let checked = match guarded(async { tool.preview(&call.arguments, &context).await }).await {
            Ok(Ok(Preview { diff, warning, .. })) => {
                shown.check(diff.as_deref(), warning.as_deref())
            }
            Ok(Err(error)) => Err(error.to_string()),
            Err(()) => Err("The tool panicked before it ran.".into()),
        };
        if let Err(error) = checked {
            return CallEnd::Failed(error.into());
        }
    }
    if !scope.shared.still_holds(scope.lease) {
        // Another node may have the tree by now. This one is about to drop it, and the job with it.
        return std::future::pending().await;
    }
    let cancels = cancellation(&context).drop_guard_ref();
    let panicked = |what| {
        Err(ToolError::new(format!("{what} panicked. The call may have had part of its effect.")))
    };
    let result = guarded(async { tool.call(&call.arguments, &context).await }).await;
    let mut result = result.unwrap_or_else(|()| panicked("The tool"));
    if let Some(hook) = &scope.shared.hooks.after_tool {
        let seen = guarded(async { hook((tool_use(call, &context), result)).await }).await;
        result = seen.unwrap_or_else(|()| panicked("The check of its result"));
    }
    cancels.disarm();
    match result {
        Ok(ToolOutput { deferred: true, .. }) => CallEnd::Deferred,
        Ok(ToolOutput { text, files, .. }) => CallEnd::Done(text, files),
        Err(error) => CallEnd::Failed(error.to_string().into()),
    }
}
