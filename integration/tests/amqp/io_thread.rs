//! What goes on while the program blocks its runtime.

use std::{future::pending, thread, time::Duration};

use anymq_core::{GroupSpec, QueueMessage};
use serde_json::json;
use tokio::time::timeout;

use super::support::*;

#[tokio::test]
async fn acks_and_heartbeats_go_on_while_the_runtime_is_blocked() {
    let (client, spec) =
        (Client::with(settings(json!({ "heartbeat": "2s" }))).await, group("blocked").with_prefetch(1));
    let consumer = client.subscribe(&spec).await;
    client.send(spec.topic(), numbers(0..3)).await;
    next(&*consumer).await;

    let observe = async || {
        let (observer, clock) = (Client::new().await, group("clock"));
        observer.await_backlog(&spec, 1).await;
        // The broker gives up a connection that is silent for three heartbeats.
        let ticks = observer.subscribe(&clock).await;
        observer.send(clock.topic(), [QueueMessage::text("").with_delay(Duration::from_secs(8))]).await;
        next(&*ticks).await;
        observer.finish().await;
    };
    thread::scope(|scope| _ = scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(observe())));

    assert_eq!(texts(&*consumer, 2).await, numbers(1..3));
    client.send(spec.topic(), ["after"]).await;
    assert_eq!(texts(&*consumer, 1).await, ["after"]);
    client.finish().await;
}

#[tokio::test]
async fn the_thread_ends_when_the_client_is_closed_or_dropped() {
    for closes in [true, false] {
        let (client, topic) = (Client::new().await, group("thread").topic().clone());
        let consumer = client.subscribe(&GroupSpec::broadcast(topic.clone())).await;
        client.send(&topic, ["x"]).await;
        let task = client.queue.io_runtime().unwrap().spawn(pending::<()>());
        if closes {
            client.queue.close().await.unwrap();
        } else {
            drop((client, consumer));
        }
        assert!(timeout(PATIENCE, task).await.unwrap().unwrap_err().is_cancelled());
    }
}
