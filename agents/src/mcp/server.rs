//! The settings of one server.

use std::path::PathBuf;
use std::time::Duration;

/// How to reach an MCP server, and which of its tools to use.
///
/// ```no_run
/// # use oda_agents as oda;
/// # async fn example() -> Result<(), oda::mcp::McpError> {
/// use oda::mcp::McpServer;
///
/// let server = McpServer::command("files", "mcp-server-filesystem").args(["."]);
/// let tools = server.except(["move_file"]).start().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct McpServer {
    pub(super) name: String,
    pub(super) address: Address,
    pub(super) args: Vec<String>,
    pub(super) folder: Option<PathBuf>,
    pub(super) env: Vec<(String, String)>,
    pub(super) passed_env: Vec<String>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) only: Option<Vec<String>>,
    pub(super) except: Vec<String>,
    pub(super) start_timeout: Duration,
    pub(super) call_timeout: Duration,
}

#[derive(Clone)]
pub(super) enum Address {
    Command(PathBuf),
    Url(String),
}

fn strings(items: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl McpServer {
    /// A server that runs as a child process, outside any sandbox.
    pub fn command(name: impl Into<String>, program: impl Into<PathBuf>) -> Self {
        Self::new(name.into(), Address::Command(program.into()))
    }

    /// A server that speaks Streamable HTTP.
    pub fn url(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self::new(name.into(), Address::Url(url.into()))
    }

    fn new(name: String, address: Address) -> Self {
        Self {
            name,
            address,
            args: Vec::new(),
            folder: None,
            env: Vec::new(),
            passed_env: Vec::new(),
            headers: Vec::new(),
            only: None,
            except: Vec::new(),
            start_timeout: Duration::from_secs(30),
            call_timeout: Duration::MAX,
        }
    }

    /// Adds arguments to its command.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<String>>) -> Self {
        self.args.extend(strings(args));
        self
    }

    /// Sets the folder in which its command runs.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Sets an environment variable for its command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Gives its command one of the runtime's environment variables.
    pub fn pass_env(mut self, name: impl Into<String>) -> Self {
        self.passed_env.push(name.into());
        self
    }

    /// Sends a header with every request to its URL.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Uses only these of its tools, by the names that it gives them.
    pub fn only(mut self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        self.only = Some(strings(tools));
        self
    }

    /// Leaves out these of its tools, by the names that it gives them.
    pub fn except(mut self, tools: impl IntoIterator<Item: Into<String>>) -> Self {
        self.except.extend(strings(tools));
        self
    }

    /// Sets how long it may take to start, or to show that it is alive. The default is 30 seconds.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.start_timeout = timeout;
        self
    }

    /// Gives up on its calls sooner than the runtime's limit for all tools would.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.call_timeout = timeout;
        self
    }

    /// `text` as one line, without any secret that the server was given.
    pub(super) fn scrub(&self, text: &str) -> String {
        const SHORTEST_SECRET: usize = 4;
        let given = self.env.iter().chain(&self.headers).map(|(_, value)| value.clone());
        let passed = self.passed_env.iter().filter_map(|name| std::env::var(name).ok());
        let mut text = text.to_owned();
        for value in given.chain(passed) {
            // A header may hold a scheme before its token.
            let secret = value.split_whitespace().last().unwrap_or_default();
            if secret.len() >= SHORTEST_SECRET {
                text = text.replace(&value, "[redacted]").replace(secret, "[redacted]");
            }
        }
        let is_url = |word: &str| word.contains("http://") || word.contains("https://");
        let words = text.split_whitespace().map(|word| match is_url(word) {
            true if matches!(self.address, Address::Url(_)) => "[redacted]",
            _ => word,
        });
        words.collect::<Vec<_>>().join(" ").trim_end_matches('.').to_owned()
    }
}
