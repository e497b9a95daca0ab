//! What the engine does about the failures that only a cluster has. The clock is paused.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anymq::{Error, ErrorKind, HandlerError, Mq, Request};
use tokio::time::{Instant, sleep};

use crate::scripted::{Scripted, outage};

const SECOND: Duration = Duration::from_secs(1);

/// Publishes one message whose first tries are stored in part. Gives the result and the number of tries.
async fn publish_after_partial_tries(failures: u32) -> (Result<(), Error>, u32) {
    let backend = Scripted::default();
    let tries = Arc::new(AtomicU32::new(0));
    let counter = tries.clone();
    backend.on_publish(move |batch| {
        (counter.fetch_add(1, Ordering::Relaxed) < failures)
            .then(|| batch.fail(&outage().with_stored_in_part()))
    });
    let result = backend.connect().await.publish("t", "x").await.map(drop);
    (result, tries.load(Ordering::Relaxed))
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_stored_in_part_is_sent_three_times_at_most() {
    let began = Instant::now();
    let (result, tries) = publish_after_partial_tries(u32::MAX).await;
    let error = result.unwrap_err();
    assert_eq!((tries, error.is_stored_in_part(), error.may_be_stored()), (3, true, true));
    assert!(began.elapsed() > 15 * SECOND, "the last try came before a broker would give a replica up");
    assert!(matches!(publish_after_partial_tries(2).await, (Ok(()), 3)));
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_that_is_stored_in_part_is_copied_ever_more_rarely() {
    let backend = Scripted::default();
    let mq = backend.connect().await;
    let refuse = async |_| Err(HandlerError::permanent("no"));
    let _subscription = mq.subscribe("t", "g").start(refuse).await.unwrap();
    let copies = Arc::new(AtomicU32::new(0));
    let counter = copies.clone();
    backend.on_publish(move |batch| {
        counter.fetch_add(1, Ordering::Relaxed);
        Some(batch.fail(&outage().with_stored_in_part()))
    });
    backend.connect_directly().await.publish("t", "x").await.unwrap();
    sleep(3600 * SECOND).await;
    assert!((3..=30).contains(&copies.load(Ordering::Relaxed)), "{copies:?}");
    assert!(health(&mq).await.contains("a dead letter cannot be written"));
    backend.script().on_publish = None;
    sleep(1810 * SECOND).await;
    assert_eq!(mq.status("t", "g").await.unwrap().dead_letters(), 1);
}

/// Cuts the consumers off, and has their next subscribes refused.
async fn refuse_after_an_outage(backend: &Scripted, kind: ErrorKind) {
    backend.cut_off_consumers(true);
    sleep(SECOND).await;
    backend.script().refusal = Some(kind);
    backend.cut_off_consumers(false);
}

async fn health(mq: &Mq) -> String {
    mq.health().await.map_or_else(|error| error.to_string(), |()| "ok".into())
}

#[tokio::test(start_paused = true)]
async fn a_subscription_outlasts_a_refusal_of_hours_and_health_names_it() {
    for kind in [ErrorKind::Auth, ErrorKind::Backend, ErrorKind::Config] {
        let backend = Scripted::default();
        let mq = backend.connect().await;
        let subscription = mq.subscribe("t", "g").limit(1).start(async |_| Ok(())).await.unwrap();
        refuse_after_an_outage(&backend, kind).await;
        sleep(7200 * SECOND).await;
        assert!(health(&mq).await.contains("the script refuses"));
        backend.script().refusal = None;
        sleep(10 * SECOND).await;
        assert_eq!(health(&mq).await, "ok");
        mq.publish("t", "x").await.unwrap();
        subscription.closed().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_has_gone_for_good_or_conflicts_ends_the_subscription() {
    for kind in [ErrorKind::NotFound, ErrorKind::Conflict] {
        let backend = Scripted::default();
        let mq = backend.connect().await;
        let subscription = mq.subscribe("t", "g").start(async |_| Ok(())).await.unwrap();
        refuse_after_an_outage(&backend, kind).await;
        let began = Instant::now();
        assert_eq!(subscription.closed().await.unwrap_err().kind(), kind);
        assert!(began.elapsed() < 5 * SECOND, "{kind:?} after {:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn an_inbox_that_is_lost_with_its_node_fails_its_calls_and_is_replaced() {
    let backend = Scripted::default();
    let slow_echo = async |request: Request<u32>| {
        sleep(*request.payload() * SECOND).await;
        Ok(request.into_payload())
    };
    let servers = backend.connect_directly().await;
    let _server = servers.serve("echo").on_invoke(slow_echo).start().await.unwrap();
    let mq = backend.connect().await;
    let echo = mq.remote("echo");
    let pending = async { echo.invoke::<u32>(20).await };
    let lose_inbox = async {
        sleep(SECOND).await;
        refuse_after_an_outage(&backend, ErrorKind::Conflict).await;
    };
    assert_eq!(tokio::join!(pending, lose_inbox).0.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(echo.invoke::<u32>(0).await.unwrap(), 0);
    assert_eq!(health(&mq).await, "ok");
}
