//! A store without a runtime: reading, checking, copying and deleting.

use std::path::Path;

use oda::{ChatId, Decision, ErrorKind, Runtime, Store};
use tempfile::tempdir;

use crate::support::{PRESENT, agent, answer, asked, chat_with, ended};

async fn start(folder: &Path) -> Runtime {
    Runtime::builder().agent(agent()).data(folder).start().await.unwrap()
}

async fn greeted(oda: &Runtime, text: &str) -> ChatId {
    let chat = oda.open_chat().await.unwrap();
    answer(&chat, text).await;
    chat.id()
}

#[tokio::test]
async fn a_host_backs_up_the_folder_of_its_running_runtime_and_the_review_goes_on_in_the_copy() {
    let (folder, copy) = (tempdir().unwrap(), tempdir().unwrap());
    let oda = start(folder.path()).await;
    let chat = chat_with(&oda, &format!("/plan {PRESENT}")).await;
    let review = asked(&chat).await;
    Store::open_read_only(&folder).unwrap().backup(&copy).await.unwrap();
    assert_eq!(Store::open(&folder).unwrap_err().kind(), ErrorKind::Locked);
    chat.delete().await.unwrap();

    let store = Store::open(&copy).unwrap();
    let found = store.verify().await.unwrap();
    assert!(found.is_sound() && found.chats == 1, "{found:?}");
    let restored = Runtime::builder().agent(agent()).store(store).start().await.unwrap();
    restored.decide(review.id, Decision::approve()).await.unwrap();
    assert!(ended(&restored.chat(chat.id())).await.answer.starts_with("Plan approved"));
}

