//! Connections: their reuse, their failures, proxies and redirects.

use std::time::Duration;

use oda_agents::internal::FORMATS;
use oda_agents::model::ModelErrorKind::{Fatal, Transient};
use oda_agents::model::{Model, Retry, SharedModel};
use oda_agents::provider::{Format, Provider};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket};

use super::server::{Answer, Server, Then};
use super::{begins, finish, says, sse};
use crate::model::spans::Fields;
use crate::model::{SILENCE, Viewer, hello};

const API: Format = Format::OpenAi;
const MOMENT: Duration = Duration::from_millis(5);

fn hi() -> Answer {
    Answer::stream(&says(API, "Hi."))
}

#[tokio::test]
async fn a_connection_is_reused_and_one_that_the_server_drops_is_replaced_unseen() {
    let server = Server::start([hi(), hi(), Answer::raw(""), hi()]).await;
    let provider = server.provider(API);
    for _ in 0..3 {
        provider.reply(&hello(), &mut ()).await.unwrap();
    }
    assert_eq!(Vec::from_iter(server.seen().iter().map(|seen| seen.connection)), [0, 0, 0, 1]);
}

#[tokio::test]
async fn a_cut_stream_is_retried_and_its_half_text_withdrawn() {
    for api in FORMATS {
        let cut = Answer::unended(&begins(api, "Half"), Then::Close);
        let answers = [cut, Answer::raw("nonsense\r\n\r\n"), Answer::stream(&says(api, "Whole."))];
        let server = Server::start(answers).await;
        let model = SharedModel::new(server.provider(api)).retry(Retry::new(3, MOMENT));
        let mut viewer = Viewer::default();
        let reply = model.reply(&hello(), SILENCE, &mut viewer).await.unwrap();
        assert_eq!((&*reply.text, viewer.retries.len()), ("Whole.", 2));
        assert_eq!(viewer.deltas, ["Whole."]);
    }
}

