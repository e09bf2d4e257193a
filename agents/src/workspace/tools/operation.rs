//! What the file tools share: reading their arguments, and running on a blocking thread.

use std::marker::PhantomData;

use async_trait::async_trait;
use oda_chat::{Asks, ToolKind, ToolSpec, ToolTraits};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::tool::{Preview, Tool, ToolContext, ToolError, ToolOutput, read_arguments, schema_of};
use crate::workspace::boundary::Root;

/// The arguments of a file tool, and the blocking work that they ask for.
pub(crate) trait Operation: JsonSchema + DeserializeOwned + Send + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const KIND: ToolKind = ToolKind::Read;

    fn preview(self, _root: &Root) -> Result<Preview, ToolError> {
        Ok(Preview::default())
    }

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError>;
}

pub(crate) struct FileTool<O> {
    spec: ToolSpec,
    operation: PhantomData<fn(O)>,
}

impl<O: Operation> FileTool<O> {
    pub(crate) fn new() -> Self {
        let spec = ToolSpec::new(O::NAME, O::DESCRIPTION, schema_of::<O>());
        Self { spec, operation: PhantomData }
    }
}

#[async_trait]
impl<O: Operation> Tool for FileTool<O> {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits::new(O::KIND, Asks::ByAccess, O::KIND == ToolKind::Read)
    }

    async fn preview(&self, arguments: &str, context: &ToolContext) -> Result<Preview, ToolError> {
        let (operation, _) = read_arguments::<O>(arguments, &self.spec.parameters, O::KIND)?;
        in_workspace(context, |root| operation.preview(root)).await
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, ToolError> {
        let (operation, ignored) = read_arguments::<O>(arguments, &self.spec.parameters, O::KIND)?;
        ignored.report(in_workspace(context, |root| operation.run(root)).await)
    }
}

/// Opens the caller's workspace and does `work` in it, on a thread that may block.
pub(super) async fn in_workspace<T: Send + 'static>(
    context: &ToolContext,
    work: impl FnOnce(&Root) -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    let context = context.clone();
    let working = tokio::task::spawn_blocking(move || work(&Root::open(context)?));
    working.await.map_err(ToolError::new)?
}
