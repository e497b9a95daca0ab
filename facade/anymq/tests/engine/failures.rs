//! What becomes of a handler's failure, whatever the backend. The clock is paused.

use std::{future::ready, time::Duration};

use anymq::{Delivery, HandlerError, Request, codes};
use tokio::{sync::mpsc, time::sleep};

use crate::support::memory;

const HOUR: Duration = Duration::from_secs(3600);

/// The attempts and the code of the dead letter that a handler leaves which always fails so.
async fn end_of(failure: fn() -> HandlerError) -> (u32, i32) {
    let mq = memory().await;
    let subscription = mq.subscribe("t", "g").limit(1).start(move |_| ready(Err(failure()))).await.unwrap();
    tokio::spawn(mq.publish("t", "x").into_future()).await.unwrap().unwrap();
    subscription.closed().await.unwrap();
    let letter = mq.dead_letters("t", "g").list().await.unwrap().remove(0);
    (letter.origin().unwrap().attempts(), letter.error_code())
}

fn undecodable() -> serde_json::Error {
    serde_json::from_str::<u32>("<html>").unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn a_failure_to_decode_is_retried_only_when_the_handler_asks() {
    assert_eq!(end_of(|| undecodable().into()).await, (1, codes::HANDLER));
    assert_eq!(end_of(|| HandlerError::new(undecodable())).await, (3, codes::HANDLER));
}

#[tokio::test(start_paused = true)]
async fn no_dead_letter_has_the_code_of_success() {
    assert_eq!(end_of(|| HandlerError::permanent("no").with_code(0)).await, (1, codes::HANDLER));
}

#[test]
fn a_failure_keeps_the_error_that_it_was_built_from() {
    let failure = HandlerError::new(undecodable());
    assert!(failure.cause().is::<serde_json::Error>());
    assert!(failure.into_cause().is::<serde_json::Error>());
}

#[tokio::test(start_paused = true)]
async fn a_group_that_the_broker_has_lost_comes_back_with_a_place_for_its_dead_letters() {
    let mq = memory().await;
    let failing = async |_| Err(HandlerError::permanent("no"));
    let subscription = mq.subscribe("t", "g").limit(1).start(failing).await.unwrap();
    mq.remove_topic("t").await.and(mq.remove_group("t", "g").await).unwrap();
    sleep(HOUR).await;
    mq.publish("t", "x").await.unwrap();
    subscription.closed().await.unwrap();
    assert_eq!(mq.status("t", "g").await.unwrap().dead_letters(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_cannot_be_removed_keeps_its_dead_letters() {
    let mq = memory().await;
    let _member = mq.subscribe("t", "g").start(async |_| Err(HandlerError::permanent("no"))).await.unwrap();
    mq.publish("t", "x").await.unwrap();
    assert!(mq.remove_group("t", "g").await.unwrap_err().message().contains("stop its subscribers"));
    assert_eq!(mq.status("t", "g").await.unwrap().dead_letters(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_broadcast_does_not_repeat_a_batch_that_failed() {
    let (mq, (note, mut sizes)) = (memory().await, mpsc::unbounded_channel());
    let failing = move |batch: Vec<Delivery>| {
        note.send(batch.len()).unwrap();
        ready(Err("no".into()))
    };
    let subscription = mq.broadcast("t").limit(2).start_batch(2, HOUR, failing).await.unwrap();
    mq.publish_all("t", ["a", "b"]).await.into_result().unwrap();
    subscription.closed().await.unwrap();
    assert_eq!((sizes.recv().await, sizes.recv().await), (Some(2), None));
}

#[tokio::test(start_paused = true)]
async fn a_released_subscription_fails_the_health_check_while_it_is_held() {
    let mq = memory().await;
    let releasing = async |_| Err(HandlerError::release("the database is gone"));
    let subscription = mq.subscribe("t", "g").start(releasing).await.unwrap();
    mq.publish("t", "x").await.unwrap();
    subscription.closed().await.unwrap();
    assert!(mq.health().await.unwrap_err().message().ends_with("the database is gone"));
    drop(subscription);
    mq.health().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_time_left_of_an_overdue_request_is_no_timeout_without_limit() {
    let (mq, (keep, mut kept)) = (memory().await, mpsc::unbounded_channel());
    let keeping = move |request: Request<()>| ready(Ok(keep.send(request).is_ok()));
    let _server = mq.serve("t").on_invoke(keeping).start().await.unwrap();
    assert!(mq.remote("t").invoke::<bool>(()).await.unwrap());
    sleep(HOUR).await;
    assert_eq!(kept.recv().await.unwrap().remaining(), Some(Duration::from_millis(1)));
}
