//! A server that refuses some of a chat's images or PDFs.

use base64::prelude::{BASE64_STANDARD, Engine};
use oda_agents::internal::FORMATS;
use oda_agents::model::{ModelErrorKind, Prices, Retry, SharedModel};
use oda_agents::provider::Format;
use oda_chat::{Entry, File, Reply, ToolResult};
use serde_json::json;

use super::server::{Answer, Server};
use super::{begins, says_at_a_cost, sse};
use crate::model::{PDF, SILENCE, Viewer, png, user, user_with, with_files};

fn pictures(count: u32) -> Vec<File> {
    (1..=count).map(|n| File::new(format!("{n}.png"), "image/png", png(n, n))).collect()
}

fn holds(body: &str, file: &File) -> bool {
    body.contains(&BASE64_STANDARD.encode(file.content()))
}

fn bad_request(message: &str) -> Answer {
    Answer::status(400, "", &json!({ "error": { "message": message } }).to_string())
}

/// A chat that is given a new provider for each step, as after a restart.
struct Chat {
    api: Format,
    server: Server,
    files: Vec<File>,
    history: Vec<Entry>,
    viewer: Viewer,
}

impl Chat {
    async fn new(
        api: Format,
        files: &[File],
        refusal: Answer,
        refuses: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        let hi = Answer::stream(&says_at_a_cost(api, 10, 0));
        let server =
            Server::judging(move |body| if refuses(body) { refusal.clone() } else { hi.clone() });
        let (files, viewer) = (files.to_vec(), Viewer::default());
        Self { api, server: server.await, files, history: Vec::new(), viewer }
    }

    async fn refusing(api: Format, files: &[File], bad: &[usize], refusal: Answer) -> Self {
        let bad: Vec<_> = bad.iter().map(|&at| files[at].clone()).collect();
        Self::new(api, files, refusal, move |body| bad.iter().any(|file| holds(body, file))).await
    }

    fn model(&self) -> SharedModel {
        let model = SharedModel::new(self.server.provider(self.api).images(true).pdfs(true));
        model.retry(Retry::NEVER).prices(Prices::per_million(2.0, 0.0))
    }

    /// Returns the number of requests that the reply to `entry` took.
    async fn step(&mut self, entry: Entry) -> usize {
        let before = self.server.seen().len();
        self.history.push(entry);
        self.viewer.deltas.clear();
        let request = with_files(&self.history, self.files.clone());
        let reply = self.model().reply(&request, SILENCE, &mut self.viewer).await.unwrap();
        assert_eq!((self.viewer.deltas.concat(), reply.usage.input_tokens), ("Hi.".into(), 10));
        let stored: Reply = serde_json::from_str(&json!(reply).to_string()).unwrap();
        self.history.push(Entry::Reply(stored.into()));
        self.server.seen().len() - before
    }

    /// The files that the latest request held.
    fn shown(&self) -> Vec<usize> {
        let body = self.server.seen().pop().unwrap().text;
        (0..self.files.len()).filter(|&at| holds(&body, &self.files[at])).collect()
    }
}

#[tokio::test]
async fn only_the_refused_picture_is_left_out_and_it_is_sought_and_told_of_once() {
    let files = pictures(4);
    let in_stream = |error| sse(&[json!({ "error": error })]);
    for api in FORMATS {
        let by_code = in_stream(json!({ "code": "image_parse_error", "message": "No good." }));
        for refusal in [
            bad_request("Could not process image"),
            Answer::status(400, "x-should-retry: false\r\n", "image exceeds 5 MB maximum"),
            Answer::status(413, "", "The image is too large."),
            Answer::status(500, "", "Failed to load image or audio file"),
            Answer::stream(&(begins(api, "Half") + &by_code)),
            Answer::stream(&in_stream(json!("cannot identify image file"))),
        ] {
            let mut chat = Chat::refusing(api, &files, &[1], refusal).await;
            assert_eq!(chat.step(user_with("One.", &files[..1])).await, 1);
            assert_eq!(chat.step(user_with("Two.", &files[1..3])).await, 3);
            assert_eq!(chat.shown(), [0, 2]);
            assert_eq!(chat.step(user_with("Three.", &files[3..])).await, 1);
            assert_eq!(chat.step(user("Four.")).await, 1);
            assert_eq!(chat.shown(), [0, 2, 3]);
            let [notice] = &chat.viewer.notices[..] else { panic!("{:?}", chat.viewer.notices) };
            assert!(notice.starts_with("The model is not shown \"2.png\". The model server"));
            assert_eq!(chat.viewer.wasted.tokens(), 0);
        }
    }
}

