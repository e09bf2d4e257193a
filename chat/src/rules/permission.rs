//! Whether a tool call runs, asks or is refused. Plan mode has no part in it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::calls::Callee;
use super::{Rules, builtin};
use crate::error::check_depth;
use crate::tree::{CallPhase, ChatIndex, ROOT};
use crate::{
    Access, CallId, CallOutcome, Grant, Permission, Precheck, Request, RequestKind, Text, ToolCall,
    ToolKind, ToolTraits, Verdict,
};

const UNSEEN: &str =
    "What this changes cannot be shown, as it depends on an earlier call of the step.";

/// Makes a string of each number in `json` that `value` has rounded, so that a person sees what runs.
fn keep_digits(value: &mut Value, json: &str) {
    const FLOAT_DIGITS: usize = 17;
    let digits =
        || json.bytes().take_while(|byte| !b"eE".contains(byte)).filter(u8::is_ascii_digit).count();
    match value {
        Value::Number(number) if number.is_f64() && digits() > FLOAT_DIGITS => *value = json.into(),
        Value::Array(items) => {
            let written: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
            items.iter_mut().zip(written).for_each(|(item, json)| keep_digits(item, json.get()));
        }
        Value::Object(members) => {
            let written: BTreeMap<String, &RawValue> =
                serde_json::from_str(json).unwrap_or_default();
            written.iter().for_each(|(name, json)| keep_digits(&mut members[name], json.get()));
        }
        _ => {}
    }
}