#[tokio::test]
async fn a_deleted_chat_is_in_no_copy_and_a_store_with_other_chats_takes_none() {
    let (folder, target) = (tempdir().unwrap(), tempdir().unwrap());
    let oda = start(folder.path()).await;
    let (kept, gone) = (greeted(&oda, "one").await, greeted(&oda, "two").await);
    oda.shutdown().await;

    let (store, target) = (Store::open(&folder).unwrap(), Store::open(&target).unwrap());
    store.delete(gone).await.unwrap();
    assert_eq!(store.copy_to(&target).await.unwrap().chats, 1);
    assert_eq!(target.view(kept).await, store.view(kept).await);
    assert_eq!(target.view(gone).await.unwrap_err().kind(), ErrorKind::NotFound);
    store.delete(kept).await.unwrap();
    assert_eq!(store.copy_to(&target).await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn a_list_names_the_chat_that_it_cannot_read_to_its_owner_alone() {
    let folder = tempdir().unwrap();
    let oda = start(folder.path()).await;
    let ann = oda.as_user("ann");
    let (sound, spoilt) = (greeted(&ann, "sound").await, greeted(&ann, "spoilt").await);
    oda.shutdown().await;
    let (path, title) = (folder.path().join("trees.redb"), b"title\xa6spoilt");
    let mut bytes = std::fs::read(&path).unwrap();
    while let Some(at) = bytes.windows(title.len()).position(|window| window == title) {
        bytes[at] ^= 3;
    }
    std::fs::write(path, bytes).unwrap();

    let oda = start(folder.path()).await;
    let first = oda.as_user("ann").chats(None, 1).await.unwrap();
    let [(chat, error)] = &first.damaged[..] else { panic!("{first:?}") };
    assert_eq!((*chat, error.kind(), first.items.len()), (spoilt, ErrorKind::Damaged, 0));
    let second = oda.as_user("ann").chats(first.next.as_deref(), 1).await.unwrap();
    assert_eq!((second.items[0].id, second.next), (sound, None));
    assert_eq!(oda.as_user("ben").chats(None, 9).await.unwrap().damaged, []);
}

#[tokio::test]
async fn a_chat_that_lost_its_head_and_its_index_entry_or_log_is_its_owners_to_see_and_delete() {
    for loses_log in [false, true] {
        let folder = tempdir().unwrap();
        let oda = start(folder.path()).await;
        let chat = greeted(&oda.as_user("ann"), "spoilt").await;
        oda.shutdown().await;
        let (path, id) = (folder.path().join("trees.redb"), chat.parts().0.to_be_bytes());
        let mut bytes = std::fs::read(&path).unwrap();
        let key = if loses_log { [&id[..], &[0; 20]] } else { [&b"\x03ann"[..], &id] }.concat();
        for page in bytes.chunks_mut(4_096) {
            let has = |wanted: &[u8]| page.windows(wanted.len()).any(|window| window == wanted);
            if has(b"title\xa6spoilt") || has(&key) {
                page.fill(0);
            }
        }
        std::fs::write(path, bytes).unwrap();

        let oda = start(folder.path()).await;
        let (ann, ben) = (oda.as_user("ann"), oda.as_user("ben"));
        assert!(
            matches!(ann.chats(None, 9).await.unwrap().damaged[..], [(named, _)] if named == chat)
        );
        assert_eq!(ben.chats(None, 9).await.unwrap().damaged, []);
        assert_eq!(ben.chat(chat).delete().await.unwrap_err().kind(), ErrorKind::NotFound);
        ann.chat(chat).delete().await.unwrap();
        assert_eq!(ann.chats(None, 9).await.unwrap().damaged, []);
    }
}

#[tokio::test]
async fn a_stores_error_is_a_sentence_like_any_other() {
    let folder = tempfile::tempdir().unwrap();
    let _first = oda::Store::open(&folder).unwrap();
    let error = oda::Store::open(&folder).err().unwrap().to_string();
    assert!(error.starts_with("The store at ") && error.ends_with("another store."), "{error}");
}

#[tokio::test]
async fn past_the_quota_a_user_can_only_decide_cancel_and_delete_and_deleting_clears_it() {
    let limits = crate::support::limits(|limits| limits.user_stored_bytes = 50_000);
    let folder = tempdir().unwrap();
    let oda = Runtime::builder().agent(agent()).limits(limits).data(&folder).start().await.unwrap();
    let ann = oda.as_user("ann");
    let plan = format!("/plan {PRESENT}");
    let (decided, cancelled) = (chat_with(&ann, &plan).await, chat_with(&ann, &plan).await);
    let (review, _) = (asked(&decided).await, asked(&cancelled).await);
    let large = ann.chat(greeted(&ann, &"x".repeat(15_000)).await);
    let fork = large.fork(None).await.unwrap();

    let refusals = [
        large.fork(None).await.map(drop),
        ann.open_chat().await.map(drop),
        large.send("more").await.map(drop),
        large.add_context("more").await,
    ];
    for refusal in refusals.map(Result::unwrap_err) {
        assert_eq!(refusal.kind(), ErrorKind::TooMany);
        assert!(refusal.to_string().contains("user_stored_bytes"), "{refusal}");
    }
    greeted(&oda.as_user("ben"), "hello").await;
    ann.decide(review.id, Decision::approve()).await.unwrap();
    cancelled.cancel().await.unwrap();
    fork.delete().await.unwrap();
    assert_eq!(answer(&large, "more").await, "heard more");
}

#[tokio::test]
async fn a_copy_that_was_cut_short_is_refused_until_it_is_finished() {
    let folder = tempdir().unwrap();
    let oda = start(folder.path()).await;
    greeted(&oda, "one").await;
    oda.shutdown().await;
    let (source, disk) =
        (Store::open(&folder).unwrap(), oda_persistence::testing::SimulatedDisk::new(1));
    let open = || Store::from(std::sync::Arc::new(disk.open().unwrap()));
    let target = open();
    disk.crash_after(8);
    source.copy_to(&target).await.unwrap_err();

    let refusal = Runtime::builder().agent(agent()).store(open()).start().await.unwrap_err();
    assert!(refusal.to_string().contains("unfinished copy"), "{refusal}");
    let target = open();
    assert_eq!(target.verify().await, Err(refusal));
    assert_eq!(source.copy_to(&target).await.unwrap().chats, 1);
    Runtime::builder().agent(agent()).store(target).start().await.unwrap();
}
