//! Choosing an agent's next reply from the end of its conversation.
//!
//! The script keeps no state, so it serves any number of chats, across restarts. Each call's id
//! names the step that made it, so the work for a reply does not grow with the conversation.

use std::ops::Range;

use oda::{Reply, Text, ToolCall};

use crate::error::excerpt;

pub(crate) const DELEGATE: &str = "delegate";
pub(crate) const EXIT_PLAN_MODE: &str = "exit_plan_mode";
const KEEP_PLANNING: &str = "The user chose to keep planning";
/// In a call's arguments, stands for the number of its step.
const STEP_NUMBER: &str = "{step}";

pub(crate) fn is_built_in(tool: &str) -> bool {
    [DELEGATE, EXIT_PLAN_MODE, "ask_user", "manage_helpers", "read_output"].contains(&tool)
}

/// A copy for one chat. Real chats do not share their texts, so sharing would understate memory.
pub(crate) fn unshared(text: &str) -> Text {
    text.into()
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Script {
    pub(crate) roles: Vec<Role>,
}

/// The replies of one agent, in order.
#[derive(Debug, Clone)]
pub(crate) struct Role {
    pub(crate) agent: Text,
    /// Where a scenario file names the agent.
    pub(crate) place: Option<Range<usize>>,
    pub(crate) is_helper: bool,
    /// A message that ends with one of these starts it.
    pub(crate) cues: Vec<Text>,
    pub(crate) steps: Vec<Step>,
}

#[derive(Debug, Clone)]
pub(crate) struct Step {
    pub(crate) text: Text,
    pub(crate) calls: Vec<ScriptedCall>,
    pub(crate) repeat: u32,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ScriptedCall {
    pub(crate) tool: Text,
    pub(crate) arguments: Text,
    /// Words that its result must hold.
    pub(crate) expect: Text,
    /// The agent that it delegates to.
    pub(crate) helper: Option<Text>,
    /// Whether its arguments name that agent.
    pub(crate) names_helper: bool,
    /// Where its step is in a scenario file.
    pub(crate) place: Option<Range<usize>>,
    pub(crate) is_background: bool,
    /// Whether its arguments hold [`STEP_NUMBER`].
    is_numbered: bool,
}

/// One message of a conversation, as far as the script cares.
pub(crate) enum Message<'a> {
    User(&'a str),
    /// A reply with no call.
    Answer,
    /// A reply whose first call has this id.
    Calls(&'a str),
    Result(CallEnd, &'a str),
}

/// How a call ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallEnd {
    Done,
    Failed,
    /// It was denied or withdrawn, and the script goes on to its next step.
    NotRun,
    /// A crash hid its outcome, so the script calls again.
    Unknown,
}

impl ScriptedCall {
    pub(crate) fn new(tool: &str, arguments: serde_json::Value, expect: &str) -> Self {
        let arguments: Text = arguments.to_string().into();
        let is_numbered = arguments.contains(STEP_NUMBER);
        Self { tool: tool.into(), arguments, expect: expect.into(), is_numbered, ..Self::default() }
    }
}

impl Step {
    pub(crate) fn say(text: Text) -> Self {
        Self { text, calls: Vec::new(), repeat: 1 }
    }

    pub(crate) fn call(call: ScriptedCall) -> Self {
        Self { text: Text::default(), calls: vec![call], repeat: 1 }
    }
}

impl Role {
    pub(crate) fn new(agent: &str, is_helper: bool, cues: Vec<Text>, steps: Vec<Step>) -> Self {
        Self { agent: agent.into(), place: None, is_helper, cues, steps }
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = &ScriptedCall> {
        self.steps.iter().flat_map(|step| &step.calls)
    }

    /// The step numbered `at`. Past the end, the agent gives its last answer again.
    fn step(&self, at: u64) -> &Step {
        let mut end = 0;
        let found = self.steps.iter().find(|step| {
            end += u64::from(step.repeat);
            at < end
        });
        found.or(self.steps.last()).expect("a role has a step")
    }

    /// The cue for a task, which may hold the number of a step.
    pub(crate) fn cue(task: &str) -> Text {
        task.rsplit(STEP_NUMBER).next().unwrap_or(task).trim_end().into()
    }

    /// The length of its longest cue that `text` ends with. Guidance may come before a cue.
    fn fit(&self, text: &str) -> Option<usize> {
        let text = text.trim_end();
        self.cues.iter().filter(|cue| text.ends_with(&***cue)).map(|cue| cue.len()).max()
    }
}

impl Script {
    pub(crate) fn calls_of(&self, agent: &str) -> impl Iterator<Item = &ScriptedCall> {
        let roles = self.roles.iter().filter(move |role| &*role.agent == agent);
        roles.flat_map(Role::calls)
    }

    /// The reply to a conversation of `length` messages, given newest first, or how it departs from the script.
    pub(crate) fn reply<'a>(
        &self,
        agent: Option<&str>,
        length: usize,
        history: impl Iterator<Item = Message<'a>> + Clone,
    ) -> Result<Reply, String> {
        let (role, at) = self.position(agent, history)?;
        let step = self.roles[role].step(at);
        let mut reply = Reply::say(unshared(&step.text));
        reply.calls.extend(step.calls.iter().enumerate().map(|(nth, call)| {
            let arguments = match call.is_numbered {
                true => call.arguments.replace(STEP_NUMBER, &at.to_string()).into(),
                false => unshared(&call.arguments),
            };
            let mut call = ToolCall::new(call.tool.clone(), arguments);
            call.provider_id = Some(format!("s{role}_{at}_{}", length + nth).into());
            call
        }));
        Ok(reply)
    }

    /// The role that is being played, and the number of its next step.
    fn position<'a>(
        &self,
        agent: Option<&str>,
        history: impl Iterator<Item = Message<'a>> + Clone,
    ) -> Result<(usize, u64), String> {
        let (mut answers, mut cued) = (0, None);
        for item in history.clone() {
            match item {
                Message::Answer => answers += 1,
                Message::Result(..) => {}
                Message::User(text) => {
                    let Some(role) = self.cued_by(agent, text)? else { continue };
                    cued = Some((role, answers));
                    if self.roles[role].is_helper {
                        break;
                    }
                }
                Message::Calls(id) => match (self.parse(id), cued) {
                    // The call is its caller's, whose conversation the helper was shown.
                    (Some((role, _)), Some((own, _))) if role != own => break,
                    (Some((role, at)), _) if answers > 0 => return Ok((role, at + 1 + answers)),
                    (Some((role, at)), _) => {
                        let again = self.check(self.roles[role].step(at), history)?;
                        return Ok((role, at + u64::from(!again)));
                    }
                    (None, _) => break,
                },
            }
        }
        cued.ok_or_else(|| match agent {
            Some(agent) => {
                format!("The scenario has no script for this task of the agent {agent}.")
            }
            None => "The scenario has no script for this conversation.".to_owned(),
        })
    }

    fn cued_by(&self, agent: Option<&str>, text: &str) -> Result<Option<usize>, String> {
        let roles = self.roles.iter().enumerate();
        let played = roles.filter(|(_, role)| agent.is_none_or(|agent| &*role.agent == agent));
        let fits = played.filter_map(|(nth, role)| Some((role.fit(text)?, nth)));
        let Some((best, role)) = fits.clone().max() else { return Ok(None) };
        match fits.filter(|(fit, _)| *fit == best).count() {
            1 => Ok(Some(role)),
            _ => Err("The same words start two agents' scripts, so name each agent's model after \
                the agent."
                .into()),
        }
    }

    fn parse(&self, id: &str) -> Option<(usize, u64)> {
        let mut numbers = id.strip_prefix('s')?.split('_').map(|n| n.parse::<u32>().ok());
        let (role, at) = (numbers.next()?? as usize, numbers.next()??);
        (role < self.roles.len()).then_some((role, at.into()))
    }

    /// Checks the results of `step`, and says whether it must be taken again.
    fn check<'a>(
        &self,
        step: &Step,
        history: impl Iterator<Item = Message<'a>>,
    ) -> Result<bool, String> {
        let mut results = history.map_while(|item| match item {
            Message::Calls(_) => None,
            Message::Result(end, text) => Some(Some((end, text))),
            _ => Some(None),
        });
        let mut again = false;
        for ScriptedCall { tool, expect, .. } in step.calls.iter().rev() {
            let Some((end, text)) = results.find_map(|result| result) else {
                return Err(format!("The call of {tool} got no result."));
            };
            match end {
                CallEnd::Unknown => again = true,
                _ if &**tool == EXIT_PLAN_MODE && text.starts_with(KEEP_PLANNING) => again = true,
                CallEnd::NotRun => {}
                CallEnd::Failed if expect.is_empty() => {
                    return Err(format!("The call of {tool} failed: {}", excerpt(text)));
                }
                _ if text == &**expect || text.contains(&**expect) => {}
                _ => {
                    let (text, expect) = (excerpt(text), excerpt(expect));
                    return Err(format!("{tool} gave {text}, and the script expects {expect}."));
                }
            }
        }
        Ok(again)
    }
}
