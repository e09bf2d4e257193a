use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use oda::team::Team;
use oda::tool::FnTool;
use oda::{Access, Agent, Builder, Runtime, tool};
use oda_load::{CancellationToken, Error, Load, ModelServer, Scenario, Servers};
use oda_server::{Api, Caller, Detail, Tokens};
use serde_json::{Map, Value};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{REFUNDS, assert_clean, refunds, scenario, tireless};

const TOKENS: [&str; 2] = ["token-a", "token-b"];

struct Server {
    runtime: Runtime,
    _folder: tempfile::TempDir,
}

struct Door {
    url: String,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Server {
    async fn start(team: Builder) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { runtime: team.data(&folder).start().await.unwrap(), _folder: folder }
    }

    async fn playing(scenario: &Scenario) -> Self {
        Self::start(Runtime::builder().agents(scenario.agents(scenario.model()))).await
    }

    /// The second user is shown nothing of tools and helpers.
    fn api(&self) -> Api {
        let callers = [Caller::new("a"), Caller::new("b").hide([Detail::Helpers])];
        Api::new(self.runtime.clone(), Tokens::new(TOKENS.into_iter().zip(callers)))
    }

    async fn door(&self) -> Door {
        Door::to(self.api().router()).await
    }

    async fn chats_of(&self, user: &str) -> usize {
        self.runtime.as_user(user).chats(None, 1_000).await.unwrap().items.len()
    }
}

impl Door {
    async fn to(router: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let serving = tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, _serving: AbortOnDropHandle::new(serving) }
    }

    fn servers(&self) -> Servers {
        Servers::new([&self.url], TOKENS).unwrap()
    }
}

#[tokio::test]
async fn a_server_on_the_served_model_and_its_team_file_plays_each_kind_of_scenario() {
    let mut faulty = scenario(REFUNDS).think(Duration::ZERO);
    let model = faulty.behaviour_mut();
    (model.rate_limits, model.errors, model.cut_streams) = (0.1, 0.1, 0.1);
    (model.latency, model.tokens_per_second) = (Duration::ZERO.into(), 100_000);
    for (scenario, steps) in
        [(Scenario::park(), Some(7)), (Scenario::long(9), Some(10)), (faulty, None)]
    {
        let model = ModelServer::start(scenario.clone(), ([127, 0, 0, 1], 0).into()).await.unwrap();
        let quick = model
            .team_file()
            .replace("api = ", "retry = { attempts = 100, first_delay_ms = 1 }\napi = ");
        let team = Team::parse(&quick, "team.toml").unwrap().start().await.unwrap();
        let server = Server::start(Runtime::builder().team(team)).await;
        let door = server.door().await;
        let servers = Servers::new([&door.url], &TOKENS[..1]).unwrap();
        let report = Load::new(scenario).chats(20).run_against(servers).await.unwrap();
        assert_clean(&report, 20);
        match steps {
            Some(steps) => assert_eq!(report.steps, 20 * steps),
            None => assert_eq!(
                Vec::from_iter(report.errors.keys()),
                ["retried_model", "retried_model_429", "retried_model_cut"]
            ),
        }
    }
}

#[tokio::test]
async fn chats_are_shared_among_users_and_only_the_runs_own_are_deleted() {
    let server = Server::playing(&Scenario::cycle()).await;
    let (door, load) = (server.door().await, Load::new(Scenario::cycle()).chats(3).cycles(2));
    assert_clean(&load.clone().run_against(door.servers().keep_chats()).await.unwrap(), 6);
    let with_warm_up = (3, 4);
    assert_eq!((server.chats_of("a").await, server.chats_of("b").await), with_warm_up);
    assert_clean(&load.run_against(door.servers()).await.unwrap(), 6);
    assert_eq!((server.chats_of("a").await, server.chats_of("b").await), with_warm_up);
}

#[tokio::test]
async fn an_interrupted_run_deletes_its_chats() {
    let stuck = scenario("messages = ['Hi']\nmodel.latency = '1h'\nagents.main = [{ say = 'Hi' }]");
    let (server, token) = (Server::playing(&stuck).await, CancellationToken::new());
    let door = server.door().await;
    let load = Load::new(stuck).chats(10).until(token.clone()).on_progress(move |_| token.cancel());
    let report = load.run_against(door.servers()).await.unwrap();
    assert!(report.interrupted && report.chats > 0, "{report}");
    assert_eq!(server.chats_of("a").await + server.chats_of("b").await, 0);
}

