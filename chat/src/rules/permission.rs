//! Whether a tool call runs, asks or is refused. Plan mode has no part in it.

use std::time::Duration;

use super::calls::Target;
use super::{ROOT, Rules};
use crate::access::Permission;
use crate::error::check_depth;
use crate::state::Activity;
use crate::{
    Access, CallId, CallOutcome, Grant, Job, Request, RequestKind, Text, ToolCall, ToolKind,
    ToolTraits, Verdict, Vetting,
};

const UNSEEN: &str =
    "What this changes cannot be shown, as it depends on an earlier call of the step.";

impl Rules<'_> {
    fn access(&self, at: usize) -> Access {
        self.tree.access(at, self.env.roster)
    }

    fn is_granted(&self, call: &ToolCall, kind: ToolKind) -> bool {
        let grants = &self.state(ROOT).grants;
        !grants.is_empty() && grants.contains(&Grant::covering(call, kind))
    }

    pub(super) fn is_read_only_for(&self, at: usize, traits: ToolTraits) -> bool {
        traits.permission(self.access(at)) == Permission::Refuse
    }

    pub(super) fn refuse_if_read_only(
        &mut self,
        at: usize,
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

    /// Clears a new call, or has it looked over. A change of access mode starts this afresh.
    pub(super) fn check_permission(&mut self, at: usize, call: &ToolCall, traits: ToolTraits) {
        let access = self.access(at);
        match self.state(at).call(call.id).map(|call| &call.activity) {
            Some(Activity::Vetting) => return,
            Some(Activity::Cleared(under)) if *under == access => return,
            Some(Activity::Vetted(vetting)) if vetting.access == access => return,
            _ => self.set_activity(at, call.id, Activity::None),
        }
        if self.refuse_if_read_only(at, call, traits) {
            return;
        }
        let asks =
            traits.permission(access) == Permission::Ask && !self.is_granted(call, traits.kind);
        if !asks && traits.kind != ToolKind::Command && !self.env.roster.vets_calls {
            self.set_activity(at, call.id, Activity::Cleared(access));
        } else if self.may_start() {
            self.begin(at, call.id, Activity::Vetting, Job::Vet);
        }
    }

    /// Has every call that was cleared, but has not started, checked again.
    pub(super) fn revoke_clearances(&mut self) {
        for at in 0..self.tree.chats.len() {
            for call in self.state_mut(at).step.iter_mut().flat_map(|step| &mut step.calls) {
                if matches!(call.activity, Activity::Cleared(_)) {
                    call.activity = Activity::None;
                }
            }
            self.stir(at);
        }
    }

    pub(super) fn vetted(&mut self, at: usize, call: CallId, vetting: Box<Vetting>) {
        if self.state(at).call(call).is_some_and(|call| call.activity == Activity::Vetting) {
            self.set_activity(at, call, Activity::Vetted(vetting));
        }
    }

    /// Once all the step's calls are looked over, acts on what was found, so approvals open together.
    pub(super) fn open_approvals(&mut self, at: usize, calls: &[ToolCall]) {
        let Some(step) = &self.state(at).step else { return };
        let any = |test: fn(&Activity) -> bool| step.calls.iter().any(|call| test(&call.activity));
        if any(|a| *a == Activity::Vetting) || !any(|a| matches!(a, Activity::Vetted(_))) {
            return;
        }
        let mut follows_a_change = false;
        for call in calls {
            let target = self.target(at, call);
            let activity = self.state(at).call(call.id).map(|call| &call.activity);
            if let (Some(Activity::Vetted(vetting)), Target::Tool(traits)) = (activity, target) {
                self.rule_on(at, call, traits, (**vetting).clone(), follows_a_change);
            }
            let open = self.state(at).call(call.id).is_some_and(|call| !call.is_finished());
            follows_a_change |= open && target.changes_things();
        }
    }

    pub(super) fn deny_for_host(&mut self, at: usize, call: CallId, reason: &str) {
        let text = format!("The application did not allow this call: {reason}");
        self.finish_call(at, call, CallOutcome::Denied, text);
    }

    fn rule_on(
        &mut self,
        at: usize,
        call: &ToolCall,
        traits: ToolTraits,
        found: Vetting,
        follows_a_change: bool,
    ) {
        let Vetting { access, verdict, diff, warning, error } = found;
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
        let wary = warning.is_some() || traits.permission(access) == Permission::Ask;
        let (decider, reason, within) = match verdict {
            Verdict::Ask { decider, reason, within } => (decider, reason, within),
            Verdict::ByAccess if wary && !self.is_granted(call, traits.kind) => (None, None, None),
            _ => return self.set_activity(at, call.id, Activity::Cleared(access)),
        };
        if self.state(ROOT).opening.unattended {
            let text = format!(
                "{} needs approval, and nobody can give it in this unattended chat. Nothing was \
                 approved, and the call was not run.",
                call.name
            );
            return self.finish_call(at, call.id, CallOutcome::Denied, text);
        }
        let arguments = crate::builtin::arguments(call).and_then(|arguments| {
            check_depth("The JSON of the arguments", &arguments).map_err(|no| no.message)?;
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
