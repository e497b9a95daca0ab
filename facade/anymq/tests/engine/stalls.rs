//! A subscription that cannot advance fails the health check, and one that is only busy does not. The clock is paused.

use std::{future::pending, time::Duration};

use anymq::{Delivery, Error, ErrorKind, HandlerError, Mq, QueueMessage, RetryPolicy};
use anymq_core::TopicKind;
use tokio::time::sleep;

use crate::scripted::Scripted;

const SECOND: Duration = Duration::from_secs(1);

async fn assert_stalled(mq: &Mq, cause: &str) {
    let error = mq.health().await.unwrap_err();
    let text = error.message();
    assert!(text.contains("group 'g' of topic 't' is stalled") && text.contains(cause), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_prefetch_full_of_backoffs_is_a_stall_until_they_end() {
    let mq = Scripted::default().connect().await;
    let fails_once =
        async |delivery: Delivery| if delivery.attempt() == 1 { Err("no".into()) } else { Ok(()) };
    let patient = RetryPolicy::attempts(2).backoff(600 * SECOND).jitter(0.0);
    let _subscription = mq.subscribe("t", "g").retry(patient).start(fails_once).await.unwrap();
    mq.publish_all("t", vec!["x"; 499]).await.into_result().unwrap();
    sleep(60 * SECOND).await;
    mq.health().await.unwrap();

    mq.publish("t", "x").await.unwrap();
    sleep(7 * SECOND).await;
    assert_stalled(&mq, "500 messages of its prefetch wait for a retry").await;
    sleep(540 * SECOND).await;
    mq.health().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failing_key_that_fills_the_prefetch_is_one_unbroken_stall() {
    let mq = Scripted::default().connect().await;
    let failing = async |_| {
        sleep(SECOND / 20).await;
        Err(HandlerError::new("no"))
    };
    let subscription = mq.subscribe("t", "g").ordered(true).prefetch(10).start(failing).await.unwrap();
    mq.publish_all("t", vec![QueueMessage::text("x").with_key("k"); 1000]).await.into_result().unwrap();
    sleep(7 * SECOND).await;
    for _ in 0..100 {
        assert_stalled(&mq, "behind one of their key").await;
        sleep(SECOND / 3).await;
    }
    subscription.close().await.unwrap();
    mq.health().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn slow_handlers_and_a_rate_limit_are_no_stall() {
    let mq = Scripted::default().connect().await;
    let _slow = mq.subscribe("t", "slow").prefetch(10).start(|_| pending()).await.unwrap();
    let limited = mq.subscribe("t", "limited").rate_limit(1, 30 * SECOND);
    let _limited = limited.start(async |_| Ok(())).await.unwrap();
    mq.publish_all("t", vec!["x"; 1000]).await.into_result().unwrap();
    for _ in 0..100 {
        sleep(SECOND).await;
        mq.health().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn dead_letters_that_cannot_be_written_are_a_stall_until_they_are() {
    let backend = Scripted::default();
    backend.on_publish(|batch| {
        let refusal = Error::new(ErrorKind::Auth, "no right to write");
        (batch.topic().kind() == TopicKind::DeadLetters).then(|| batch.fail(&refusal))
    });
    let mq = backend.connect().await;
    let subscription =
        mq.subscribe("t", "g").start(async |_| Err(HandlerError::permanent("no"))).await.unwrap();
    mq.publish_all("t", vec!["x"; 3]).await.into_result().unwrap();
    sleep(SECOND).await;
    assert_stalled(&mq, "no right to write").await;

    backend.script().on_publish = None;
    sleep(6 * SECOND).await;
    mq.health().await.unwrap();
    assert_eq!(subscription.stats().dead_lettered(), 3);
}
