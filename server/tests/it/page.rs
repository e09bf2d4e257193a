//! The web page's files. What the page does is tested in a browser, from `web/test`.

use axum::Router;
use oda_server::{Api, Caller, Tokens};
use tokio::net::TcpListener;

use crate::client::Client;
use crate::world::World;

#[tokio::test]
async fn the_page_finds_its_files_under_any_prefix_and_needs_no_token() {
    let world = World::new().await;
    let api = || Api::new(world.runtime.clone(), Tokens::new([("a token", Caller::new("owner"))]));
    let app = Router::new()
        .merge(api().router())
        .nest("/slash/", api().router())
        .nest("/tenants/{tenant}", api().router());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let browser = Client::new(listener.local_addr().unwrap(), "");
    tokio::spawn(axum::serve(listener, app).into_future());

    for (address, folder) in [("/", "/"), ("/slash/", "/slash/"), ("/tenants/a&lt", "/tenants/")] {
        let page = browser.get(address).await;
        assert_eq!(page.headers["cache-control"], "no-store");
        let policy = page.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");

        let links: Vec<_> = page.text().split('"').filter_map(|s| s.strip_prefix("./")).collect();
        assert!(links.iter().any(|link| link.ends_with("/main.js")), "{links:?}");
        for link in links {
            assert!(!link.contains("&lt"), "{link} is not escaped");
            let file = browser.get(&format!("{folder}{}", link.replace("&amp;", "&"))).await;
            assert_eq!(file.status, 200, "{link}");
            assert!(file.headers["cache-control"].to_str().unwrap().ends_with("immutable"));
        }
    }
}
