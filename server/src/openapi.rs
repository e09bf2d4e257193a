//! The OpenAPI document. aide derives it from the types that each handler takes and returns.

use aide::OperationOutput;
use aide::axum::ApiRouter;
use aide::generate::{GenContext, in_context};
use aide::openapi::{MediaType, OpenApi, Operation, ReferenceOr, Response, SchemaObject};
use aide::operation::{ParamLocation, parameters_from_schema};
use aide::transform::TransformOperation;
use axum::Router;
use axum::http::header;
use axum::routing::get;
use bytes::Bytes;
use schemars::generate::SchemaSettings;
use schemars::{Schema, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::request::KEY_BYTES;
use crate::{Problem, problem};

/// The router that `routes` builds, with its document at `/openapi.json`.
pub(crate) fn document<S: Clone + Send + Sync + 'static>(
    routes: fn() -> ApiRouter<S>,
) -> Router<S> {
    let build = move || {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        in_context(|context| context.schema = settings.into_generator());
        let mut api = OpenApi::deserialize(&json!({
            "openapi": "3.1.0",
            "info": { "title": "Oda", "version": env!("CARGO_PKG_VERSION") },
            // Relative to the document, so that it holds under any prefix.
            "servers": [{ "url": "./" }],
            "security": [{ "token": [] }],
            "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } } },
        }))
        .expect("this is an OpenAPI document");
        let router = routes().finish_api(&mut api);
        let json =
            Bytes::from(serde_json::to_vec(&api).expect("the document has string keys only"));
        router.route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], json)))
    };
    // aide collects schemas in a thread-local, which the host may be using for its own document.
    std::thread::spawn(build).join().expect("the routes are valid")
}

/// Adds what the types leave out: the path's parameters, a POST's idempotency key, and the problems
/// that any route may answer with.
pub(crate) fn describe<'a>(
    mut operation: TransformOperation<'a>,
    path: &str,
) -> TransformOperation<'a> {
    for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
        operation =
            with_parameter(operation, ParamLocation::Path, name, json!({ "type": "string" }));
    }
    if operation.inner_mut().request_body.is_some() {
        let key = json!({
            "description": "A repeat under the same key does nothing and gets the first answer.",
            "type": "string",
            "pattern": format!("^[\\t -~]{{1,{KEY_BYTES}}}$"),
        });
        operation = with_parameter(operation, ParamLocation::Header, "Idempotency-Key", key);
    }
    let answers =
        operation.inner_mut().responses.iter_mut().flat_map(|it| it.responses.values_mut());
    for answer in
        answers.filter_map(ReferenceOr::as_item_mut).filter(|it| it.description.is_empty())
    {
        answer.description = "It succeeded.".into();
    }
    let (refused, failed) =
        ("The request was refused.", "The server is overloaded, stopping or failing.");
    operation
        .response_range_with::<4, Problem, _>(|response| response.description(refused))
        .response_range_with::<5, Problem, _>(|response| response.description(failed))
}

/// Adds a parameter, which is required only if it is in the path.
pub(crate) fn with_parameter<'a>(
    mut operation: TransformOperation<'a>,
    location: ParamLocation,
    name: &str,
    schema: Value,
) -> TransformOperation<'a> {
    let required = Vec::from_iter((location == ParamLocation::Path).then_some(name));
    let object = json_schema!({ "properties": { name: schema }, "required": required });
    let parameters = in_context(|context| parameters_from_schema(context, object, location));
    operation.inner_mut().parameters.extend(parameters.into_iter().map(ReferenceOr::Item));
    operation
}

/// A response with a body of this media type and schema.
pub(crate) fn response(description: &str, media_type: &str, json_schema: Schema) -> Response {
    let schema = Some(SchemaObject { json_schema, external_docs: None, example: None });
    let content = [(media_type.into(), MediaType { schema, ..MediaType::default() })].into();
    Response { description: description.into(), content, ..Response::default() }
}

#[doc(hidden)]
impl OperationOutput for Problem {
    type Inner = Self;

    fn operation_response(context: &mut GenContext, _: &mut Operation) -> Option<Response> {
        Some(response("", problem::MEDIA_TYPE, context.schema.subschema_for::<Self>()))
    }
}
