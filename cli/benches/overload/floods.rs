//! What one user can do with the documented API.

use axum::body::Bytes;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use reqwest::Response;
use serde_json::json;

use crate::model::{ASK, FAN_OUT, PLAN, STALL};
use crate::server::User;

pub(crate) const CASES: [&str; 8] =
    ["helpers", "forks", "streams", "pages", "pictures", "queued", "plans", "switches"];

/// Does `work` so many times, at most `at_once` at a time.
async fn repeat<F: Future>(
    times: usize,
    at_once: usize,
    work: impl Fn(usize) -> F,
) -> Vec<F::Output> {
    stream::iter(0..times).map(work).buffer_unordered(at_once).collect().await
}

async fn chat_with(user: &User, text: &str) -> Option<String> {
    let chat = user.open().await?;
    user.say(&chat, text).await.then_some(chat)
}

/// Text that does not compress to nothing.
fn megabyte() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| random.alphanumeric()).take(1_000_000).collect()
}

async fn large_chat(user: &User, megabytes: usize) -> String {
    let (chat, text) = (user.open().await.unwrap(), megabyte());
    for _ in 0..megabytes {
        assert!(user.say(&chat, &text).await);
        user.settled(&chat).await;
    }
    chat
}

fn message_with_pictures() -> Bytes {
    let picture = |number: u8| {
        let mut png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x04\0\0\0\x04\0".to_vec();
        png.resize(2 << 20, number);
        png.extend(b"IEND");
        json!({ "name": "a.png", "media_type": "image/png", "data": BASE64_STANDARD.encode(png) })
    };
    let attachments: Vec<_> = (0..10).map(picture).collect();
    json!({ "text": STALL, "attachments": attachments }).to_string().into()
}

/// Gives the responses that it leaves unread.
pub(crate) async fn run(case: &str, user: User, scale: usize) -> Vec<Option<Response>> {
    let user = &user;
    match case {
        "helpers" => drop(repeat(1_300 * scale, 64, |_| chat_with(user, FAN_OUT)).await),
        "forks" => {
            let fork = format!("{}/fork", large_chat(user, 10).await);
            join_all((0..100 * scale).map(|_| user.post(&fork, "{}"))).await;
        }
        "streams" | "pages" => {
            let route = if case == "streams" { "stream" } else { "events" };
            let path = format!("{}/{route}", large_chat(user, 4).await);
            return repeat(300 * scale, 1_000, |_| user.get(&path)).await;
        }
        "pictures" => {
            let message = message_with_pictures();
            let send = async |_| {
                user.post(&format!("{}/messages", user.open().await?), message.clone()).await
            };
            repeat(20 * scale, 2, send).await;
        }
        "queued" => {
            let message =
                Bytes::from(json!({ "text": megabyte(), "delivery": "queue" }).to_string());
            for _ in 0..scale {
                let Some(chat) = chat_with(user, STALL).await else { continue };
                let path = format!("{chat}/messages");
                repeat(256, 8, |_| user.post(&path, message.clone())).await;
            }
        }
        "plans" => {
            let task = format!("/plan {PLAN}");
            let present = async |_| {
                let chat = chat_with(user, &task).await.unwrap();
                user.settled(&chat).await;
            };
            repeat(550 * scale, 32, present).await;
            let mut cursor = String::new();
            loop {
                let page = user.get(&format!("requests?limit=1000{cursor}")).await;
                let page = page.expect("a page is given").bytes().await.unwrap();
                let end = String::from_utf8_lossy(&page[page.len().saturating_sub(100)..]);
                let Some((_, next)) = end.split_once("\"next\":\"") else { break };
                cursor = format!("&cursor={}", next.split('"').next().unwrap());
            }
        }
        "switches" => {
            let switch = async |_| {
                let chat = chat_with(user, ASK).await.unwrap();
                user.until(&chat, "request_opened").await;
                assert!(user.say(&chat, "/plan").await);
                chat
            };
            let chats = repeat(100 * scale, 64, switch).await;
            repeat(600 * scale, 64, async |number| drop(user.get(&chats[number % 4]).await)).await;
        }
        _ => unreachable!("{case} is no case"),
    }
    Vec::new()
}
