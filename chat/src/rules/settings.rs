//! The commands that show or change a chat's settings, and the tools that a client declares.

use super::Rules;
use crate::error::{check_depth, check_size};
use crate::tree::ROOT;
use crate::{Access, Entry, Error, ErrorKind, Event, ToolSpec, check_tool_name};

impl Rules<'_> {
    /// Runs any command but `/plan`, and gives its reply.
    pub(super) fn setting_command(&mut self, name: &str, argument: &str) -> Result<String, Error> {
        let reply = match name {
            "access" => self.access_command(argument),
            "always" => self.always_command(argument),
            "model" => self.model_command(argument),
            _ => {
                self.check_capacity()?;
                self.compact_command(argument)
            }
        };
        reply.map_err(|line| ErrorKind::CommandRefused.because(line))
    }

    fn access_command(&mut self, argument: &str) -> Result<String, String> {
        let ceiling =
            self.profile(ROOT).map_err(|error| error.to_string())?.ceiling.unwrap_or_default();
        if argument.is_empty() {
            let access = self.tree.access(ROOT, self.env.roster);
            return Ok(format!("The access mode is {access}; this agent allows up to {ceiling}."));
        }
        let access: Access = argument.parse()?;
        if access > ceiling {
            return Err(ceiling.as_ceiling_of(&self.state(ROOT).opening.agent));
        }
        if access > self.state(ROOT).access && self.state(ROOT).opening.decider.is_some() {
            return Err(
                "Someone else decides this chat's requests, so its access cannot be raised.".into(),
            );
        }
        self.emit(ROOT, Event::AccessChanged { access });
        self.wake_all();
        Ok(format!("The access mode is now {access}."))
    }

    fn always_command(&mut self, argument: &str) -> Result<String, String> {
        let mut grants = self.state(ROOT).grants.clone();
        let argument = argument.to_lowercase();
        let reply = match argument.split_whitespace().collect::<Vec<_>>()[..] {
            [] if grants.is_empty() => return Ok("Nothing is always allowed in this chat.".into()),
            [] => {
                let list =
                    grants.iter().zip(1..).map(|(grant, number)| format!("{number}. {grant}"));
                return Ok(format!("Always allowed: {}", list.collect::<Vec<_>>().join("; ")));
            }
            ["revoke", "all"] => {
                grants.clear();
                "Nothing is always allowed any more.".to_owned()
            }
            ["revoke", number] => match number.parse::<usize>() {
                Ok(number) if (1..=grants.len()).contains(&number) => {
                    format!("No longer always allowed: {}", grants.remove(number - 1))
                }
                _ => return Err("There is no such entry; /always lists them.".into()),
            },
            _ => return Err("Use /always, /always revoke NUMBER or /always revoke all.".into()),
        };
        self.emit(ROOT, Event::GrantsChanged { grants });
        self.revoke_clearances();
        Ok(reply)
    }

    fn model_command(&mut self, argument: &str) -> Result<String, String> {
        let models = &self.env.roster.models;
        let names = || models.iter().map(|model| &*model.name).collect::<Vec<_>>().join(", ");
        if argument.is_empty() {
            let current = &self.model(ROOT).map_err(|error| error.to_string())?.name;
            return Ok(format!("The model is {current}. The team's models are {}.", names()));
        }
        let Some(model) = models.iter().find(|model| &*model.name == argument) else {
            return Err(format!("There is no such model. The team's models are {}.", names()));
        };
        self.emit(ROOT, Event::ModelChanged { model: model.name.clone() });
        Ok(format!("The model is {} from the next step.", model.name))
    }

    fn compact_command(&mut self, argument: &str) -> Result<String, String> {
        if !argument.is_empty() {
            return Err("/compact takes nothing after it.".into());
        }
        self.profile(ROOT).map_err(|error| error.to_string())?;
        if !self.state(ROOT).history.outline().iter().any(|entry| matches!(entry, Entry::Reply(_)))
        {
            return Ok("There is nothing to compact yet.".into());
        }
        self.emit(ROOT, Event::CompactionRequested);
        Ok(match self.state(ROOT).turn {
            Some(_) => "The conversation will be compacted after this step.".into(),
            None => "Compacting the conversation.".into(),
        })
    }

    pub(super) fn declare_tools(&mut self, tools: Vec<ToolSpec>) -> Result<(), Error> {
        if self.state(ROOT).declared_tools() == tools {
            return Ok(());
        }
        tools.iter().try_for_each(|tool| check_depth("A tool's schema", &tool.parameters))?;
        let bytes = serde_json::to_vec(&tools).map_or(0, |json| json.len());
        check_size("The list of tools", bytes, "message_bytes", self.limits().message_bytes)?;
        let own = &self.profile(ROOT)?.tools;
        let mut names = std::collections::BTreeSet::new();
        for ToolSpec { name, .. } in &tools {
            check_tool_name(name).map_err(|reason| ErrorKind::Invalid.because(reason))?;
            if own.contains_key(name) || !names.insert(name) {
                return Err(ErrorKind::Invalid.because(format!("The tool name {name} is taken.")));
            }
        }
        self.emit(ROOT, Event::ToolsDeclared { tools: tools.into() });
        Ok(())
    }
}
