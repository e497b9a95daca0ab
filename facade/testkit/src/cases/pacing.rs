//! Pauses, rate limits and stalls.

use anymq::{Delivery, HandlerError};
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
    let start = Instant::now();
    let subscription = limited.start(noting(&seen, when)).await.unwrap();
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
    let is_stalled =
        || async { mq.health().await.is_err_and(|error| error.message().contains("is stalled")) };
    eventually("a stall", is_stalled).await;
    assert_eq!((subscription.stats().running(), subscription.stats().waiting()), (0, 5));
    subscription.close().await.unwrap();
    eventually("good health", || async { mq.health().await.is_ok() }).await;
}
