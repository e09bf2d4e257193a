//! From the names in a team file to tools.

use std::sync::Arc;

use futures_util::future::join_all;
use oda_chat::ToolKind;

use super::file::{ASK_USER, AgentEntry, Name, ServerEntry, ToolEntry};
use super::{Team, TeamError};
use crate::mcp::McpServer;
use crate::tool::{Tool, with_traits};
use crate::workspace::{self, Shell};

/// A tool, and the MCP server that it came from.
pub(super) struct Offered<'a> {
    server: Option<&'a Name>,
    tool: Arc<dyn Tool>,
}

impl Offered<'_> {
    fn answers_to(&self, name: &Name) -> bool {
        self.server == Some(name) || *self.tool.spec().name == **name.get_ref()
    }
}

/// Whether `name` is that of `server` or of one of its tools.
fn belongs_to(name: &Name, server: &Name) -> bool {
    let rest = name.get_ref().strip_prefix(server.get_ref());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("__"))
}

impl Team {
    /// The workspace's and the host's tools. The host's may take the place of a built-in one.
    fn local_tools(&self) -> Vec<Arc<dyn Tool>> {
        let entry = &self.file.shell;
        let readable = entry.readable.iter().map(|path| self.source.resolve(path));
        let shell = readable.fold(Shell::new().network(entry.network), Shell::readable);
        let shell = entry.pass_env.iter().map(Name::get_ref).fold(shell, Shell::pass_env);
        let mut tools = workspace::tools_with(shell);
        tools.retain(|tool| self.host_tools.iter().all(|own| own.spec().name != tool.spec().name));
        tools.extend(self.host_tools.iter().cloned());
        tools
    }

    fn granted_names(&self) -> impl Iterator<Item = &Name> {
        self.file.agents.values().flat_map(|agent| &agent.tools)
    }

    /// Checks the tools' names, as far as can be done before MCP servers have listed theirs.
    pub(super) fn check_tools(&self) -> Result<(), TeamError> {
        let Self { file, source, .. } = self;
        let tools = self.local_tools();
        let local: Vec<_> = tools.iter().map(|tool| &*tool.spec().name).chain([ASK_USER]).collect();
        let is_local = |name: &Name| local.contains(&name.get_ref().as_str());
        if let Some(name) = file.mcp.keys().find(|name| is_local(name)) {
            return Err(source.error_at(name, format!("`{name}` is already the name of a tool")));
        }
        for name in self.granted_names().chain(file.tools.keys()) {
            if !is_local(name) && !file.mcp.keys().any(|server| belongs_to(name, server)) {
                let servers = file.mcp.keys().map(|name| name.get_ref().as_str());
                return Err(source.unknown(name, "tool", local.iter().copied().chain(servers)));
            }
        }
        let built_in = workspace::tools();
        for (name, entry) in &file.tools {
            let is_built_in = built_in.iter().any(|tool| *tool.spec().name == **name.get_ref());
            if name.get_ref() == ASK_USER {
                return Err(source.error_at(name, "nothing can be declared of `ask_user`"));
            } else if is_built_in && (entry.read_only.is_some() || entry.idempotent.is_some()) {
                return Err(source.error_at(name, format!("`{name}` takes only the key `asks`")));
            }
        }
        Ok(())
    }

    fn used_servers(&self) -> impl Iterator<Item = (&Name, &ServerEntry)> {
        let is_used = move |server| self.granted_names().any(|name| belongs_to(name, server));
        self.file.mcp.iter().filter(move |(name, _)| self.make_tool.is_none() && is_used(*name))
    }

    /// The servers that some agent uses, ready to start.
    pub(super) fn servers(&self) -> Result<Vec<(&Name, McpServer)>, TeamError> {
        let used = self.used_servers();
        used.map(|(name, entry)| Ok((name, entry.build(name, &self.source)?))).collect()
    }

    /// Checks that each server which the team cannot start without has its folder and its program.
    pub(super) fn check_programs(&self) -> Result<(), TeamError> {
        let mut needed = self.used_servers().filter(|(_, entry)| !entry.optional);
        needed.try_for_each(|(_, entry)| entry.check_program(&self.source))
    }

    /// Every tool, as the file declares it, and why any optional server's are missing.
    pub(super) async fn toolbox(&self) -> Result<(Vec<Offered<'_>>, Vec<TeamError>), TeamError> {
        let local = self.local_tools().into_iter();
        let mut toolbox: Vec<_> = local.map(|tool| Offered { server: None, tool }).collect();
        let (names, servers): (Vec<_>, Vec<_>) = self.servers()?.into_iter().unzip();
        let started = join_all(servers.into_iter().map(McpServer::start)).await;
        let mut warnings = Vec::new();
        for (name, started) in names.into_iter().zip(started) {
            match started.map_err(|error| self.source.error_at(name, error)) {
                Ok(tools) => {
                    toolbox
                        .extend(tools.into_iter().map(|tool| Offered { server: Some(name), tool }));
                }
                Err(error) if self.file.mcp[name].optional => warnings.push(error),
                Err(error) => return Err(error),
            }
        }
        // A server's name sorts before its tools' names, so what is said of one tool wins.
        for (name, entry) in &self.file.tools {
            self.check_offered(name, &toolbox)?;
            for offered in toolbox.iter_mut().filter(|offered| offered.answers_to(name)) {
                offered.tool = entry.declare(offered.tool.clone());
            }
        }
        Ok((toolbox, warnings))
    }

    /// Fails if `name` stands for a tool that its running server does not have.
    fn check_offered(&self, name: &Name, toolbox: &[Offered<'_>]) -> Result<(), TeamError> {
        let of_server = |offered: &&Offered| offered.server.is_some_and(|s| belongs_to(name, s));
        let siblings: Vec<_> = toolbox.iter().filter(of_server).collect();
        if siblings.is_empty() || toolbox.iter().any(|offered| offered.answers_to(name)) {
            return Ok(());
        }
        let names = siblings.iter().map(|offered| &*offered.tool.spec().name);
        Err(self.source.unknown(name, "tool", names))
    }

    pub(super) fn tools_of(
        &self,
        agent: &AgentEntry,
        toolbox: &[Offered<'_>],
    ) -> Result<Vec<Arc<dyn Tool>>, TeamError> {
        let names = agent.tools.iter().filter(|name| name.get_ref() != ASK_USER);
        if let Some(make) = &self.make_tool {
            return Ok(names.map(|name| make(name.get_ref())).collect());
        }
        let mut tools = Vec::new();
        for name in names {
            self.check_offered(name, toolbox)?;
            for Offered { tool, .. } in toolbox.iter().filter(|offered| offered.answers_to(name)) {
                if !tools.iter().any(|has| Arc::ptr_eq(has, tool)) {
                    tools.push(tool.clone());
                }
            }
        }
        Ok(tools)
    }
}

impl ToolEntry {
    fn declare(&self, tool: Arc<dyn Tool>) -> Arc<dyn Tool> {
        let mut traits = tool.traits();
        traits.kind = match (self.read_only, traits.kind) {
            (Some(true), _) => ToolKind::Read,
            (Some(false), ToolKind::Read) => ToolKind::Write,
            (_, kind) => kind,
        };
        traits.idempotent = self.idempotent.unwrap_or(traits.idempotent);
        traits.asks = self.asks.unwrap_or(traits.asks);
        with_traits(tool, traits)
    }
}