#[tokio::test]
async fn any_set_of_bad_pictures_is_found_and_each_probe_is_counted_once() {
    let mut random = fastrand::Rng::with_seed(7);
    for api in FORMATS.into_iter().cycle().take(45) {
        let files = pictures(random.u32(2..=12));
        let (bad, good): (Vec<_>, Vec<_>) = (0..files.len()).partition(|_| random.u8(..3) == 0);
        let mut chat = Chat::refusing(api, &files, &bad, bad_request("Invalid image.")).await;
        chat.step(user_with("Look.", &files)).await;
        assert_eq!(chat.shown(), good, "bad: {bad:?}");
        let seen = chat.server.seen();
        let accepted = seen.iter().filter(|r| !bad.iter().any(|&at| holds(&r.text, &files[at])));
        let probes = accepted.count() as u64 - 1;
        let wasted = chat.viewer.wasted;
        assert_eq!((wasted.input_tokens, wasted.cost_micros), (probes * 10, probes * 20));
        assert_eq!(chat.step(user("Again.")).await, 1);
        assert_eq!(chat.viewer.notices.len(), usize::from(!bad.is_empty()));
    }
}

#[tokio::test]
async fn a_server_that_takes_no_picture_costs_a_bounded_search() {
    let (files, all) = (pictures(60), Vec::from_iter(0..60));
    let refusal = Answer::status(500, "", "image input is not supported");
    let mut chat = Chat::refusing(Format::OpenAi, &files, &all, refusal).await;
    assert!(chat.step(user_with("Look.", &files)).await <= 45);
    assert_eq!((chat.step(user("Again.")).await, chat.shown()), (1, vec![]));
}

#[tokio::test]
async fn a_tools_pdf_is_left_out_alone_and_one_that_fails_odas_own_check_is_told_of_too() {
    let pdf = File::new("a.pdf", "application/pdf", PDF);
    let files = [pictures(1).remove(0), pdf, File::new("cut.png", "image/png", "no picture")];
    for api in FORMATS {
        let refusal = bad_request("The PDF specified was not valid.");
        let mut chat = Chat::refusing(api, &files, &[1], refusal).await;
        chat.history = vec![user("Go."), Entry::Reply(Reply::call("lookup", "{}").into())];
        let mut result = ToolResult::default();
        result.attachments = files.iter().map(|file| file.attachment().clone()).collect();
        assert_eq!(chat.step(Entry::Result(result.into())).await, 2);
        assert_eq!((chat.step(user("Again.")).await, chat.shown()), (1, vec![0]));
        let [cut, refused] = &chat.viewer.notices[..] else { panic!("{:?}", chat.viewer.notices) };
        assert!(cut.contains("cut.png") && refused.contains("a.pdf") && refused.contains("valid"));
    }
}

#[tokio::test]
async fn of_too_many_pictures_the_oldest_go() {
    let (files, known) = (pictures(5), pictures(5));
    let refusal = bad_request("At most 2 image(s) may be provided in one request.");
    let too_many = move |body: &str| known.iter().filter(|file| holds(body, file)).count() > 2;
    let mut chat = Chat::new(Format::OpenAi, &files, refusal, too_many).await;
    chat.step(user_with("Look.", &files[..4])).await;
    assert_eq!(chat.shown(), [2, 3]);
    assert_eq!((chat.step(user_with("More.", &files[4..])).await, chat.shown()), (2, vec![3, 4]));
}

#[tokio::test]
async fn a_picture_that_alone_makes_the_request_too_large_goes_in_place_of_a_compaction() {
    let large = File::new("large.png", "image/png", [png(9, 9), vec![0; 50_000]].concat());
    let files = [large, pictures(1).remove(0)];
    let refusal = Answer::status(413, "", "");
    let mut chat = Chat::new(Format::Anthropic, &files, refusal, |body| body.len() > 40_000).await;
    assert_eq!((chat.step(user_with("Look.", &files)).await, chat.shown()), (2, vec![1]));
}

#[tokio::test]
async fn a_refused_picture_that_the_person_sends_again_gets_another_try() {
    let files = pictures(1);
    let mut chat = Chat::refusing(Format::OpenAi, &files, &[0], bad_request("Bad image.")).await;
    for told in 1..=2 {
        assert_eq!(chat.step(user_with("Look.", &files)).await, 2);
        assert_eq!(chat.viewer.notices.len(), told);
    }
}

#[tokio::test]
async fn an_error_that_no_file_causes_is_returned_and_nothing_is_told() {
    let files = pictures(3);
    let mut chat =
        Chat::new(Format::OpenAi, &files, bad_request("No image model."), |_| true).await;
    let request = with_files(&[user_with("Look.", &files)], files.clone());
    let error = chat.model().reply(&request, SILENCE, &mut chat.viewer).await.unwrap_err();
    assert!(error.kind == ModelErrorKind::Fatal && error.message.ends_with("No image model."));
    assert_eq!((chat.server.seen().len(), chat.viewer.notices.len()), (5, 0));
}
