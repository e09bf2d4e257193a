//! Signing in, origins, and mounting the router.

use axum::Router;
use axum::http::HeaderValue;
use axum::http::request::Parts;
use oda::async_trait;
use oda_server::{Api, Caller, Host, Problem};
use serde_json::json;
use tokio::net::TcpListener;

use crate::client::Client;
use crate::world::World;

const FRIEND: &str = "https://app.example.com";

#[tokio::test]
async fn every_route_but_two_needs_the_right_token() {
    let world = World::new().await;
    let document = world.anonymous().get("/openapi.json").await.json(200);
    world.anonymous().get("/healthz").await.json(200);
    let wrong = ["Bearer ownerx", "Bearer owne", "Bearer ", "Basic owner", "owner"];
    let strangers = wrong.map(|header| world.anonymous().with("authorization", header));
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.contains_key("/metrics") && paths.contains_key("/v1/ag-ui"));
    for (path, operations) in paths.iter().filter(|(path, _)| *path != "/healthz") {
        for method in operations.as_object().unwrap().keys() {
            for client in strangers.iter().chain([&world.anonymous()]) {
                let answer =
                    client.call(&method.to_uppercase(), &path.replace(['{', '}'], ""), "").await;
                answer.problem(401, "unauthorized");
                assert_eq!(answer.headers["www-authenticate"], "Bearer");
            }
        }
    }
    let me = world.anonymous().with("authorization", "bearer owner").get("/v1/me").await;
    assert_eq!(me.json(200)["user"], "owner");
}

#[tokio::test]
async fn a_stream_ends_when_its_caller_has_to_be_checked_again() {
    let world = World::new().await;
    let visitor = world.user("visitor");
    let mut stream = visitor.stream(&format!("{}/stream", visitor.open().await)).await;
    while let Some(event) = stream.next().await {
        assert_ne!(event["type"], "deleted");
    }
}

#[tokio::test]
async fn the_host_shapes_or_refuses_a_new_chat() {
    let world = World::new().await;
    let chat = world.user("owner").open().await;
    assert_eq!(world.chat(&chat).view().await.unwrap().metadata["tier"], "secret-metadata");
    let refused = world.user("banned").post("/v1/chats", json!({})).await;
    assert_eq!(refused.problem(403, "forbidden"), "Your account is closed.");
    world.user("unlucky").post("/v1/chats", json!({})).await.problem(500, "internal");
    assert_eq!(world.runtime.chats(None, 10).await.unwrap().items.len(), 1);
}

#[tokio::test]
async fn only_named_origins_pass_a_preflight() {
    let named =
        World::with(|b| b, |api| api.allow_origins([HeaderValue::from_static(FRIEND)])).await;
    let allowed = async |world: &World, origin| {
        let browser = world.anonymous().with("origin", origin);
        let browser = browser.with("access-control-request-method", "POST");
        browser.call("OPTIONS", "/v1/chats", "").await.headers.remove("access-control-allow-origin")
    };
    assert_eq!(allowed(&named, FRIEND).await.unwrap(), FRIEND);
    assert_eq!(allowed(&named, "https://other.example.com").await, None);
    assert_eq!(allowed(&World::new().await, FRIEND).await, None);
}

struct Cookie;

#[async_trait]
impl Host for Cookie {
    async fn caller(&self, request: &Parts) -> Result<Caller, Problem> {
        let name = request.headers.get("cookie").ok_or(Problem::unauthorized("Sign in."))?;
        Ok(Caller::new(name.to_str().unwrap()))
    }
}

#[tokio::test]
async fn mounted_under_a_prefix_with_cookies_it_refuses_writes_from_other_origins() {
    let world = World::new().await;
    let api =
        Api::new(world.runtime.clone(), Cookie).allow_origins([HeaderValue::from_static(FRIEND)]);
    let app = Router::new().nest("/tenants/{tenant}/ai", api.router()).fallback(async || "host");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    let browser = Client::new(address, "/tenants/7/ai").with("cookie", "owner");

    let chat = browser.with("origin", format!("http://{address}")).open().await;
    browser.with("origin", FRIEND).say(&chat, "hello").await;
    assert_eq!(browser.get(&chat).await.json(200)["title"], "hello");
    let foreign = browser.with("origin", "https://other.example.com");
    for page in
        [foreign.with("sec-fetch-site", "same-site"), foreign, browser.with("origin", "null")]
    {
        page.post(&format!("{chat}/cancel"), json!({})).await.problem(403, "forbidden");
    }
    browser.get("/v1/nothing").await.problem(404, "not_found");
    assert_eq!(browser.get("/elsewhere").await.text(), "host");
    for path in browser.get("/openapi.json").await.json(200)["paths"].as_object().unwrap().keys() {
        assert_ne!(browser.get(&path.replace(['{', '}'], "")).await.text(), "host", "{path}");
    }
}
