//! The desk's tools as an MCP server on stdin and stdout.

mod handover;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use self::handover::Handover;
use crate::database::is_corrupt;
use crate::desk::{Call, Desk, Tool};

/// Clients give up on a call after a minute.
const DEADLINE: Duration = Duration::from_secs(49);

/// Serves until the client leaves. Each call opens the desk afresh, and so follows the config.
pub async fn serve(open: impl Fn() -> Result<Desk> + Send + Sync + 'static) -> Result<()> {
    let handover = Arc::new(Handover::default());
    let transport = handover.stdio();
    match (Server { open: Box::new(open), handover }).serve(transport).await {
        Ok(server) => Ok(server.waiting().await.map(drop)?),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

struct Server {
    open: Box<dyn Fn() -> Result<Desk> + Send + Sync>,
    handover: Arc<Handover>,
}

impl Server {
    async fn answer(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<String> {
        let (tool, arguments) =
            match Tool::resolve(&request.name, request.arguments.unwrap_or_default())? {
                Call::Answered(text) => return Ok(text),
                Call::Of(tool, arguments) => (tool, arguments),
            };
        self.handover.settle().await;
        let desk = (self.open)()?;
        if tool.signature.publishes {
            return Ok(tool.call(&desk, arguments).await?.text);
        }
        let mut call = tokio::spawn(async move { (tool.call(&desk, arguments).await, desk) });
        let (told, desk) = tokio::select! {
            called = &mut call => called?,
            // The call goes on, so that a slow download is there for the next one.
            () = tokio::time::sleep(DEADLINE) => {
                return Ok("still running; the mailbox is slow to answer, so call again".into());
            }
            _ = context.ct.run_until_cancelled(self.handover.client_left()) => {
                call.abort();
                bail!("the call was cancelled");
            }
        };
        let told = told?;
        self.handover.promise(context.id, desk, told.read);
        Ok(told.text)
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("kbmail", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools =
            Tool::listed().map(|tool| rmcp::model::Tool::new(tool.name, tool.about, tool.schema()));
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    /// Every failure is a result, which the model gets to read.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match self.answer(request, context).await {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(error) if is_corrupt(&error) => CallToolResult::error(vec![ContentBlock::text(
                "a database in kbmail's home is damaged; `kbmail status` rebuilds the index",
            )]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
        };
        Ok(result.into())
    }
}
