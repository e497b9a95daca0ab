//! How much a member holds follows its handlers' pace. The clock is paused.

use std::time::Duration;

use anymq::{ErrorKind, Mq, QueueMessage, Subscribe, Subscription};
use futures::StreamExt;
use tokio::time::{sleep, timeout};

use crate::scripted::Scripted;

const SECOND: Duration = Duration::from_secs(1);

async fn working_off_a_backlog(mq: &Mq, subscribe: Subscribe, each: Duration) -> Subscription {
    let handler = move |_| async move {
        sleep(each).await;
        Ok(())
    };
    let subscription = subscribe.start(handler).await.unwrap();
    mq.publish_all("t", vec!["x"; 9000]).await.into_result().unwrap();
    sleep(5 * SECOND).await;
    subscription
}

#[tokio::test(start_paused = true)]
async fn a_member_holds_about_a_seconds_work_up_to_the_prefetch() {
    for (each, held) in [(10 * SECOND, 1..=2), (SECOND / 50, 25..=60), (SECOND / 1000, 350..=500)] {
        let mq = Scripted::default().connect_directly().await;
        let subscription = working_off_a_backlog(&mq, mq.subscribe("t", "g"), each).await;
        let waiting = subscription.stats().waiting();
        assert!(held.contains(&waiting), "{waiting} wait at {each:?} each");
    }
}

#[tokio::test(start_paused = true)]
async fn a_prefetch_that_the_program_has_set_is_held_at_any_pace() {
    let mq = Scripted::default().connect_directly().await;
    let subscription = working_off_a_backlog(&mq, mq.subscribe("t", "g").prefetch(100), 10 * SECOND).await;
    assert_eq!(subscription.stats().waiting(), 99);
}

/// The scripted backend is such a wrapper.
#[tokio::test(start_paused = true)]
async fn behind_a_wrapper_that_does_not_pass_the_window_on_it_still_grows() {
    let mq = Scripted::default().connect().await;
    let subscription = working_off_a_backlog(&mq, mq.subscribe("t", "g"), SECOND / 1000).await;
    assert!(subscription.stats().waiting() > 300);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_collects_deliveries_before_it_acks_is_not_stopped_by_their_bytes() {
    let mq = Scripted::default().connect_directly().await;
    let mut deliveries = mq.subscribe("t", "g").prefetch(100).start_stream().await.unwrap();
    mq.publish_all("t", vec![QueueMessage::new(vec![0; 800_000]); 50]).await.into_result().unwrap();
    let collected = timeout(60 * SECOND, deliveries.by_ref().take(50).collect::<Vec<_>>()).await;
    assert_eq!(collected.unwrap().len(), 50);
}

/// The prefetches with which a member has joined, a minute after its consumer failed so beside a job of an hour.
async fn prefetches_after(failure: ErrorKind) -> Vec<usize> {
    let backend = Scripted::default();
    let mq = backend.connect().await;
    let handler = |_| async {
        sleep(3600 * SECOND).await;
        Ok(())
    };
    let _subscription = mq.subscribe("t", "g").concurrency(4).start(handler).await.unwrap();
    mq.publish("t", "first").await.unwrap();
    sleep(SECOND).await;
    backend.script().receive_failure = Some(failure);
    mq.publish("t", "second").await.unwrap();
    sleep(60 * SECOND).await;
    assert_eq!(backend.script().receive_failure, None);
    backend.script().prefetches.clone()
}

/// The messages are small, so their average size does not explain the overflow.
#[tokio::test(start_paused = true)]
async fn a_buffer_that_overflows_halves_the_prefetch_without_waiting_for_a_long_job() {
    assert_eq!(prefetches_after(ErrorKind::QueueFull).await, [500, 250]);
}

#[tokio::test(start_paused = true)]
async fn messages_that_have_waited_too_long_cut_no_job_off() {
    assert_eq!(prefetches_after(ErrorKind::Overloaded).await, [500]);
}
