//! Looking a call over, and running it.

use oda_agents::internal::{cancellation, tool_context};
use oda_agents::tool::{Preview, Tool, ToolContext, ToolError, ToolOutput};
use oda_chat::{Access, CallEnd, Shown, State, Text, ToolCall, ToolKind, Verdict, Vetting};
use tracing::Span;
use tracing::field::Empty;

use super::{Scope, guarded};
use crate::ToolUse;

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

fn tool_of<'a>(scope: &'a Scope, call: &ToolCall) -> &'a dyn Tool {
    let tool = scope.member.as_ref().and_then(|member| member.tools.get(&call.name));
    &**tool.expect("the rules start only the tools of the agent")
}

pub(super) fn context(
    scope: &Scope,
    state: &State,
    call: &ToolCall,
    access: Access,
) -> ToolContext {
    let mut context =
        tool_context(scope.chat.clone(), call.id, access, scope.shared.protected.clone());
    // The roster's copy of the traits is read, since no code of the host's runs on this thread.
    let profile = scope.shared.roster.agents.get(&scope.chat.agent);
    let is_change = |call: &ToolCall| {
        profile
            .and_then(|profile| profile.tools.get(&call.name))
            .is_some_and(|traits| traits.kind != ToolKind::Read)
    };
    if is_change(call) {
        context.receipts = state.receipts(call.id, is_change);
    }
    context
}

fn tool_use(call: &ToolCall, context: &ToolContext) -> ToolUse {
    ToolUse { tool: call.name.clone(), arguments: call.arguments.clone(), context: context.clone() }
}

/// The host hears first, so that a call which it denies does not even read for its preview.
pub(super) async fn vet(scope: &Scope, call: &ToolCall, context: ToolContext) -> Vetting {
    let tool = tool_of(scope, call);
    let mut vetting = Vetting { access: context.access, ..Vetting::default() };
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
    context: ToolContext,
    shown: Option<&Shown>,
) -> CallEnd {
    let mut status = SpanStatus { span: Span::current(), error_type: Some("stopped") };
    let end = check_and_call(scope, call, context, shown).await;
    status.error_type = matches!(end, CallEnd::Failed(_)).then_some("tool_error");
    end
}

async fn check_and_call(
    scope: &Scope,
    call: &ToolCall,
    context: ToolContext,
    shown: Option<&Shown>,
) -> CallEnd {
    let tool = tool_of(scope, call);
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
        let original =
            result.as_ref().ok().map(|output| (output.text.clone(), output.receipt.clone()));
        let seen = guarded(async { hook((tool_use(call, &context), result)).await }).await;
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
