//! The tools of Model Context Protocol servers, over standard streams or Streamable HTTP.
//!
//! Needs the Cargo feature `mcp`, and Unix.

mod call;
mod connection;
mod decode;
mod events;
mod http;
mod monitor;
mod numbers;
mod output;
mod repair;
mod server;
mod stdio;
mod tool;

use std::sync::Arc;

use crate::tool::Tool;
use connection::Connection;
use monitor::Monitor;
use tool::McpTool;

pub use server::McpServer;

/// A server that could not be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("The MCP server {server} {problem}.")]
#[non_exhaustive]
pub struct McpError {
    /// The server's name.
    pub server: String,
    /// What went wrong. It holds no secret that the server was given.
    pub problem: String,
}

impl McpServer {
    /// Connects, and gives its tools, named `server__tool`. Any number of agents and chats can
    /// share them. The server is restarted whenever it fails, and ends when the last is dropped.
    ///
    /// Each counts as a write, whatever the server says of it, until it is declared otherwise
    /// [`with_traits`](crate::tool::with_traits).
    pub async fn start(self) -> Result<Vec<Arc<dyn Tool>>, McpError> {
        let failed = |problem| McpError { server: self.name.clone(), problem };
        let (connection, mut offered) =
            Connection::open(&self).await.map_err(|why| failed(format!("did not start: {why}")))?;
        let names: Vec<_> = offered.iter().map(|tool| tool.name.to_string()).collect();
        let mut filtered = self.only.iter().flatten().chain(&self.except);
        if let Some(unknown) = filtered.find(|name| !names.contains(name)) {
            let names = names.join(", ");
            return Err(failed(format!("has no tool {unknown}. Its tools are: {names}")));
        }
        let listed = offered.clone();
        let named = |names: &[String], tool: &str| names.iter().any(|name| name == tool);
        offered.retain(|tool| {
            self.only.as_ref().is_none_or(|only| named(only, &tool.name))
                && !named(&self.except, &tool.name)
        });
        if !call::takes_tasks(&connection.peer) {
            for tool in offered.extract_if(.., |tool| call::requires_task(tool)) {
                let (server, tool) = (&self.name, &*tool.name);
                tracing::warn!(
                    server,
                    tool,
                    "MCP tool is left out: it needs tasks, which its server lacks"
                );
            }
        }
        let (monitor, running) = Monitor::start(self, connection, listed);
        let running = Arc::new(running);
        let tools = offered.into_iter().map(|tool| McpTool::new(&monitor, &running, tool));
        Ok(tools.map(|tool| Arc::new(tool) as Arc<dyn Tool>).collect())
    }
}
