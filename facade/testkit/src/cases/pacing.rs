//! Pauses, rate limits and stalls.

use anymq::{Delivery, HandlerError};
use futures::future::ready;
use tokio::time::Instant;

use super::support::*;
use crate::{
    kit::Kit,
    seen::{Seen, eventually},
};

pub(super) async fn a_paused_member_leaves_its_messages_to_others_and_comes_back(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (paused, seen_by_paused) = listen(mq.subscribe(&topic, "g")).await;
    paused.pause();
    send(&mq, &topic, names(0..20).into_iter().map(unkeyed)).await;
    let (other, seen_by_other) = listen(kit.mq().await.subscribe(&topic, "g")).await;
    all_of(&seen_by_other, &names(0..20)).await;
    other.close().await.unwrap();
    send(&mq, &topic, names(20..40).into_iter().map(unkeyed)).await;
    assert!(seen_by_paused.now().is_empty() && paused.stats().is_paused());

    paused.resume();
    all_of(&seen_by_paused, &names(20..40)).await;
    let stats = paused.stats();
    assert_eq!((stats.retried(), stats.dead_lettered(), stats.is_paused()), (0, 0, false));
    paused.close().await.unwrap();
}

pub(super) async fn a_rate_limit_spaces_attempts_and_costs_none(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let seen = Seen::default();
    let when = |delivery: &Delivery| (Instant::now(), delivery.attempt());
    let limited =
        mq.subscribe(&topic, "g").concurrency(8).rate_limit(4, SECOND).handler_timeout(SECOND / 2).limit(12);
    let subscription = limited.start(noting(&seen, when)).await.unwrap();
    let start = Instant::now();
    send(&mq, &topic, names(0..12).into_iter().map(unkeyed)).await;
    let mut attempts = seen.at_least(12).await;
    attempts.sort();
    for (index, (at, attempt)) in (0..).zip(attempts) {
        assert!(
            attempt == 1 && at - start >= index / 4 * SECOND,
            "attempt {attempt} at {index}, after {:?}",
            at - start
        );
    }
    subscription.closed().await.unwrap();
    assert_eq!(subscription.stats().succeeded(), 12);
}

pub(super) async fn a_stalled_subscription_fails_the_health_check(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let failing = async |_| Err(HandlerError::new("no"));
    let subscription = mq.subscribe(&topic, "g").prefetch(5).retry(sluggish()).start(failing).await.unwrap();
    send(&mq, &topic, names(0..8).into_iter().map(unkeyed)).await;
    stall(&mq, "wait for a retry").await;
    assert_eq!((subscription.stats().running(), subscription.stats().waiting()), (0, 5));
    subscription.close().await.unwrap();
    eventually("good health", || async { mq.health().await.is_ok() }).await;
}

pub(super) async fn a_failing_key_lets_others_go_on_until_it_fills_the_prefetch_and_then_shows(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let handled = Seen::default();
    let note = handled.clone();
    let handler = move |delivery: Delivery| {
        let is_failing = delivery.message().key() == Some("failing");
        note.push(id(&delivery));
        ready(if is_failing { Err(HandlerError::new("no")) } else { Ok(()) })
    };
    let options = mq.subscribe(&topic, "g").ordered(true).retry(sluggish());
    let _subscription = options.start(handler).await.unwrap();
    let failing = |count| (0..count).map(|_| keyed("failing", "never"));
    send(&mq, &topic, failing(450).chain(names(0..100).iter().map(|name| keyed(name, name)))).await;
    all_of(&handled, &names(0..100)).await;
    mq.health().await.unwrap();
    send(&mq, &topic, failing(100)).await;
    stall(&mq, "behind one of their key").await;
}
