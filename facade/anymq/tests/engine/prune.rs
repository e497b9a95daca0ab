//! `prune` deletes nothing but anymq's own inboxes, whatever a backend lists.

use anymq::{HandlerError, Request};
use anymq_core::{Group, Topic};
use serde_json::json;

use crate::scripted::Scripted;

/// The name of this topic's dead letters, `logs.anymq..inbox.dlq`, looks like that of an inbox.
const TOPIC: &str = "logs.anymq";
const GROUP: &str = "inbox";

fn dead_letter_topic() -> Topic {
    Topic::new(TOPIC).unwrap().dead_letters(&Group::new(GROUP).unwrap())
}

#[tokio::test(start_paused = true)]
async fn dead_letters_that_are_named_like_an_inbox_are_not_pruned() {
    let backend = Scripted::default();
    let mq = backend.connect().await;
    let failing = async |_| Err(HandlerError::permanent("no"));
    let subscription = mq.subscribe(TOPIC, GROUP).limit(1).start(failing).await.unwrap();
    mq.publish(TOPIC, "x").await.unwrap();
    subscription.closed().await.unwrap();

    // A backend knows only names, and reads them as `Topic::reply_to` does.
    let inbox = "logs.anymq..inbox.0b0e7a3c-5f0e-4d58-9d0b-6f1c2a3b4c5d";
    let letters = dead_letter_topic();
    let names = [letters.as_str(), "logs.anymq..inbox.group", inbox];
    let mut listed: Vec<_> = names.into_iter().filter_map(|name| Topic::reply_to(name).ok()).collect();
    listed.push(letters);
    backend.script().stale_inboxes = listed;

    assert_eq!(mq.prune().await.unwrap(), [inbox]);
    assert_eq!(mq.status(TOPIC, GROUP).await.unwrap().dead_letters(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_caller_can_have_its_reply_written_into_dead_letters() {
    let mq = Scripted::default().connect().await;
    mq.declare(TOPIC, GROUP).await.unwrap();
    let echo = async |request: Request<u32>| Ok(request.into_payload());
    let _server =
        mq.serve("t").concurrency(1).reply_to_inboxes_only(true).on_invoke(echo).start().await.unwrap();
    let request = json!({
        "__class__": "DmqRequestMessage", "message_id": "m", "payload": 1, "reply_topic": dead_letter_topic().as_str(),
    });
    mq.publish("t", request.to_string()).await.unwrap();
    // The server takes one request at a time, so the first is over when the second is answered.
    assert_eq!(mq.remote("t").invoke::<u32>(2).await.unwrap(), 2);
    assert_eq!(mq.status(TOPIC, GROUP).await.unwrap().dead_letters(), 0);
}
