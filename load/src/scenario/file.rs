//! Scenario files.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU32;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use oda::team::TomlFile;
use oda::{COMMANDS, Text, command_name};
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::{MAIN, Reviewers, Scenario, task_of};
use crate::error::invalid;
use crate::mock::script::{
    DELEGATE, EXIT_PLAN_MODE, Role, Script, ScriptedCall, Step, is_built_in,
};
use crate::mock::stub::StubSettings;
use crate::{Behaviour, Error, Span};

type Steps = Vec<Spanned<StepEntry>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScenarioFile {
    agent: Option<Text>,
    messages: Spanned<Vec<Spanned<Text>>>,
    #[serde(default)]
    think: Span,
    #[serde(default)]
    seed: u64,
    model: Option<Spanned<Behaviour>>,
    reviewers: Option<Spanned<Reviewers>>,
    #[serde(default)]
    tools: BTreeMap<Spanned<Text>, StubSettings>,
    #[serde(default)]
    agents: BTreeMap<Spanned<Text>, Steps>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StepEntry {
    say: Option<Text>,
    call: Option<Text>,
    arguments: Option<Map<String, Value>>,
    expect: Option<Text>,
    #[serde(default)]
    calls: Vec<CallEntry>,
    repeat: Option<NonZeroU32>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct CallEntry {
    call: Text,
    arguments: Option<Map<String, Value>>,
    expect: Option<Text>,
}

/// What is wrong, and where in the file.
struct Mistake(Option<Range<usize>>, String);

fn at<T>(place: &Spanned<T>, problem: impl Display) -> Mistake {
    Mistake(Some(place.span()), problem.to_string())
}

impl Scenario {
    /// Reads a scenario file. An error names its line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::from_toml(TomlFile::read(path, "the scenario file").map_err(invalid)?, path)
    }

    /// Like [`Scenario::load`], for the text of the file at `path`.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_toml(TomlFile::new(text, path.as_ref()), path.as_ref())
    }

    fn from_toml(toml: TomlFile, path: &Path) -> Result<Self, Error> {
        let (toml, name) = (Arc::new(toml), path.file_stem().unwrap_or_default().to_string_lossy());
        let name = name.strip_suffix(".scenario").unwrap_or(&name).to_owned();
        let scenario =
            toml.parse::<ScenarioFile>().map_err(invalid)?.into_scenario(name, toml.clone());
        scenario.map_err(|Mistake(place, problem)| invalid(toml.error(place, problem)))
    }
}

impl ScenarioFile {
    fn root(&self) -> &str {
        self.agent.as_deref().unwrap_or(MAIN)
    }

    fn into_scenario(self, name: String, file: Arc<TomlFile>) -> Result<Scenario, Mistake> {
        self.check_settings()?;
        let messages: Vec<Text> =
            self.messages.get_ref().iter().map(|m| m.get_ref().clone()).collect();
        let tasks: Vec<_> = messages.iter().filter_map(|message| task_of(message)).collect();
        let Some(first) = tasks.first() else {
            return Err(at(&self.messages, "there must be a message that the agent answers"));
        };
        let script = self.script(first)?;
        let answer = self.answer(&script, tasks.len())?;
        let calls = || script.roles.iter().flat_map(Role::calls);
        let presents =
            |call: &&ScriptedCall| &*call.tool == EXIT_PLAN_MODE && call.expect.is_empty();
        let plan = calls().find(presents).map(|call| call.place.clone());
        let is_unused = |name: &&Spanned<Text>| calls().all(|call| call.tool != *name.get_ref());
        let unused = self.tools.keys().find(is_unused).filter(|_| !script.roles.is_empty());
        let scenario = Scenario {
            unused_stub: unused.map(|name| (name.get_ref().clone(), name.span())),
            file,
            name,
            is_built_in: false,
            agent: self.agent,
            messages,
            answer,
            parks: false,
            turn_steps: None,
            think: self.think,
            reviewers: self.reviewers.map(Spanned::into_inner).unwrap_or_default(),
            script: Arc::new(script),
            tools: self.tools.into_iter().map(|(name, tool)| (name.into_inner(), tool)).collect(),
            behaviour: self.model.map(Spanned::into_inner).unwrap_or_default(),
            seed: self.seed,
            is_warming_up: Arc::default(),
        };
        if let Some(place) = plan.filter(|_| !scenario.plans()) {
            return Err(Mistake(place, "a plan needs a message that starts with /plan".into()));
        }
        Ok(scenario)
    }

    fn check_settings(&self) -> Result<(), Mistake> {
        if let Some(model) = &self.model {
            model.get_ref().check().map_err(|problem| at(model, problem))?;
        }
        if let Some(reviewers) = &self.reviewers
            && let [0, _, 0, 0] = reviewers.get_ref().weights()
        {
            return Err(at(reviewers, "some reviewers must approve, close or walk away"));
        }
        if let Some(name) = self.tools.keys().find(|name| is_built_in(name.get_ref())) {
            return Err(at(name, format!("`{name}` is built in, and cannot be stubbed")));
        }
        if self.messages.get_ref().len() > u8::MAX.into() {
            return Err(at(&self.messages, "a chat takes at most 255 messages"));
        }
        for message in self.messages.get_ref() {
            let is_unknown = |name: &String| COMMANDS.iter().all(|known| known.name != name);
            if let Some(name) = command_name(message.get_ref()).filter(is_unknown) {
                return Err(at(message, format!("there is no command /{name}")));
            } else if message.get_ref().trim().is_empty() {
                return Err(at(message, "this message is empty"));
            }
        }
        Ok(())
    }

