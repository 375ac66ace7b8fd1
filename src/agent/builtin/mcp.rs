//! MCP servers. Each is started, or connected to, when the model first needs it.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rmcp::model::{CallToolRequestParams, Tool};
use rmcp::service::{RunningService, RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, Transport};
use rmcp::{RoleClient, ServiceExt};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::run::Run;
use crate::agent::launch::{Launcher, Process, Program};
use crate::agent::{AgentFiles, Network, quote};
use crate::home::{RunnerConfig, ServerConfig};
use crate::model::Arguments;
use crate::network;

/// `npx` and `uvx` may have to download it first.
const START: Duration = Duration::from_secs(120);

pub struct Server {
    config: ServerConfig,
    origin: Origin,
    /// A failure is kept too, so that a dead server is waited for only once.
    connection: OnceCell<Result<Connection, String>>,
}

pub enum Origin {
    /// `kbmail mcp`, which takes the model's paths from the workspace and loads no code from it.
    Kbmail,
    Config,
    /// With the plugin's folder.
    Plugin(PathBuf),
}

struct Connection {
    client: RunningService<RoleClient, ()>,
    tools: Vec<Tool>,
}

impl Server {
    pub fn new(config: ServerConfig, origin: Origin) -> Self {
        Self { config, origin, connection: OnceCell::new() }
    }

    pub async fn tools(&self, run: &Run<'_>) -> Result<&[Tool]> {
        Ok(&self.connection(run).await?.tools)
    }

    /// Whether it is known to have no such tool. It is not started for the question.
    pub fn lacks(&self, tool: &str) -> bool {
        let connection = self.connection.get().and_then(|connection| connection.as_ref().ok());
        connection.is_some_and(|it| it.tools.iter().all(|known| known.name != tool))
    }

    pub async fn call(&self, run: &Run<'_>, tool: &str, arguments: Arguments) -> Result<String> {
        let mut request = CallToolRequestParams::new(tool.to_owned());
        request.arguments = Some(arguments);
        let call = self.connection(run).await?.client.call_tool(request);
        let result =
            timeout(run.limits.timeout, call).await.context("the server gave no answer")??;
        let parts = result.content.iter().map(|part| match part.as_text() {
            Some(part) => part.text.clone(),
            None => json!(part)["resource"]["text"].as_str().unwrap_or("[not text]").to_owned(),
        });
        let text = match result.structured_content {
            Some(data) if result.content.is_empty() => data.to_string(),
            _ => parts.collect::<Vec<_>>().join("\n"),
        };
        if result.is_error == Some(true) { Err(anyhow!(text)) } else { Ok(text) }
    }

    async fn connection(&self, run: &Run<'_>) -> Result<&Connection> {
        let connect = async || {
            let connection = timeout(START, self.connect(run)).await.context("it gave no answer");
            connection.flatten().map_err(|error| format!("{error:#}"))
        };
        let connection = self.connection.get_or_init(connect).await.as_ref();
        connection.map_err(|cause| anyhow!("the MCP server is not to be had: {cause:.300}"))
    }

    async fn connect(&self, run: &Run<'_>) -> Result<Connection> {
        let client = match (&self.config.command, &self.config.url) {
            (Some(command), None) => ().serve(self.start(run, command)?).await?,
            (None, Some(url)) => {
                let url = url.parse().context("its `url` is no address")?;
                let mut settings = StreamableHttpClientTransportConfig::with_uri(format!("{url}"));
                if let Some(variable) = &self.config.key_env {
                    settings = settings.auth_header(network::key_for(&url, variable)?);
                }
                let client = network::client(&url).build()?;
                ().serve(StreamableHttpClientTransport::with_client(client, settings)).await?
            }
            _ => bail!("its table needs one of `command` and `url`"),
        };
        Ok(Connection { tools: client.list_all_tools().await?, client })
    }

    fn start(&self, run: &Run<'_>, command: &str) -> Result<Stdio> {
        let ServerConfig { mut env, sandbox, reads, writes, key_env, .. } = self.config.clone();
        if let Some(variable) = key_env {
            let key = std::env::var(&variable).unwrap_or_default();
            ensure!(!key.is_empty(), "{variable} is not set");
            env.insert(variable, key);
        }
        // It has the network and a key, and `python -m` or `npx` would load whatever the run left
        // in the current folder or in a cache.
        let (plugin, scratch) = match &self.origin {
            Origin::Kbmail => (None, None),
            Origin::Config => (None, Some(run.session.private_folder()?)),
            Origin::Plugin(folder) => (Some(folder.as_path()), Some(run.session.private_folder()?)),
        };
        let command = command.replace("{workspace}", &quote(run.job.workspace.dir()));
        let program =
            Program::find_from(plugin.unwrap_or(run.job.home.dir()), &command, env.clone())?;
        let config = RunnerConfig {
            sandbox: sandbox.or(run.shell.config.sandbox),
            env,
            reads,
            writes,
            ..run.shell.config.clone()
        };
        let (launcher, own) = (Launcher { program, config }, scratch.as_ref().map(TempDir::path));
        let mut command = run.command(&launcher);
        if let Some(folder) = plugin.or(own) {
            command.current_dir(folder);
        }
        // The owner may have given it the model's key on purpose.
        command.envs(&launcher.config.env);
        let readable = plugin.into_iter().map(PathBuf::from).collect();
        let files = AgentFiles { readable, ..Default::default() };
        let process = run.start(&launcher, command, files, Network::Open, own)?;
        Ok(Stdio { process, _scratch: scratch })
    }
}

/// A server is a program like any agent: confined, logged, and ended with all that it started.
struct Stdio {
    process: Process,
    _scratch: Option<TempDir>,
}

impl Transport<RoleClient> for Stdio {
    type Error = Infallible;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), Infallible>> + Send + 'static {
        self.process.send(&json!(message));
        std::future::ready(Ok(()))
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        loop {
            if let Ok(message) = serde_json::from_value(self.process.receive().await.ok()??) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
