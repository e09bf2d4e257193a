//! Tools whose schema comes from the type of their function's argument.

use std::sync::Arc;

use async_trait::async_trait;
use oda_chat::{Asks, ToolKind, ToolSpec, ToolTraits};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::arguments::report_ignored;
use super::{
    IntoToolOutput, Preview, Tool, ToolContext, ToolError, ToolOutput, parse_arguments,
    read_arguments,
};

type Running<T> = std::pin::Pin<Box<dyn Future<Output = Result<T, ToolError>> + Send>>;
type Handler<T> =
    dyn Fn(&FnTool, &str, &ToolContext) -> Result<Running<T>, ToolError> + Send + Sync;

/// A [`Tool`] made by [`tool`] or [`tool_with_context`].
#[derive(Clone)]
#[must_use]
pub struct FnTool {
    spec: ToolSpec,
    traits: ToolTraits,
    takes_nothing: bool,
    preview: Arc<Handler<Preview>>,
    run: Arc<Handler<ToolOutput>>,
}

/// Makes a tool of an async function. The argument's type gives the schema, and its doc comments
/// the descriptions.
///
/// It counts as a write, and so asks for approval by default, until it is declared
/// [`read_only`](FnTool::read_only) or [`never_asks`](FnTool::never_asks).
///
/// The argument is a struct with named fields, or `()` for a tool that takes nothing. A runtime
/// does not start with a tool whose argument cannot be a JSON object.
///
/// A call with an argument that the type does not know is refused. A read-only tool runs, and its
/// result says what was ignored.
///
/// The closure is cloned for each call, so keep what calls share in an `Arc`, or in a handle such
/// as a connection pool:
///
/// ```
/// # use oda_agents as oda;
/// use std::sync::Arc;
///
/// use oda::tool::tool;
/// use tokio::sync::Mutex;
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Refund {
///     /// The number on the receipt.
///     order: u32,
/// }
///
/// let refunded = Arc::new(Mutex::new(Vec::new()));
/// let refund = tool("refund", "Refund an order.", async move |refund: Refund| {
///     refunded.lock().await.push(refund.order);
///     "Refunded."
/// });
/// ```
pub fn tool<A, F>(
    name: &str,
    description: &str,
    run: impl FnOnce(A) -> F + Clone + Send + Sync + 'static,
) -> FnTool
where
    A: JsonSchema + DeserializeOwned,
    F: Future<Output: IntoToolOutput> + Send + 'static,
{
    FnTool::new(name, description, move |arguments, _| run.clone()(arguments))
}

/// Like [`tool`], for a function that also wants to know who calls.
pub fn tool_with_context<A, F>(
    name: &str,
    description: &str,
    run: impl FnOnce(A, ToolContext) -> F + Clone + Send + Sync + 'static,
) -> FnTool
where
    A: JsonSchema + DeserializeOwned,
    F: Future<Output: IntoToolOutput> + Send + 'static,
{
    FnTool::new(name, description, move |arguments, context| {
        run.clone()(arguments, context.clone())
    })
}

impl FnTool {
    fn new<A, F>(
        name: &str,
        description: &str,
        run: impl Fn(A, &ToolContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: JsonSchema + DeserializeOwned,
        F: Future<Output: IntoToolOutput> + Send + 'static,
    {
        let mut parameters = schema_of::<A>();
        // A model always sends an object, so `()` is offered as an empty one and read from `null`.
        let takes_nothing = parameters["type"] == "null";
        if takes_nothing {
            parameters = serde_json::json!({ "type": "object", "properties": {} });
        }
        Self {
            spec: ToolSpec::new(name, description, parameters),
            traits: ToolTraits::default(),
            takes_nothing,
            preview: Arc::new(|tool, arguments, _| {
                tool.read::<A>(arguments)?;
                Ok(Box::pin(async { Ok(Preview::default()) }))
            }),
            run: Arc::new(move |tool, arguments, context| {
                let (arguments, ignored) = tool.read(arguments)?;
                let running = run(arguments, context);
                Ok(Box::pin(
                    async move { report_ignored(&ignored, running.await.into_tool_output()) },
                ))
            }),
        }
    }

    /// Previews a call with `preview`, which takes the same arguments as the tool.
    #[cfg(feature = "workspace")]
    pub(crate) fn preview_with<A, F>(mut self, preview: fn(A, ToolContext) -> F) -> Self
    where
        A: DeserializeOwned + 'static,
        F: Future<Output = Result<Preview, ToolError>> + Send + 'static,
    {
        self.preview = Arc::new(move |tool, arguments, context| {
            Ok(Box::pin(preview(tool.read(arguments)?.0, context.clone())))
        });
        self
    }

    fn read<A: DeserializeOwned>(&self, arguments: &str) -> Result<(A, String), ToolError> {
        let (schema, kind) = (&self.spec.parameters, self.traits.kind);
        if self.takes_nothing {
            let (IgnoredAny, ignored) = read_arguments(arguments, schema, kind)?;
            return Ok((parse_arguments("null")?, ignored));
        }
        read_arguments(arguments, schema, kind)
    }

    /// Declares that it changes nothing: it runs without asking, beside other reads.
    pub fn read_only(mut self) -> Self {
        self.traits.kind = ToolKind::Read;
        self
    }

    /// Declares that a call which a crash interrupted may run again.
    pub fn idempotent(mut self) -> Self {
        self.traits.idempotent = true;
        self
    }

    /// Makes it ask a person in every access mode.
    pub fn always_asks(mut self) -> Self {
        self.traits.asks = Asks::Always;
        self
    }

    /// Lets it run without asking, though it changes things.
    pub fn never_asks(mut self) -> Self {
        self.traits.asks = Asks::Never;
        self
    }
}

#[async_trait]
impl Tool for FnTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        self.traits
    }

    async fn preview(&self, arguments: &str, context: &ToolContext) -> Result<Preview, ToolError> {
        (self.preview)(self, arguments, context)?.await
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, ToolError> {
        (self.run)(self, arguments, context)?.await
    }
}

/// The JSON Schema of `T`, in the plain form that model servers take.
pub fn schema_of<T: JsonSchema>() -> serde_json::Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    if schema.get("type").is_some_and(|kind| kind == "object") {
        schema.ensure_object().entry("properties").or_insert_with(|| serde_json::json!({}));
    }
    schema.to_value()
}
