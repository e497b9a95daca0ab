//! Handlers that block the only thread of their runtime.

use std::{future::ready, thread, time::Duration};

use anymq::Delivery;
use anymq_integration::{Broker, unique};
use anymq_testkit::Seen;

use super::support::{connect, on_each_broker};

/// Longer than any broker or client waits for a heartbeat.
const LONG_BLOCK: Duration = Duration::from_secs(32);

on_each_broker!(each_message_is_handled_once_on_a_blocked_runtime);
async fn each_message_is_handled_once_on_a_blocked_runtime(broker: Broker) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::spawn_blocking(move || runtime().block_on(handle_all(broker))).await.unwrap();
}

async fn handle_all(broker: Broker) {
    let (mq, topic) = (connect(&broker.toml()).await, unique("computing"));
    mq.declare(&topic, "g").await.unwrap();
    mq.publish_all(&topic, (0..40).map(|number| format!("{number:02}"))).await.into_result().unwrap();
    let seen = Seen::default();
    let note = seen.clone();
    let handler = move |delivery: Delivery| {
        thread::sleep(if note.now().len() == 5 { LONG_BLOCK } else { Duration::from_millis(300) });
        note.push((delivery.message().decode_text().unwrap().to_owned(), delivery.is_lost()));
        ready(Ok(()))
    };
    let subscription = mq.subscribe(&topic, "g").start(handler).await.unwrap();
    seen.at_least(40).await;
    subscription.close().await.unwrap();

    let mut seen = seen.now();
    seen.sort();
    assert_eq!(seen, Vec::from_iter((0..40).map(|number| (format!("{number:02}"), false))));
    assert_eq!(mq.status(&topic, "g").await.unwrap().backlog(), 0);
    mq.remove_group(&topic, "g").await.unwrap();
    mq.remove_topic(&topic).await.unwrap();
    mq.shutdown().await.unwrap();
}
