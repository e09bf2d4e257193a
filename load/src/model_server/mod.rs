//! A scenario's model and stubs behind HTTP, for a server that is to be put under load.

mod completions;
mod mcp;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use oda::Limits;
use serde_json::json;
use tokio::net::TcpSocket;
use tokio_util::task::AbortOnDropHandle;

use crate::scenario::INSTRUCTIONS;
use crate::{Error, Scenario, process};
use mcp::SERVER;

const BODY_BYTES: usize = 256 << 20;
const BACKLOG: u32 = 4_096;

/// Serves a scenario's model at `/v1`, as OpenAI's chat completions, and its stubs at `/mcp`. It
/// asks for no key, and stops taking connections when it is dropped.
pub struct ModelServer {
    address: SocketAddr,
    scenario: Scenario,
    _serving: AbortOnDropHandle<io::Result<()>>,
}

impl ModelServer {
    /// Starts listening on `address`. Port 0 picks one.
    pub async fn start(scenario: Scenario, address: SocketAddr) -> Result<Self, Error> {
        scenario.check()?;
        process::raise_file_limit();
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            io::Result::Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
        };
        let (address, listener) = listen()
            .map_err(|error| Error::Machine(format!("Cannot listen on {address}: {error}.")))?;
        let tools = scenario.agent_names().into_iter().flat_map(|agent| scenario.tools_of(agent));
        let stubs = tools.map(|name| (name.into(), scenario.new_stub(name))).collect();
        let models = json!({ "object": "list", "data": [{ "id": "scripted", "object": "model" }] });
        let router = Router::new()
            .route(
                "/v1/chat/completions",
                post(completions::answer).with_state(Arc::new(scenario.mock_model())),
            )
            .route("/v1/models", get(axum::Json(models)))
            .route("/mcp", post(mcp::answer).with_state(Arc::new(stubs)))
            .layer(DefaultBodyLimit::max(BODY_BYTES));
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let serving = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { address, scenario, _serving: AbortOnDropHandle::new(serving) })
    }

    /// The model's URL, with its `/v1`.
    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// A team file for the scenario's agents, with their model and their tools on this server.
    pub fn team_file(&self) -> String {
        // JSON's strings and lists of them are TOML's too.
        let (scenario, base_url) = (&self.scenario, json!(self.base_url()));
        let Limits { turn_steps, tree_steps, .. } = scenario.limits(Limits::default());
        let mut file = format!(
            "[limits]\nturn_steps = {turn_steps}\ntree_steps = {tree_steps}\n\n\
             [mcp.{SERVER}]\nurl = \"http://{}/mcp\"\n",
            self.address
        );
        let (mut agents, mut declared) = (scenario.agent_names(), BTreeMap::new());
        agents.insert("main");
        for agent in agents {
            let mut tools =
                Vec::from_iter(scenario.asks_user(agent).then(|| "ask_user".to_owned()));
            for tool in scenario.tools_of(agent) {
                tools.push(format!("{SERVER}__{tool}"));
                declared.insert(format!("{SERVER}__{tool}"), scenario.stub_settings(tool));
            }
            let (name, tools, helpers) =
                (json!(agent), json!(tools), json!(scenario.helpers_of(agent)));
            file += &format!(
                "\n[models.{name}]\napi = \"openai\"\nbase_url = {base_url}\nname = {name}\n\n\
                 [agents.{name}]\nmodel = {name}\ninstructions = \"{INSTRUCTIONS}\"\n\
                 tools = {tools}\nhelpers = {helpers}\npublic = {}\n",
                agent == scenario.root()
            );
        }
        for (tool, settings) in declared {
            let (asks, read_only) =
                (if settings.asks { "always" } else { "never" }, settings.read_only);
            file +=
                &format!("\n[tools.{}]\nasks = \"{asks}\"\nread_only = {read_only}\n", json!(tool));
        }
        file
    }
}
