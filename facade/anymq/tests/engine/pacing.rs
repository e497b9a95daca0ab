//! Pauses, rate limits and the counts of a subscription. The clock is paused.

use std::{
    future::ready,
    sync::{Arc, Mutex},
    time::Duration,
};

use anymq::{Delivery, ErrorKind, HandlerError, Mq, QueueMessage, RetryPolicy, Subscribe, Subscription};
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use crate::scripted::Scripted;
use crate::support::memory;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

async fn publish(mq: &Mq, count: usize) {
    mq.publish_all("t", vec!["x"; count]).await.into_result().unwrap();
}

/// The second at which each attempt began. A message that says "fail" fails.
#[derive(Clone, Default)]
struct Starts(Arc<Mutex<Vec<u64>>>);

impl Starts {
    async fn of(subscribe: Subscribe) -> (Subscription, Self) {
        let starts = Self::default();
        let noted = starts.clone();
        let began = Instant::now();
        let handler = move |delivery: Delivery| {
            noted.0.lock().unwrap().push(began.elapsed().as_secs());
            ready(if delivery.message().body() == b"fail" { Err(HandlerError::new("no")) } else { Ok(()) })
        };
        (subscribe.start(handler).await.unwrap(), starts)
    }

    fn now(&self) -> Vec<u64> {
        self.0.lock().unwrap().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_hours_costs_no_attempt_and_no_part_of_the_limit() {
    let mq = memory().await;
    let patient = RetryPolicy::attempts(2).backoff(20 * SECOND).jitter(0.0);
    let (subscription, starts) =
        Starts::of(mq.subscribe("t", "g").retry(patient).handler_timeout(SECOND).limit(3)).await;
    mq.publish("t", "fail").await.unwrap();
    sleep(SECOND).await;
    subscription.pause();
    publish(&mq, 2).await;
    sleep(10 * HOUR).await;
    assert_eq!((starts.now().len(), subscription.stats().waiting()), (1, 0));
    assert_eq!(mq.status("t", "g").await.unwrap().dead_letters(), 0);
    mq.health().await.unwrap();

    subscription.resume();
    subscription.closed().await.unwrap();
    let stats = subscription.stats();
    assert_eq!((stats.succeeded(), stats.dead_lettered()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_short_pause_keeps_the_messages_and_a_long_one_gives_them_to_other_members() {
    let backend = Scripted::default();
    let mq = backend.connect().await;
    let mut paused = mq.subscribe("t", "g").prefetch(10).start_stream().await.unwrap();
    publish(&mq, 10).await;
    paused.next().await.unwrap().unwrap().ack();
    paused.pause();
    let (_other, starts) = Starts::of(backend.connect().await.subscribe("t", "g")).await;
    sleep(4 * SECOND).await;
    paused.resume();
    let running = paused.next().await.unwrap().unwrap();

    paused.pause();
    sleep(HOUR).await;
    assert!(paused.next().now_or_never().is_none());
    assert_eq!((starts.now().len(), paused.stats().waiting()), (0, 8), "it stays while an attempt runs");
    running.ack();
    sleep(6 * SECOND).await;
    assert_eq!((starts.now().len(), paused.stats().waiting()), (8, 0));
    paused.close().await.unwrap();
    assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_paused_broadcast_misses_nothing() {
    let mq = memory().await;
    let (subscription, starts) = Starts::of(mq.broadcast("t")).await;
    subscription.pause();
    sleep(HOUR).await;
    publish(&mq, 3).await;
    sleep(HOUR).await;
    subscription.resume();
    sleep(SECOND).await;
    assert_eq!(starts.now(), [7200; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_resumes_in_an_outage_joins_when_it_is_over() {
    let backend = Scripted::default();
    let mq = backend.connect().await;
    let (subscription, starts) = Starts::of(mq.subscribe("t", "g")).await;
    subscription.pause();
    publish(&mq, 1).await;
    sleep(HOUR).await;
    backend.cut_off_consumers(true);
    subscription.resume();
    sleep(HOUR).await;
    assert!(mq.health().await.unwrap_err().message().contains("reconnecting"));
    backend.cut_off_consumers(false);
    sleep(2 * SECOND).await;
    assert_eq!(starts.now().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_span_of_the_period_has_more_attempts_than_the_rate_allows() {
    let mq = memory().await;
    let (_subscription, starts) =
        Starts::of(mq.subscribe("t", "g").concurrency(8).rate_limit(3, 10 * SECOND)).await;
    publish(&mq, 1).await;
    sleep(7 * SECOND).await;
    publish(&mq, 7).await;
    sleep(HOUR).await;
    assert_eq!(starts.now(), [0, 7, 7, 10, 17, 17, 20, 27]);
}

#[tokio::test(start_paused = true)]
async fn retries_count_against_the_rate_and_expired_messages_do_not() {
    let mq = memory().await;
    mq.declare("t", "g").await.unwrap();
    mq.publish_all("t", vec![QueueMessage::text("x").with_ttl(SECOND); 5]).await.into_result().unwrap();
    mq.publish("t", "fail").await.unwrap();
    sleep(2 * SECOND).await;
    let (subscription, starts) = Starts::of(mq.subscribe("t", "g").rate_limit(1, 10 * SECOND)).await;
    sleep(HOUR).await;
    assert_eq!(starts.now(), [0, 10, 20]);
    let stats = subscription.stats();
    assert_eq!((stats.expired(), stats.retried(), stats.dead_lettered(), stats.succeeded()), (5, 2, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_no_larger_than_the_rate_has_room_for() {
    let mq = memory().await;
    let batches = Arc::new(Mutex::new(Vec::new()));
    let noted = batches.clone();
    let began = Instant::now();
    let handler = move |batch: Vec<Delivery>| {
        noted.lock().unwrap().push((began.elapsed().as_secs(), batch.len()));
        ready(Ok(()))
    };
    let limited = mq.subscribe("t", "g").rate_limit(5, 10 * SECOND);
    let _subscription = limited.start_batch(3, HOUR, handler).await.unwrap();
    publish(&mq, 10).await;
    sleep(60 * SECOND).await;
    assert_eq!(*batches.lock().unwrap(), [(0, 3), (0, 2), (10, 3), (10, 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_rate_holds_few_messages_and_none_through_a_long_wait() {
    let mq = memory().await;
    let (by_second, _) = Starts::of(mq.subscribe("t", "a").rate_limit(1, SECOND)).await;
    let (by_hour, starts) = Starts::of(mq.subscribe("t", "b").rate_limit(2, HOUR)).await;
    publish(&mq, 1000).await;
    sleep(30 * SECOND).await;
    assert!((1..=60).contains(&by_second.stats().waiting()), "{:?}", by_second.stats());
    assert_eq!(by_hour.stats().waiting(), 0);
    sleep(2 * HOUR).await;
    assert_eq!(starts.now(), [0, 0, 3600, 3600, 7200, 7200]);
}

#[tokio::test(start_paused = true)]
async fn a_senseless_rate_is_refused_before_anything_is_created() {
    let mq = memory().await;
    for (attempts, period, why) in [
        (0, SECOND, "at least 1"),
        (u32::MAX, SECOND, "shorter period"),
        (1, Duration::ZERO, "above zero"),
        (1, Duration::MAX, "72 hours"),
    ] {
        let error = mq.subscribe("t", "g").rate_limit(attempts, period).start_stream().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.message().contains(why), "{error:?}");
    }
    assert_eq!(mq.status("t", "g").await.unwrap_err().kind(), ErrorKind::NotFound);
}