impl Rules<'_> {
    pub(super) fn access(&self, at: ChatIndex) -> Access {
        self.tree.access(at, self.env.roster)
    }

    fn is_granted(&self, call: &ToolCall, kind: ToolKind) -> bool {
        let grants = &self.state(ROOT).grants;
        !grants.is_empty() && grants.contains(&Grant::covering(call, kind))
    }

    pub(super) fn is_read_only_for(&self, at: ChatIndex, traits: ToolTraits) -> bool {
        traits.permission(self.access(at)) == Permission::Refuse
    }

    pub(super) fn refuse_if_read_only(
        &mut self,
        at: ChatIndex,
        call: &ToolCall,
        traits: ToolTraits,
    ) -> bool {
        let refused = self.is_read_only_for(at, traits);
        if refused {
            let text =
                format!("{} was not run, because this chat's access mode is read_only.", call.name);
            self.finish_call(at, call.id, CallOutcome::Denied, text);
        }
        refused
    }

    /// Refuses a new call, clears it to run, or starts its precheck.
    pub(super) fn check_permission(&mut self, at: ChatIndex, call: &ToolCall, traits: ToolTraits) {
        let access = self.access(at);
        if self.refuse_if_read_only(at, call, traits) {
            return;
        }
        let asks =
            traits.permission(access) == Permission::Ask && !self.is_granted(call, traits.kind);
        if !asks && traits.kind != ToolKind::Command && !self.env.roster.prechecks_calls {
            self.tree[at].set_call_phase(call.id, CallPhase::Cleared(access));
        } else if self.may_start() {
            self.start_job(at, call.id, CallPhase::Prechecking);
        }
    }

    /// Has every call that was cleared, but has not started, checked again.
    pub(super) fn revoke_clearances(&mut self) {
        for at in self.tree.indexes() {
            for phase in &mut self.tree[at].calls {
                if matches!(phase, CallPhase::Cleared(_)) {
                    *phase = CallPhase::New;
                }
            }
        }
        self.wake_all();
    }

    pub(super) fn prechecked(&mut self, at: ChatIndex, call: CallId, found: Box<Precheck>) {
        if matches!(self.call_phase(at, call), CallPhase::Prechecking) {
            self.tree[at].set_call_phase(call, CallPhase::Prechecked(found));
        }
    }

    /// Once all the step's prechecks have ended, acts on what they found, so approvals open together.
    pub(super) fn open_approvals(&mut self, at: ChatIndex, calls: &[ToolCall]) {
        let any = |test: fn(&CallPhase) -> bool| self.tree[at].calls.iter().any(test);
        if any(|call| matches!(call, CallPhase::Prechecking))
            || !any(|call| matches!(call, CallPhase::Prechecked(_)))
        {
            return;
        }
        let mut follows_a_change = false;
        for call in calls {
            let callee = self.callee(at, call);
            if let (CallPhase::Prechecked(found), Callee::Tool(traits)) =
                (self.call_phase(at, call.id), callee)
            {
                self.clear_deny_or_ask(at, call, traits, (**found).clone(), follows_a_change);
            }
            follows_a_change |=
                callee.is_change() && !matches!(self.call_phase(at, call.id), CallPhase::Finished);
        }
    }

    pub(super) fn deny_for_host(&mut self, at: ChatIndex, call: CallId, reason: &str) {
        let text = format!("The application did not allow this call: {reason}");
        self.finish_call(at, call, CallOutcome::Denied, text);
    }

    fn clear_deny_or_ask(
        &mut self,
        at: ChatIndex,
        call: &ToolCall,
        traits: ToolTraits,
        found: Precheck,
        follows_a_change: bool,
    ) {
        let Precheck { access, verdict, diff, warning, error } = found;
        if let Verdict::Deny(reason) = &verdict {
            return self.deny_for_host(at, call.id, reason);
        }
        let unseen = error.is_some().then(|| UNSEEN.into());
        match error {
            // An earlier call may yet mend the cause, as by creating the file that this one edits.
            Some(error) if !follows_a_change || traits.kind == ToolKind::Command => {
                return self.fail_call(at, call.id, error);
            }
            _ => {}
        }
        let needs_approval = warning.is_some() || traits.permission(access) == Permission::Ask;
        let (decider, reason, within) = match verdict {
            Verdict::Ask { decider, reason, within } => (decider, reason, within),
            Verdict::ByAccess if needs_approval && !self.is_granted(call, traits.kind) => {
                (None, None, None)
            }
            _ => return self.tree[at].set_call_phase(call.id, CallPhase::Cleared(access)),
        };
        if self.state(ROOT).opening.unattended {
            let text = format!(
                "{} needs approval, and nobody can give it in this unattended chat. Nothing was \
                 approved, and the call was not run.",
                call.name
            );
            return self.finish_call(at, call.id, CallOutcome::Denied, text);
        }
        let arguments = builtin::arguments(call).and_then(|mut arguments| {
            check_depth("The JSON of the arguments", &arguments)
                .map_err(|error| error.to_string())?;
            keep_digits(&mut arguments, &call.arguments);
            Ok(arguments)
        });
        let arguments = match arguments {
            Ok(arguments) => arguments,
            Err(error) => return self.fail_call(at, call.id, error),
        };
        let warnings: Vec<Text> = [reason, warning, unseen].into_iter().flatten().collect();
        let warning = (!warnings.is_empty()).then(|| warnings.join(" ").into());
        let kind = RequestKind::Approval { tool: call.name.clone(), arguments, diff, warning };
        let usual = self.request(at, call.id, kind);
        let within = within.or(self.limits().approval_seconds.map(Duration::from_secs));
        let within_ms = within.map(|within| u64::try_from(within.as_millis()).unwrap_or(u64::MAX));
        let request = Request {
            decider: decider.unwrap_or(usual.decider),
            expires_at_ms: within_ms.map(|ms| self.env.now_ms.saturating_add(ms)),
            ..usual
        };
        self.open_request(at, request, true);
    }
}

impl Grant {
    /// The grant that would cover `call`.
    pub(super) fn covering(call: &ToolCall, kind: ToolKind) -> Self {
        #[derive(Deserialize)]
        struct Arguments {
            command: Text,
        }
        let command = || match serde_json::from_str::<Arguments>(&call.arguments) {
            Ok(arguments) => arguments.command,
            Err(_) => call.arguments.clone(),
        };
        Self { tool: call.name.clone(), command: (kind == ToolKind::Command).then(command) }
    }
}
