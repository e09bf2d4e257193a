//! What providers share: a pause with those of the same key, and the memory for bodies with all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use oda_agents::internal::{Blobs, Setup, model_request};
use oda_agents::model::{Model, ModelRequest, Progress, Retry, SharedModel, Wait};
use oda_agents::provider::Format;
use oda_chat::{ChatId, Digest, Entry, File};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::says;
use super::server::{Answer, Server, Then};
use crate::model::{SILENCE, hello, of_user, png, user_with, with_files};

const API: Format = Format::OpenAi;

#[tokio::test]
async fn a_pause_is_shared_by_the_same_model_and_key_and_by_no_other() {
    let day = Answer::status(429, "retry-after: 86400\r\n", "");
    let server = Server::start([day, Answer::stream(&says(API, "Hi."))]).await;
    let model =
        |name, key| SharedModel::new(server.model(API, name).api_key(key)).retry(Retry::NEVER);
    let paused = model("big", "one");
    paused.reply(&hello(), SILENCE, &mut ()).await.unwrap_err();
    let twin = model("big", "one").reply(&hello(), SILENCE, &mut ()).await.unwrap_err();
    assert!(twin.message.ends_with("Try again in 24 hours.") && server.seen().len() == 1, "{twin}");
    for other in [model("big", "two"), model("small", "one")] {
        other.reply(&hello(), SILENCE, &mut ()).await.unwrap();
    }
}

/// One picture, of which each read waits for a permit.
struct Slow {
    reads: AtomicUsize,
    permits: Semaphore,
}

#[async_trait::async_trait]
impl Blobs for Slow {
    async fn read(&self, _: ChatId, _: Digest) -> std::io::Result<Bytes> {
        self.reads.fetch_add(1, Relaxed);
        self.permits.acquire().await.unwrap().forget();
        Ok(png(1, 1).into())
    }
}

struct Waits(Option<mpsc::UnboundedSender<Wait>>);

impl Progress for Waits {
    fn waiting(&mut self, wait: Option<Wait>) {
        if let Some((wait, sender)) = wait.zip(self.0.take()) {
            sender.send(wait).unwrap();
        }
    }
}

/// A message with a picture that is said to have so many MiB.
fn with_picture(mib: u64) -> (Entry, File) {
    let file = File::new("a.png", "image/png", png(1, 1));
    let mut entry = user_with("Look.", std::slice::from_ref(&file));
    if let Entry::User { attachments, .. } = &mut entry {
        attachments[0].bytes = mib << 20;
    }
    (entry, file)
}

fn heavy(blobs: &Arc<Slow>) -> ModelRequest {
    let history = vec![with_picture(10).0; 2].into();
    let setup = Arc::new(Setup::new("Be brief.", Vec::new()));
    of_user("many", model_request(Arc::default(), setup, history, blobs.clone()))
}

#[tokio::test]
async fn requests_wait_for_memory_with_their_files_unread_and_free_it_once_sent() {
    let stalls = Answer::unended("", Then::Repeat("", Duration::from_secs(60)));
    let (slow, quick) =
        (Server::start([stalls]).await, Server::start([Answer::stream(&says(API, "Hi."))]).await);
    let blobs = Arc::new(Slow { reads: AtomicUsize::new(0), permits: Semaphore::new(0) });
    let provider = Arc::new(slow.provider(API).images(true));
    let ((sender, mut waits), mut chats) = (mpsc::unbounded_channel(), JoinSet::new());
    for _ in 0..20 {
        let (provider, request, mut progress) =
            (provider.clone(), heavy(&blobs), Waits(Some(sender.clone())));
        chats.spawn(async move { provider.reply(&request, &mut progress).await });
    }
    // Each takes 53 MiB while it is written, and one user has 192.
    for _ in 0..17 {
        assert_eq!(waits.recv().await, Some(Wait::Busy));
    }
    assert_eq!(blobs.reads.load(Relaxed), 3);

    let (entry, file) = with_picture(10);
    let other = of_user("one", with_files(&[entry], vec![file]));
    quick.provider(API).images(true).reply(&other, &mut ()).await.unwrap();

    blobs.permits.add_permits(20);
    let all_are_sent = async {
        while slow.seen().len() < 20 {
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(SILENCE / 10, all_are_sent).await.unwrap();
}
