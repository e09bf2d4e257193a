//! A router that describes itself: each route is added together with its OpenAPI operation, and
//! the schemas come from the types that its handler reads and writes.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::{Method, header};
use axum::routing::{MethodFilter, get, on};
use bytes::Bytes;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::api::App;
use crate::session::KEY_BYTES;
use crate::{Problem, problem, sse};

pub(crate) struct Routes {
    router: Router<Arc<App>>,
    paths: Value,
    schemas: SchemaGenerator,
}

/// The description of the route that was just added.
pub(crate) struct Operation<'a> {
    json: &'a mut Value,
    schemas: &'a mut SchemaGenerator,
}

impl Routes {
    pub(crate) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    pub(crate) fn add<T: 'static>(
        &mut self,
        method: Method,
        path: &str,
        handler: impl Handler<T, Arc<App>>,
    ) -> Operation<'_> {
        let filter = MethodFilter::try_from(method.clone()).expect("the method is a standard one");
        self.router = std::mem::take(&mut self.router).route(path, on(filter, handler));

        let problem = json!({ "schema": self.schemas.subschema_for::<Problem>() });
        let refusal =
            |words| json!({ "description": words, "content": { problem::MEDIA_TYPE: problem } });
        let json = &mut self.paths[path][method.as_str().to_lowercase()];
        *json = json!({
            "parameters": [],
            "responses": {
                "4XX": refusal("The request was refused."),
                "5XX": refusal("The server is overloaded, stopping or failing."),
            },
        });
        let mut operation = Operation { json, schemas: &mut self.schemas };
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            operation.parameter(name, "path", json!({ "type": "string" }));
        }
        if method == Method::POST {
            let key = json!({
                "description": "A repeat under the same key does nothing and gets the first answer.",
                "type": "string",
                "pattern": format!("^[\\t -~]{{1,{KEY_BYTES}}}$"),
            });
            operation.parameter("Idempotency-Key", "header", key);
        }
        operation
    }

    /// The router, with `/openapi.json`.
    pub(crate) fn finish(mut self) -> Router<Arc<App>> {
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "Oda", "version": env!("CARGO_PKG_VERSION") },
            // Relative to the document, so that it holds under any prefix.
            "servers": [{ "url": "./" }],
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            },
        });
        let response =
            ([(header::CONTENT_TYPE, "application/json")], Bytes::from(document.to_string()));
        self.router.route("/openapi.json", get(move || std::future::ready(response.clone())))
    }
}

impl Operation<'_> {
    pub(crate) fn named(self, id: &str, summary: &str) -> Self {
        (self.json["operationId"], self.json["summary"]) = (id.into(), summary.into());
        self
    }

    /// It needs no token.
    pub(crate) fn public(self) -> Self {
        self.json["security"] = json!([]);
        self
    }

    pub(crate) fn header(mut self, name: &str, schema: Value) -> Self {
        self.parameter(name, "header", schema);
        self
    }

    /// Each field of `T` is an optional query parameter.
    pub(crate) fn query<T: JsonSchema>(mut self) -> Self {
        let schema = T::json_schema(self.schemas).to_value();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let mut field = field.clone();
            // A query has no null: leaving the parameter out stands for it.
            if let Some(kind) = field.pointer("/type/0").cloned() {
                field["type"] = kind;
            }
            self.parameter(name, "query", field);
        }
        self
    }

    pub(crate) fn body<T: JsonSchema>(self) -> Self {
        let required = T::json_schema(self.schemas).get("required").is_some();
        let content =
            json!({ "application/json": { "schema": self.schemas.subschema_for::<T>() } });
        self.json["requestBody"] = json!({ "required": required, "content": content });
        self
    }

    pub(crate) fn json<T: JsonSchema>(self, status: u16) {
        self.answer::<T>(status, "application/json", "It succeeded.");
    }

    pub(crate) fn answer<T: JsonSchema>(self, status: u16, media_type: &str, description: &str) {
        let content = json!({ media_type: { "schema": self.schemas.subschema_for::<T>() } });
        self.json["responses"][status.to_string()] =
            json!({ "description": description, "content": content });
    }

    pub(crate) fn no_content(self) {
        self.json["responses"]["204"] = json!({ "description": "It succeeded." });
    }

    /// It answers with server-sent events, whose data is the JSON of a `T`.
    pub(crate) fn events<T: JsonSchema>(self) {
        let data = json!({
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": self.schemas.subschema_for::<T>(),
        });
        let properties = json!({ "id": { "type": "string" }, "data": data });
        let content = json!({ sse::MEDIA_TYPE: { "schema": { "type": "object", "properties": properties } } });
        self.json["responses"]["200"] =
            json!({ "description": "Server-sent events.", "content": content });
    }

    fn parameter(&mut self, name: &str, place: &str, mut schema: Value) {
        let mut parameter = json!({ "name": name, "in": place, "required": place == "path" });
        if let Some(words) = schema.as_object_mut().and_then(|schema| schema.remove("description"))
        {
            parameter["description"] = words;
        }
        parameter["schema"] = schema;
        self.json["parameters"].as_array_mut().expect("parameters are a list").push(parameter);
    }
}
