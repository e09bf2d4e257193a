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
pub(crate) fn own(text: &str) -> Text {
    text.into()
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Script {
    pub(crate) parts: Vec<Part>,
}

/// The replies of one agent, in order.
#[derive(Debug, Clone)]
pub(crate) struct Part {
    pub(crate) agent: Text,
    /// Where a scenario file names the agent.
    pub(crate) place: Option<Range<usize>>,
    pub(crate) is_helper: bool,
    /// How the messages that start it end.
    pub(crate) cues: Vec<Text>,
    pub(crate) steps: Vec<Step>,
}

#[derive(Debug, Clone)]
pub(crate) struct Step {
    pub(crate) text: Text,
    pub(crate) calls: Vec<Call>,
    pub(crate) repeat: u32,
}

#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub(crate) tool: Text,
    pub(crate) arguments: Text,
    /// Words that its result must hold.
    pub(crate) expect: Text,
    /// The agent that it delegates to.
    pub(crate) helper: Option<Text>,
    pub(crate) names_helper: bool,
    /// Where its step is in a scenario file.
    pub(crate) place: Option<Range<usize>>,
    pub(crate) is_background: bool,
    pub(crate) is_numbered: bool,
}

/// One message of a conversation, as far as the script cares.
pub(crate) enum Seen<'a> {
    User(&'a str),
    Said,
    /// A reply whose first call has this id.
    Called(&'a str),
    Result(Heard, &'a str),
}

/// What became of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Heard {
    Done,
    Failed,
    /// It was denied or withdrawn, which a script takes in its stride.
    NotRun,
    /// A crash hid its outcome, so the script calls again.
    Unknown,
}

impl Call {
    pub(crate) fn new(tool: &str, arguments: serde_json::Value, expect: &str) -> Self {
        let arguments: Text = arguments.to_string().into();
        let is_numbered = arguments.contains(STEP_NUMBER);
        Self {
            tool: tool.into(),
            arguments,
            expect: expect.into(),
            helper: None,
            names_helper: false,
            place: None,
            is_background: false,
            is_numbered,
        }
    }
}

impl Step {
    pub(crate) fn say(text: Text) -> Self {
        Self { text, calls: Vec::new(), repeat: 1 }
    }

    pub(crate) fn call(call: Call) -> Self {
        Self { text: Text::default(), calls: vec![call], repeat: 1 }
    }
}

impl Part {
    pub(crate) fn calls(&self) -> impl Iterator<Item = &Call> {
        self.steps.iter().flat_map(|step| &step.calls)
    }

    /// The step numbered `at`. Past the end, the agent gives its last answer again.
    fn step(&self, at: u64) -> &Step {
        let mut end = 0;
        let found = self.steps.iter().find(|step| {
            end += u64::from(step.repeat);
            at < end
        });
        found.or(self.steps.last()).expect("a part has a step")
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
    pub(crate) fn calls_of(&self, agent: &str) -> impl Iterator<Item = &Call> {
        let parts = self.parts.iter().filter(move |part| &*part.agent == agent);
        parts.flat_map(Part::calls)
    }

    /// The reply to a conversation of `length` messages, given newest first, or how it strayed.
    pub(crate) fn reply<'a>(
        &self,
        agent: Option<&str>,
        length: usize,
        seen: impl Iterator<Item = Seen<'a>> + Clone,
    ) -> Result<Reply, String> {
        let (part, at) = self.place(agent, seen)?;
        let step = self.parts[part].step(at);
        let mut reply = Reply::say(own(&step.text));
        reply.calls.extend(step.calls.iter().enumerate().map(|(nth, call)| {
            let arguments = match call.is_numbered {
                true => call.arguments.replace(STEP_NUMBER, &at.to_string()).into(),
                false => own(&call.arguments),
            };
            let mut call = ToolCall::new(call.tool.clone(), arguments);
            call.provider_id = Some(format!("s{part}_{at}_{}", length + nth).into());
            call
        }));
        Ok(reply)
    }

    /// The part that is being played, and the number of its next step.
    fn place<'a>(
        &self,
        agent: Option<&str>,
        seen: impl Iterator<Item = Seen<'a>> + Clone,
    ) -> Result<(usize, u64), String> {
        let (mut answers, mut cued) = (0, None);
        for item in seen.clone() {
            match item {
                Seen::Said => answers += 1,
                Seen::Result(..) => {}
                Seen::User(text) => {
                    let Some(part) = self.cued_by(agent, text)? else { continue };
                    cued = Some((part, answers));
                    if self.parts[part].is_helper {
                        break;
                    }
                }
                Seen::Called(id) => match (self.parse(id), cued) {
                    // The call is its caller's, whose conversation the helper was shown.
                    (Some((part, _)), Some((own, _))) if part != own => break,
                    (Some((part, at)), _) if answers > 0 => return Ok((part, at + 1 + answers)),
                    (Some((part, at)), _) => {
                        let again = self.check(self.parts[part].step(at), seen)?;
                        return Ok((part, at + u64::from(!again)));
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
        let parts = self.parts.iter().enumerate();
        let played = parts.filter(|(_, part)| agent.is_none_or(|agent| &*part.agent == agent));
        let fits = played.filter_map(|(nth, part)| Some((part.fit(text)?, nth)));
        let Some((best, part)) = fits.clone().max() else { return Ok(None) };
        match fits.filter(|(fit, _)| *fit == best).count() {
            1 => Ok(Some(part)),
            _ => Err("The same words start two agents' scripts, so name each agent's model after \
                the agent."
                .into()),
        }
    }

    fn parse(&self, id: &str) -> Option<(usize, u64)> {
        let mut numbers = id.strip_prefix('s')?.split('_').map(|n| n.parse::<u32>().ok());
        let (part, at) = (numbers.next()?? as usize, numbers.next()??);
        (part < self.parts.len()).then_some((part, at.into()))
    }

    /// Checks the results of `step`, and says whether it must be taken again.
    fn check<'a>(&self, step: &Step, seen: impl Iterator<Item = Seen<'a>>) -> Result<bool, String> {
        let mut results = seen.map_while(|item| match item {
            Seen::Called(_) => None,
            Seen::Result(heard, text) => Some(Some((heard, text))),
            _ => Some(None),
        });
        let mut again = false;
        for Call { tool, expect, .. } in step.calls.iter().rev() {
            let Some((heard, text)) = results.find_map(|result| result) else {
                return Err(format!("The call of {tool} got no result."));
            };
            match heard {
                Heard::Unknown => again = true,
                _ if &**tool == EXIT_PLAN_MODE && text.starts_with(KEEP_PLANNING) => again = true,
                Heard::NotRun => {}
                Heard::Failed if expect.is_empty() => {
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
