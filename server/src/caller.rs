//! Who calls, and what the host lets them have.

use std::sync::Arc;
use std::time::Duration;

use oda::{COMMANDS, CommandInfo, Detail, ErrorKind, HiddenDetails, Runtime, Text, Viewer};

use crate::Problem;

const VALID_FOR: Duration = Duration::from_secs(5 * 60);

/// A user of the API.
///
/// By default they get every public agent and every command, and see all of their own chats but
/// [`Detail::Context`] and [`Detail::Setup`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Caller {
    pub(crate) user: Text,
    agents: Option<Arc<[Text]>>,
    commands: Option<Arc<[Text]>>,
    hidden: HiddenDetails,
    pub(crate) reads_metrics: bool,
    pub(crate) valid_for: Option<Duration>,
}

impl Caller {
    /// The user of this name, which owns their chats.
    pub fn new(user: impl Into<Text>) -> Self {
        let hidden = HiddenDetails::default().with(Detail::Context).with(Detail::Setup);
        Self {
            user: user.into(),
            agents: None,
            commands: None,
            hidden,
            reads_metrics: false,
            valid_for: None,
        }
    }

    /// Their name.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// Lets them open chats with these of the public agents only. The first is their default.
    pub fn agents(mut self, names: impl IntoIterator<Item = impl Into<Text>>) -> Self {
        self.agents = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Lets them use these commands only, named without the slash.
    pub fn commands(mut self, names: impl IntoIterator<Item = impl Into<Text>>) -> Self {
        self.commands = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Keeps these from them.
    pub fn hide(mut self, details: impl IntoIterator<Item = Detail>) -> Self {
        self.hidden = details.into_iter().fold(self.hidden, HiddenDetails::with);
        self
    }

    /// Shows them these.
    pub fn show(mut self, details: impl IntoIterator<Item = Detail>) -> Self {
        self.hidden = details.into_iter().fold(self.hidden, HiddenDetails::without);
        self
    }

    /// Lets them read `/metrics`, which counts every user's work.
    pub fn reads_metrics(mut self) -> Self {
        self.reads_metrics = true;
        self
    }

    /// Ends their streams after this long, so that a client has to connect again and the host is
    /// asked again. The default is five minutes, and for [`Tokens`](crate::Tokens) for ever.
    pub fn valid_for(mut self, time: Duration) -> Self {
        self.valid_for = Some(time);
        self
    }

    /// Resolves when what the host said of them can no longer be relied on.
    pub(crate) fn expiry(&self) -> tokio::time::Sleep {
        tokio::time::sleep(self.valid_for.unwrap_or(VALID_FOR))
    }

    pub(crate) fn sees(&self, detail: Detail) -> bool {
        self.viewer().sees(detail)
    }

    /// What decides how events and chats are shown to them. Every route goes through it.
    pub(crate) fn viewer(&self) -> Viewer<'_> {
        Viewer { user: &self.user, hidden: self.hidden }
    }

    /// By name and description, their default first.
    pub(crate) fn open_agents(&self, runtime: &Runtime) -> Vec<(Text, Text)> {
        let public = runtime.public_agents();
        let Some(chosen) = &self.agents else { return public };
        chosen.iter().filter_map(|name| public.iter().find(|(n, _)| n == name).cloned()).collect()
    }

    pub(crate) fn usable_commands(&self) -> impl Iterator<Item = &'static CommandInfo> {
        COMMANDS.iter().filter(|command| {
            self.commands.as_ref().is_none_or(|names| names.iter().any(|n| &**n == command.name))
        })
    }

    /// Refuses a command that is not theirs, as if it did not exist.
    pub(crate) fn check_command(&self, text: &str) -> Result<(), Problem> {
        let Some(name) = self.commands.as_ref().and_then(|_| oda::command_name(text)) else {
            return Ok(());
        };
        if self.usable_commands().any(|command| command.name == name) {
            return Ok(());
        }
        let known: Vec<_> = self.usable_commands().map(|c| format!("/{}", c.name)).collect();
        let detail = match known.is_empty() {
            true => "There are no commands here.".to_owned(),
            false => format!("There is no such command. The commands are {}.", known.join(", ")),
        };
        Err(Problem::of(ErrorKind::CommandRefused, detail))
    }
}
