//! An agent's `answer_schema`.

use std::sync::Arc;

use boon::{Compiler, Schemas, SchemeUrlLoader};
use serde_json::Value;
use toml::Spanned;

use super::{TeamError, TomlFile};
use crate::agent::AnswerFormat;
use crate::text::one_line;

const LOCATION: &str = "oda:///answer_schema";
/// How much of what is wrong with an answer the model is told.
const COMPLAINT_BYTES: usize = 4000;

/// Compiles a JSON Schema that is written as a table, or as JSON in a string, into the schema and
/// its check.
pub(super) fn compile(
    given: &Spanned<Value>,
    source: &TomlFile,
) -> Result<AnswerFormat, TeamError> {
    let invalid = |why: String| {
        let why = one_line(&why, COMPLAINT_BYTES);
        source.error_at(given, format!("answer_schema is not a usable JSON Schema: {why}"))
    };
    let schema = match given.get_ref() {
        Value::String(json) => serde_json::from_str(json).map_err(|e| invalid(e.to_string()))?,
        table => table.clone(),
    };
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    // With no loader for any scheme, a reference reaches no file and no server.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let refused = |error| invalid(format!("{error:#}"));
    compiler.add_resource(LOCATION, schema.clone()).map_err(refused)?;
    let compiled = compiler.compile(LOCATION, &mut schemas).map_err(refused)?;

    let check = Arc::new(move |json: &str| {
        let answer: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        schemas.validate(&answer, compiled).map_err(|error| {
            let causes: Vec<_> = error.causes.iter().map(ToString::to_string).collect();
            let mut complaint = causes.join("\n");
            complaint.truncate(complaint.floor_char_boundary(COMPLAINT_BYTES));
            complaint
        })
    });
    Ok(AnswerFormat { schema, check })
}