#[tokio::test]
async fn no_refund_is_made_without_real_tools_whatever_the_agents_access() {
    // The second asks even in a read-only chat, so only its denial stops it.
    let declarations = [FnTool::never_asks, |tool: FnTool| tool.read_only().always_asks()];
    let cases =
        [Access::ReadOnly, Access::Ask, Access::Full].map(|access| (access, declarations[0]));
    for (access, declare) in cases.into_iter().chain([(Access::Full, declarations[1])]) {
        let (scenario, made) = (refunds(), Arc::new(AtomicU32::new(0)));
        let counter = made.clone();
        let refund = tool("refund", "Refunds.", move |_: Map<String, Value>| {
            counter.fetch_add(1, Relaxed);
            async { "Refunded." }
        });
        let checker = Agent::new("checker", scenario.model()).tools([scenario.stub("find_order")]);
        let main = Agent::new("main", scenario.model())
            .tool(declare(refund))
            .helper(checker)
            .access(access);
        let server = Server::start(Runtime::builder().agent(main)).await;
        let (door, load) = (server.door().await, Load::new(scenario).chats(2));
        let report = load.clone().run_against(door.servers()).await.unwrap();
        assert_clean(&report, 2);
        // The second user is not shown calls.
        assert_eq!((made.load(Relaxed), report.denied_calls), (0, 1), "{report}");
        assert_clean(&load.run_against(door.servers().real_tools()).await.unwrap(), 2);
        assert_eq!(made.load(Relaxed), if access == Access::ReadOnly { 0 } else { 2 });
    }
}

#[tokio::test]
async fn lost_answers_and_broken_streams_are_ridden_out_and_nothing_is_done_twice() {
    let scenario = refunds();
    let team = Runtime::builder().agents(scenario.agents(tireless(scenario.model())));
    let server = Server::start(team).await;
    let spoil = async |request: Request, next: Next| -> Response {
        let is_stream = request.uri().path().ends_with("/stream");
        let response = next.run(request).await;
        match is_stream {
            true => response.map(|body| {
                axum::body::Body::from_stream(futures_util::StreamExt::take(
                    body.into_data_stream(),
                    2,
                ))
            }),
            false => StatusCode::BAD_GATEWAY.into_response(),
        }
    };
    let (good, bad) =
        (server.door().await, Door::to(server.api().router().layer(from_fn(spoil))).await);
    let servers = Servers::new([&good.url, &bad.url], TOKENS).unwrap().keep_chats();
    let load = Load::new(scenario).chats(10);
    let report = load.run_against(servers.ride_out(Duration::from_secs(120))).await.unwrap();
    assert_clean(&report, 10);
    assert_eq!(Vec::from_iter(report.errors.keys()), ["retried_connection", "retried_http_502"]);
    assert_eq!(server.chats_of("a").await + server.chats_of("b").await, 10);
}

#[tokio::test]
async fn a_message_that_was_acknowledged_and_not_kept_is_found_out() {
    let scenario = scenario("messages = ['Hi', '/access']\nagents.main = [{ say = 'Hi' }]");
    let server = Server::playing(&scenario).await;
    let posts = Arc::new(AtomicU32::new(0));
    let drop_last = move |request: Request, next: Next| {
        let is_dropped = request.method() == Method::POST && posts.fetch_add(1, Relaxed) == 2;
        async move { if is_dropped { "{}".into_response() } else { next.run(request).await } }
    };
    let door = Door::to(server.api().router().layer(from_fn(drop_last))).await;
    let mut lenient = oda_load::Thresholds::default();
    lenient.max_failed = 10;
    let load = Load::new(scenario).chats(1).cycles(2).thresholds(lenient);
    let report = load.run_against(door.servers()).await.unwrap();
    assert_eq!((report.completed, report.failed, report.errors["lost_message"].count), (1, 1, 1));
    assert!(!report.passed());
}

#[tokio::test]
async fn a_wrong_token_or_another_kind_of_server_is_an_error_and_no_result() {
    let server = Server::playing(&Scenario::cycle()).await;
    let (door, other) = (server.door().await, Door::to(Router::new()).await);
    let refusal = async |url: &str| {
        let servers = Servers::new([url], [TOKENS[0], "a-secret"]).unwrap();
        Load::new(Scenario::cycle()).run_against(servers).await.unwrap_err().to_string()
    };
    assert_eq!(refusal(&door.url).await, format!("{} refuses token 2.", door.url));
    assert!(refusal(&other.url).await.contains("does not answer as an Oda server"));
    let with_password = Servers::new(["http://a:a-secret@127.0.0.1"], TOKENS).err().unwrap();
    assert!(matches!(with_password, Error::Invalid(why) if !why.contains("a-secret")));
}