    fn script(&self, first_message: &str) -> Result<Script, Mistake> {
        let mut cues = BTreeMap::from([(Text::from(self.root()), vec![first_message.into()])]);
        let mut roles = Vec::new();
        for (agent, entries) in &self.agents {
            let step = |entry: &Spanned<StepEntry>| {
                self.step(agent.get_ref(), entry, &mut cues).map_err(|why| at(entry, why))
            };
            let steps = entries.iter().map(step).collect::<Result<Vec<_>, _>>()?;
            if steps.last().is_none_or(|last| !last.calls.is_empty()) {
                let problem = format!("the last step of `{agent}` must be a `say` with no call");
                return Err(entries.last().map_or(at(agent, &problem), |last| at(last, &problem)));
            }
            let place = Some(agent.span());
            let (is_helper, agent) = (**agent.get_ref() != *self.root(), agent.get_ref().clone());
            roles.push(Role { agent, place, is_helper, cues: Vec::new(), steps });
        }
        for (role, agent) in roles.iter_mut().zip(self.agents.keys()) {
            let root = self.root();
            role.cues = cues.remove(&role.agent).ok_or_else(|| {
                at(agent, format!("nobody delegates to `{agent}`, and chats open with `{root}`"))
            })?;
        }
        Ok(Script { roles })
    }

    /// Reads a step of `agent`, and adds the tasks that it delegates to `cues`.
    fn step(
        &self,
        agent: &str,
        entry: &Spanned<StepEntry>,
        cues: &mut BTreeMap<Text, Vec<Text>>,
    ) -> Result<Step, String> {
        let StepEntry { say, call, arguments, expect, calls, repeat } = entry.get_ref();
        if call.is_none() && (arguments.is_some() || expect.is_some()) {
            return Err("`arguments` and `expect` need a `call`".into());
        }
        let (arguments, expect) = (arguments.clone(), expect.clone());
        let own = call.clone().map(|call| CallEntry { call, arguments, expect });
        let (text, repeat) = (say.clone().unwrap_or_default(), repeat.map_or(1, NonZeroU32::get));
        let mut step = Step { text, calls: Vec::new(), repeat };
        for CallEntry { call: tool, arguments, expect } in own.into_iter().chain(calls.clone()) {
            let arguments = Value::from(arguments.unwrap_or_default());
            let mut call = ScriptedCall::new(&tool, arguments.clone(), &expect.unwrap_or_default());
            call.place = Some(entry.span());
            if &*tool == DELEGATE {
                let helper = self.helper(agent, arguments["agent"].as_str())?;
                let task =
                    arguments["task"].as_str().ok_or("`delegate` needs the argument `task`")?;
                cues.entry(helper.clone()).or_default().push(Role::cue(task));
                (call.helper, call.names_helper) = (Some(helper), arguments["agent"].is_string());
                call.is_background = arguments["background"] == true;
            }
            step.calls.push(call);
        }
        match step.calls.is_empty() && step.text.trim().is_empty() {
            true => Err("a step needs `say`, `call` or `calls`".into()),
            false => Ok(step),
        }
    }

    /// The scripted agent that a `delegate` of `caller` goes to.
    fn helper(&self, caller: &str, named: Option<&str>) -> Result<Text, String> {
        let names = self.agents.keys().map(Spanned::get_ref);
        let others = names.filter(|name| ***name != *caller && ***name != *self.root());
        let fitting: Vec<_> =
            others.filter(|name| named.is_none_or(|named| ***name == *named)).collect();
        match (&fitting[..], named) {
            ([helper], _) => Ok(Text::clone(helper)),
            (_, Some(name)) if name == caller || name == self.root() => {
                Err(format!("`{name}` would play its script again, without end"))
            }
            (_, Some(name)) => Err(format!("the helper has no script. Add [[agents.{name}]]")),
            ([], None) => Err("the helper has no script. Add [[agents.NAME]]".into()),
            (_, None) => Err("`delegate` needs the argument `agent` here".into()),
        }
    }

    /// What a chat's last reply must be. A background helper's report makes that a matter of timing.
    fn answer(&self, script: &Script, turns: usize) -> Result<Option<Text>, Mistake> {
        let Some(root) = script.roles.iter().find(|role| !role.is_helper) else { return Ok(None) };
        let answers = root.steps.iter().filter(|step| step.calls.is_empty());
        let answers: u64 = answers.map(|step| u64::from(step.repeat)).sum();
        if script.calls_of(&root.agent).any(|call| call.is_background) {
            return Ok(None);
        } else if answers != turns as u64 {
            let problem = format!(
                "each message that starts a turn needs one `say` of `{}` to end it, but there are \
                 {turns} of the first and {answers} of the second",
                root.agent
            );
            return Err(at(&self.messages, problem));
        }
        Ok(root.steps.last().map(|step| step.text.clone()))
    }
}