#[tokio::test]
async fn a_stream_that_stalls_or_only_keeps_alive_times_out() {
    let idle = ": hi\n\ndata: {\"type\":\"ping\",\"choices\":[{\"delta\":{\"content\":\"\"}}]}\n\n";
    for api in FORMATS {
        for (data, pause) in [("", MOMENT), (idle, MOMENT), (idle, Duration::ZERO)] {
            let answer = Answer::unended(&begins(api, "Half"), Then::Repeat(data, pause));
            let server = Server::start([answer]).await;
            let model = SharedModel::new(server.provider(api)).retry(Retry::NEVER);
            let error = model.reply(&hello(), 10 * MOMENT, &mut ()).await.unwrap_err();
            assert!(error.kind == Transient && error.message.contains("silent"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_finished_reply_stands_when_its_stream_then_breaks_or_never_ends() {
    let stopped = begins(API, "Hi.") + &sse(&[finish("stop")]);
    for body in [says(API, "Hi."), stopped] {
        for then in [Then::Close, Then::Repeat(": hi\n\n", MOMENT)] {
            let server = Server::start([Answer::unended(&body, then)]).await;
            assert_eq!(&*server.provider(API).reply(&hello(), &mut ()).await.unwrap().text, "Hi.");
        }
    }
}

#[tokio::test]
async fn cancelling_closes_the_connection() {
    let server = Server::start([Answer::unended("", Then::Repeat(": hi\n\n", MOMENT))]).await;
    let provider = server.provider(API);
    let (request, mut progress) = (hello(), ());
    let asked = async {
        while server.seen().is_empty() {
            tokio::time::sleep(MOMENT).await;
        }
    };
    tokio::select! {
        reply = provider.reply(&request, &mut progress) => panic!("{reply:?}"),
        () = asked => server.connection_closed().await,
    }
}

#[tokio::test]
async fn an_unreachable_server_gets_one_clear_line() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = not_listening.local_addr().unwrap();
    let provider = Provider::new(API, "test").base_url(format!("http://{address}/v1"));
    let model = SharedModel::new(provider).retry(Retry::new(2, MOMENT));
    let message = model.reply(&hello(), SILENCE, &mut ()).await.unwrap_err().message;
    let start = format!("The model server at {address} cannot be reached: Connection refused");
    assert!(message.starts_with(&start) && message.ends_with("after 2 attempts."), "{message}");
}

#[tokio::test]
async fn a_server_that_does_not_speak_tls_is_not_retried() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/v1", listener.local_addr().unwrap());
    let serving = async {
        let mut socket = listener.accept().await.unwrap().0;
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        socket
    };
    let asking = async { Provider::new(API, "test").base_url(url).reply(&hello(), &mut ()).await };
    assert_eq!(tokio::join!(serving, asking).1.unwrap_err().kind, Fatal);
}

#[tokio::test]
async fn a_redirect_is_not_followed_so_the_key_goes_nowhere_else() {
    let other = Server::start([hi()]).await;
    let location = format!("location: http://{}/v1/chat/completions\r\n", other.address);
    let server = Server::start([Answer::status(307, &location, "")]).await;
    let error = server.provider(API).api_key("sk-1").reply(&hello(), &mut ()).await.unwrap_err();
    assert!(error.kind == Fatal && error.message.contains(&other.address), "{error}");
    assert!(other.seen().is_empty());
}

#[tokio::test]
async fn a_proxy_forwards_http_and_is_asked_to_tunnel_https_without_seeing_the_key() {
    let behind = Server::start([hi()]).await;
    let proxy = Server::start([hi(), Answer::status(403, "", "")]).await;
    let through = |scheme: &str| {
        let provider = behind.provider(API).base_url(format!("{scheme}://{}/v1", behind.address));
        provider.api_key("sk-1").proxy(format!("http://me:pass@{}", proxy.address))
    };
    through("http").reply(&hello(), &mut ()).await.unwrap();
    let error = through("https").reply(&hello(), &mut ()).await.unwrap_err();
    assert!(error.message.contains("through the proxy"), "{error}");
    let [forwarded, tunnel] = &proxy.seen()[..] else { panic!("two requests were made") };
    assert!(forwarded.head.starts_with(&format!("POST http://{}/v1/chat/", behind.address)));
    assert!(tunnel.head.starts_with(&format!("CONNECT {} ", behind.address)));
    assert!(forwarded.head.contains("Basic bWU6cGFzcw==") && tunnel.head.contains("bWU6cGFzcw=="));
    assert!(!tunnel.head.contains("sk-1") && behind.seen().is_empty());
}

#[tokio::test]
async fn the_span_of_a_call_names_the_server_the_settings_and_the_response() {
    // With a lone subscriber, tracing lets whichever thread first reaches a span disable it for all.
    let _second = tracing::Dispatch::new(Fields::default());
    for api in FORMATS {
        let fields = Fields::default();
        let _guard = tracing::subscriber::set_default(fields.clone());
        let named = r#""id":"r1","model":"test-1","usage":"#;
        let body = super::says_at_a_cost(api, 10, 4).replace(r#""usage":"#, named);
        let server = Server::start([Answer::stream(&body)]).await;
        let model = SharedModel::new(server.provider(api).max_output_tokens(9).temperature(0.5));
        model.reply(&hello(), SILENCE, &mut ()).await.unwrap();
        let seen = fields.0.lock();
        for field in [
            "server.address=\"127.0.0.1\"",
            &server.address.replace("127.0.0.1:", "server.port="),
            "gen_ai.request.max_tokens=9",
            "gen_ai.request.temperature=0.5",
            "gen_ai.response.id=\"r1\"",
            "gen_ai.response.model=\"test-1\"",
            "gen_ai.usage.cache_creation.input_tokens=4",
        ] {
            assert_eq!(seen.lines().filter(|line| *line == field).count(), 1, "{field} in {seen}");
        }
    }
}
