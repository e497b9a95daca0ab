//! Retry schedules: what is refused, and waits of days. The clock is paused.

use std::{future::ready, time::Duration};

use anymq::{Delivery, ErrorKind, HandlerError, RetryPolicy, Subscribe};
use tokio::time::{Instant, sleep};

use crate::{notes::Notes, scripted::Scripted};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn bad_schedules_and_crash_limits_are_refused_before_anything_is_created() {
    let mq = Scripted::default().connect().await;
    let group = || mq.subscribe("t", "g");
    let hourly = || RetryPolicy::schedule([HOUR]);
    let refusals: [(Subscribe, &str); 10] = [
        (group().retry(RetryPolicy::schedule([])), "at least one wait"),
        (group().retry(RetryPolicy::schedule([MINUTE, 73 * HOUR])), "over 72 hours"),
        (group().retry(RetryPolicy::schedule(std::iter::repeat(MINUTE))), "at most 1000"),
        (group().retry(hourly().backoff(MINUTE)), "leave out `backoff`"),
        (group().retry(hourly()).ordered(true), "`overtakable`"),
        (group().retry(RetryPolicy::attempts(2).overtakable()), "RetryPolicy::schedule"),
        (mq.broadcast("t").retry(hourly()), "subscribe with a group"),
        (mq.broadcast("t").crash_limit(3), "subscribe with a group"),
        (group().crash_limit(0), "from 1 to 100"),
        (group().crash_limit(u32::MAX), "from 1 to 100"),
    ];
    for (subscribe, says) in refusals {
        let error = subscribe.start(async |_| Ok(())).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.message().contains(says), "{error}");
    }
    let error = group().crash_limit(3).start_stream().await.unwrap_err();
    assert!(error.message().contains("start with a handler"), "{error}");
    assert_eq!(mq.status("t", "g").await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn each_step_is_waited_in_full_and_counted_until_the_dead_letter() {
    let mq = Scripted::default().connect_directly().await;
    let (began, minutes) = (Instant::now(), Notes::new());
    let note = minutes.clone();
    let handler = move |_| {
        note.push(began.elapsed().as_secs() / 60);
        ready(Err(HandlerError::new("no")))
    };
    let schedule = RetryPolicy::schedule([MINUTE, 10 * MINUTE, 72 * HOUR]);
    let _subscription = mq.subscribe("t", "g").retry(schedule).start(handler).await.unwrap();
    mq.publish("t", "x").await.unwrap();
    let counts = async || {
        let status = mq.status("t", "g").await.unwrap();
        (status.backlog(), status.waiting_retries(), status.dead_letters())
    };
    sleep(HOUR).await;
    assert_eq!(counts().await, (0, Some(1), 0));
    sleep(72 * HOUR).await;
    assert_eq!((minutes.now(), counts().await), (vec![0, 1, 11, 11 + 72 * 60], (0, Some(0), 1)));
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_spends_a_step_only_on_the_message_that_fails_alone() {
    let mq = Scripted::default().connect().await;
    let handled = Notes::new();
    let note = handled.clone();
    let handler = move |batch: Vec<Delivery>| {
        let has_bad = batch.iter().any(|delivery| delivery.message().body() == b"bad");
        if !has_bad {
            batch.iter().for_each(|delivery| note.push(delivery.attempt()));
        }
        ready(if has_bad { Err(HandlerError::new("no")) } else { Ok(()) })
    };
    let options = mq.subscribe("t", "g").retry(RetryPolicy::schedule([HOUR]));
    let subscription = options.start_batch(3, MINUTE, handler).await.unwrap();
    mq.publish_all("t", ["good", "bad", "good"]).await.into_result().unwrap();
    assert_eq!(handled.at_least(2).await, [1, 1]);
    sleep(HOUR - MINUTE).await;
    assert_eq!(subscription.stats().dead_lettered(), 0);
    sleep(2 * MINUTE).await;
    assert_eq!(subscription.stats().dead_lettered(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_expires_while_its_retry_waits_is_not_attempted_again() {
    let mq = Scripted::default().connect().await;
    let options = mq.subscribe("t", "g").retry(RetryPolicy::schedule([HOUR])).dead_letter_expired(true);
    let subscription = options.start(async |_| Err(HandlerError::new("no"))).await.unwrap();
    mq.publish("t", anymq::QueueMessage::text("x").with_ttl(MINUTE)).await.unwrap();
    sleep(2 * HOUR).await;
    let stats = subscription.stats();
    assert_eq!((stats.retried(), stats.expired(), stats.dead_lettered()), (1, 1, 1));
}
