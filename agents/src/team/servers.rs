//! The `[mcp]` tables.

use std::num::NonZeroU64;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::Spanned;

use super::file::{Name, ServerEntry, set};
use super::{TeamError, TomlFile};
use crate::mcp::McpServer;

/// As a server's `cwd`, the folder in which Oda was started.
const STARTING_FOLDER: &str = "$PWD";

/// The URL is not repeated, as it may hold a secret.
fn http_url(url: &Spanned<String>, source: &TomlFile) -> Result<(), TeamError> {
    match reqwest::Url::parse(url.get_ref()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(()),
        _ => Err(source.error_at(url, "the URL must start with http:// or https://, and a host")),
    }
}

/// Whether `program` is looked for on the `PATH`.
fn is_bare(program: &Path) -> bool {
    program.iter().count() == 1
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

impl ServerEntry {
    pub(super) fn check(&self, name: &Name, source: &TomlFile) -> Result<(), TeamError> {
        let for_command = !self.args.is_empty()
            || self.cwd.is_some()
            || !self.env.is_empty()
            || !self.pass_env.is_empty();
        let for_url =
            self.token_env.is_some() || !self.headers.is_empty() || !self.headers_env.is_empty();
        let problem = match (&self.command, &self.url) {
            (Some(_), None) if for_url => "has a command, so it takes no token or headers",
            (None, Some(_)) if for_command => "has a url, so it takes no args, cwd or variables",
            (Some(_), None) => return Ok(()),
            (None, Some(url)) => return http_url(url, source),
            _ => "needs either a command or a url",
        };
        Err(source.error_at(name, format!("[mcp.{name}] {problem}")))
    }

    /// Where its command runs. That is not the starting folder unless the file says so: a server
    /// has no sandbox, and `python3 shop.py` must not run a file of whatever workspace is open.
    fn folder(&self, source: &TomlFile) -> PathBuf {
        let given = self.cwd.as_ref().map_or(Path::new("."), |folder| folder.get_ref());
        match given.strip_prefix(STARTING_FOLDER) {
            Ok(rest) => Path::new(".").join(rest),
            Err(_) => source.resolve(given),
        }
    }

    pub(super) fn check_program(&self, source: &TomlFile) -> Result<(), TeamError> {
        let Some(command) = &self.command else { return Ok(()) };
        let (program, folder) = (command.get_ref(), self.folder(source));
        if let Some(cwd) = self.cwd.as_ref().filter(|_| !folder.is_dir()) {
            return Err(source.error_at(cwd, format!("there is no folder {}", folder.display())));
        }
        let problem = if is_bare(program) {
            let path = self.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
            let mut places = path.iter().flat_map(std::env::split_paths);
            let found = places.any(|place| is_program(&folder.join(place).join(program)));
            (!found).then(|| format!("there is no program `{}` on the PATH", program.display()))
        } else {
            let path = source.resolve(program);
            (!is_program(&path)).then(|| format!("there is no program at {}", path.display()))
        };
        problem.map_or(Ok(()), |problem| Err(source.error_at(command, problem)))
    }

    pub(super) fn build(&self, key: &Name, source: &TomlFile) -> Result<McpServer, TeamError> {
        let name = key.get_ref();
        let mut server = match (self.command.as_ref().map(Spanned::get_ref), &self.url) {
            (Some(program), _) if is_bare(program) => McpServer::command(name, program),
            (Some(program), _) => McpServer::command(name, source.resolve(program)),
            (None, url) => McpServer::url(name, url.as_ref().expect("it was checked").get_ref()),
        };
        server = server.args(&self.args).except(&self.except).cwd(self.folder(source));
        for (variable, value) in &self.env {
            server = server.env(variable, value);
        }
        for variable in &self.pass_env {
            server = server.pass_env(variable.get_ref());
        }
        for (header, value) in source.headers(&self.headers, &self.headers_env, key)? {
            server = server.header(header, value);
        }
        if let Some(variable) = &self.token_env {
            let token = source.secret(variable, &format!("the token for {name}"))?;
            server = server.header("authorization", format!("Bearer {token}"));
        }
        let duration = |seconds: NonZeroU64| Duration::from_secs(seconds.get());
        server = set(server, self.start_timeout_seconds.map(duration), McpServer::start_timeout);
        server = set(server, self.call_timeout_seconds.map(duration), McpServer::call_timeout);
        Ok(set(server, self.only.as_ref(), McpServer::only))
    }
}
