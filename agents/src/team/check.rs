//! The faults that a team file shows by itself.

use super::file::{MAIN, TeamFile};
use super::{TeamError, TomlFile, answer, models};

const LONGEST_NAME: usize = 64;

pub(super) fn check_file(file: &TeamFile, source: &TomlFile) -> Result<(), TeamError> {
    if !file.agents.contains_key(MAIN) {
        return Err(source.error(None, "there is no [agents.main], which chats open with"));
    }
    for name in file.models.keys().chain(file.agents.keys()).chain(file.mcp.keys()) {
        let text = name.get_ref();
        let odd = |c: char| c.is_whitespace() || c.is_control();
        if text.is_empty() || text.len() > LONGEST_NAME || text.contains(odd) {
            let problem = format!("a name is one word of at most {LONGEST_NAME} bytes");
            return Err(source.error_at(name, problem));
        }
    }
    file.limits.check().map_err(|problem| source.error(None, problem))?;
    models::check(&file.models, source)?;
    for agent in file.agents.values() {
        source.known(&agent.model, "model", &file.models)?;
        for helper in &agent.helpers {
            source.known(helper, "agent", &file.agents)?;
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
