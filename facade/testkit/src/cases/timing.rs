//! Delay and expiry. How late a delayed message comes is a matter for a benchmark.

use anymq::{Delivery, ErrorKind, Feature, HandlerError, MAX_DELAY, Mq, codes};
use futures::future::ready;
use tokio::time::{Instant, sleep};

use super::{groups::has, support::*};
use crate::{Seen, kit::Kit};

/// A connection to a backend that has delays. One that lacks them must refuse them.
async fn with_delays(kit: &Kit) -> Option<Mq> {
    let mq = kit.mq().await;
    if has(kit, &mq, Feature::Delay).await {
        return Some(mq);
    }
    refused(mq.publish(&kit.topic(), named(0).with_delay(SECOND)).await, ErrorKind::Unsupported, "delay");
    None
}

pub(super) async fn a_delayed_message_is_never_early(kit: Kit) {
    let Some(mq) = with_delays(&kit).await else { return };
    let (topic, seen) = (kit.topic(), Seen::default());
    let when = |delivery: &Delivery| (id(delivery).parse().unwrap(), Instant::now());
    let _group = mq.subscribe(&topic, "g").ordered(true).start(noting(&seen, when)).await.unwrap();
    let _watcher = mq.broadcast(&topic).start(noting(&seen, when)).await.unwrap();
    let delays = [3100, 1, 40, 700, 1900].map(|millis| named(millis).with_delay(millis * SECOND / 1000));
    let start = Instant::now();
    send(&mq, &topic, delays.into_iter().chain([named(1000).with_delay_level(1)])).await;
    let seen: Vec<(u32, Instant)> = seen.at_least(12).await;
    assert_eq!(set(seen.iter().map(|(millis, _)| millis)).len(), 6);
    for (millis, at) in seen {
        assert!(at - start >= millis * SECOND / 1000, "{millis} ms came after {:?}", at - start);
    }
}

pub(super) async fn long_delays_wait_on_the_broker_and_block_nothing(kit: Kit) {
    let Some(publisher) = with_delays(&kit).await else { return };
    let ((mq, tap), topic) = (kit.tapped().await, kit.topic());
    let (_subscription, seen) = listen(mq.subscribe(&topic, "g").ordered(true).prefetch(10)).await;
    let far = names(0..2000).into_iter().map(|name| named(name).with_delay(HOUR));
    let farther = [named("longest").with_delay(MAX_DELAY), named("level").with_delay_level(18)];
    send(&publisher, &topic, far.chain(farther).chain([named("soon").with_delay(SECOND), named("now")]))
        .await;
    assert_eq!(set(seen.at_least(2).await), set(["now".into(), "soon".into()]));
    assert_eq!(tap.received.now().len(), 2, "the others must not reach the consumer");
}

pub(super) async fn a_delayed_message_outlives_its_publisher_and_its_consumer(kit: Kit) {
    let Some(mq) = with_delays(&kit).await else { return };
    let topic = kit.topic();
    let (_subscription, seen) = listen(mq.subscribe(&topic, "g")).await;
    let sent =
        send(&mq, &topic, [named("m").with_delay(4 * SECOND).with_ttl(HOUR).with_header("h", "v")]).await;
    mq.shutdown().await.unwrap();
    // On a machine so slow that the shutdown outlasts the delay, the first consumer has it.
    if seen.now().is_empty() {
        assert_eq!(take(kit.mq().await.subscribe(&topic, "g"), 1).await, sent);
    }
}

pub(super) async fn an_expired_message_reaches_no_handler(kit: Kit) {
    let (mq, topic) = (kit.mq().await, kit.topic());
    mq.declare(&topic, "g").await.unwrap();
    mq.declare(&topic, "dropping").await.unwrap();
    send(&mq, &topic, [named("lasting").with_ttl(HOUR), named("brief").with_ttl(SECOND / 10), named("last")])
        .await;
    // The clock is the subject here.
    sleep(SECOND / 9).await;
    assert_eq!(ids(&take(mq.subscribe(&topic, "dropping"), 2).await), ["lasting", "last"]);
    assert_eq!(mq.dead_letters(&topic, "dropping").list().await.unwrap(), []);

    assert_eq!(ids(&take(mq.subscribe(&topic, "g").dead_letter_expired(true), 2).await), ["lasting", "last"]);
    let letter = dead_letters(&mq, &topic, 1).await.remove(0);
    assert_eq!(
        (letter.message_id(), letter.error_code(), letter.expires_at_ms()),
        ("brief", codes::HANDLER, None)
    );
    assert!(letter.error_msg().contains("expired") && letter.origin().unwrap().expires_at_ms().is_some());
}

pub(super) async fn expiry_is_checked_before_every_attempt(kit: Kit) {
    let (mq, topic, begun) = (kit.mq().await, kit.topic(), Seen::default());
    let note = begun.clone();
    let handler = move |delivery: Delivery| {
        note.push(id(&delivery));
        ready(if id(&delivery) == "retried" {
            Err(HandlerError::retry_after(2 * SECOND, "later"))
        } else {
            Ok(())
        })
    };
    let _subscription =
        mq.subscribe(&topic, "g").ordered(true).dead_letter_expired(true).start(handler).await.unwrap();
    send(&mq, &topic, [named("first")]).await;
    begun.at_least(1).await;
    send(
        &mq,
        &topic,
        [named("retried").with_ttl(2 * SECOND), named("buffered").with_ttl(2 * SECOND), named("last")],
    )
    .await;
    let begun = begun.until("the last message", |ids| ids.iter().any(|id| id == "last")).await;
    // On a very slow machine all expire before the first attempt.
    assert!(begun == ["first", "retried", "last"] || begun == ["first", "last"], "{begun:?}");
    assert_eq!(ids(&dead_letters(&mq, &topic, 2).await), ["retried", "buffered"]);
}
