//! The faults that a team file shows by itself.

use std::collections::BTreeMap;

use toml::Spanned;

use super::file::{Name, ServerEntry};
use super::source::Source;
use super::{MAIN, Team, TeamError, answer};

const LONGEST_NAME: usize = 64;

impl Team {
    pub(super) fn check_file(&self) -> Result<(), TeamError> {
        let Self { file, source, .. } = self;
        if !file.agents.contains_key(MAIN) {
            return Err(source.error("there is no [agents.main], which chats open with"));
        }
        for name in file.models.keys().chain(file.agents.keys()).chain(file.mcp.keys()) {
            let text = name.get_ref();
            let odd = |c: char| c.is_whitespace() || c.is_control();
            if text.is_empty() || text.len() > LONGEST_NAME || text.contains(odd) {
                let problem = format!("a name is one word of at most {LONGEST_NAME} bytes");
                return Err(source.error_at(name, problem));
            }
        }
        file.limits.check().map_err(|problem| source.error(problem))?;
        self.check_models()?;
        for agent in file.agents.values() {
            known(&agent.model, "model", &file.models, source)?;
            for helper in &agent.helpers {
                known(helper, "agent", &file.agents, source)?;
            }
            for names in [&agent.helpers, &agent.tools] {
                if let Some(at) = (0..names.len()).find(|at| names[..*at].contains(&names[*at])) {
                    let name = &names[at];
                    return Err(source.error_at(name, format!("`{name}` is listed twice")));
                }
            }
            if let Some(schema) = &agent.answer_schema {
                answer::compile(schema, source).map(drop)?;
            }
        }
        for (name, server) in &file.mcp {
            server.check(name, source)?;
        }
        let passed = file.mcp.values().flat_map(|server| &server.pass_env);
        passed.chain(&file.shell.pass_env).try_for_each(|name| source.variable(name).map(drop))
    }
}

pub(super) fn known<T>(
    name: &Name,
    kind: &str,
    defined: &BTreeMap<Name, T>,
    source: &Source,
) -> Result<(), TeamError> {
    if defined.contains_key(name) {
        return Ok(());
    }
    Err(unknown(name, kind, defined.keys().map(|name| name.get_ref().as_str()), source))
}

pub(super) fn unknown<'a>(
    name: &Name,
    kind: &str,
    defined: impl Iterator<Item = &'a str>,
    source: &Source,
) -> TeamError {
    let problem = match defined.collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => format!("unknown {kind} `{name}`. There are no {kind}s"),
        names => format!("unknown {kind} `{name}`. The {kind}s are: {names}"),
    };
    source.error_at(name, problem)
}

/// The URL is not repeated, as it may hold a secret.
fn http_url(url: &Spanned<String>, source: &Source) -> Result<(), TeamError> {
    match reqwest::Url::parse(url.get_ref()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(()),
        _ => Err(source.error_at(url, "the URL must start with http:// or https://, and a host")),
    }
}

impl ServerEntry {
    fn check(&self, name: &Name, source: &Source) -> Result<(), TeamError> {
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
}
