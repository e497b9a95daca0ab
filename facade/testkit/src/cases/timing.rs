//! Delay and expiry. How late a delayed message comes is a matter for a benchmark.

use std::time::Duration;

use anymq::{Delivery, ErrorKind, Feature, HandlerError, MAX_DELAY, Mq, codes};
use futures::future::ready;
use tokio::time::{Instant, sleep};

use super::{features::has, support::*};
use crate::{kit::Kit, seen::Seen};

/// How long before it is due a broker may let go of a message.
const MAX_EARLINESS: Duration = Duration::from_secs(2);

/// A connection to a backend that has delays. One that lacks them must refuse them.
async fn with_delays(kit: &Kit) -> Option<Mq> {
    let mq = kit.mq().await;
    if has(kit, &mq, Feature::Delay).await {
        return Some(mq);
    }
    refused(mq.publish(&kit.topic(), named(0).with_delay(SECOND)).await, ErrorKind::Unsupported, "delay");
    None
}

pub(super) async fn a_delay_level_is_held_or_refused(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let topic = kit.topic();
    let (_subscription, seen) = listen(mq.subscribe(&topic, "g")).await;
    let delayed = [named("late").with_delay_level(18), named("soon").with_delay_level(1)];
    if !mq.capabilities().delay_levels() {
        refused(mq.publish(&topic, delayed[1].clone()).await, ErrorKind::Unsupported, "delay");
        return;
    }
    let start = Instant::now();
    send(&mq, &topic, delayed).await;
    assert_eq!(seen.at_least(1).await, ["soon"]);
    assert!(start.elapsed() >= SECOND, "it came after {:?}", start.elapsed());
    assert_eq!(tap.received.now().len(), 1, "the other must not reach the consumer");
}

pub(super) async fn a_delayed_message_is_never_early(kit: Kit) {
    let Some(mq) = with_delays(&kit).await else { return };
    let topic = kit.topic();
    let seen = Seen::default();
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
    let (mq, tap) = kit.tapped().await;
    let topic = kit.topic();
    let (_subscription, seen) = listen(mq.subscribe(&topic, "g").ordered(true).prefetch(10)).await;
    let far = names(0..2000).into_iter().map(|name| named(name).with_delay(HOUR));
    let farther = [named("longest").with_delay(MAX_DELAY), named("level").with_delay_level(18)];
    send(&publisher, &topic, far.chain(farther).chain([named("soon").with_delay(SECOND), named("now")]))
        .await;
    assert_eq!(set(seen.at_least(2).await), set(["now".into(), "soon".into()]));
    assert_eq!(tap.received.now().len(), 2, "the others must not reach the consumer");
}

pub(super) async fn a_delayed_message_outlives_its_publisher_and_its_consumer(kit: Kit) {
    let Some(later) = with_delays(&kit).await else { return };
    // On a slow machine the delay may end before the first connection does. The case then starts over with a longer one.
    for delay in [4, 16, 64].map(|seconds| seconds * SECOND) {
        let (first, tap) = kit.tapped().await;
        let topic = kit.topic();
        let (_subscription, seen) = listen(first.subscribe(&topic, "g")).await;
        let start = Instant::now();
        let delayed = named("m").with_delay(delay).with_ttl(HOUR).with_header("h", "v");
        let sent = send(&first, &topic, [delayed, named("now")]).await;
        all_of(&seen, &["now".into()]).await;
        first.shutdown().await.unwrap();
        if tap.received.now().iter().any(|(_, id)| id == "m") {
            assert!(start.elapsed() >= delay - MAX_EARLINESS, "the broker did not hold the message");
            continue;
        }
        assert_eq!(take(later.subscribe(&topic, "g"), 1).await, sent[..1]);
        assert!(start.elapsed() >= delay, "it came after {:?}", start.elapsed());
        return;
    }
    panic!("the first connection outlasted every delay");
}

pub(super) async fn an_expired_message_reaches_no_handler(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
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
    let mq = kit.mq().await;
    // On a slow machine all may expire before the first attempt. The case then starts over with a longer TTL.
    for ttl in [2, 8, 32].map(|seconds| seconds * SECOND) {
        let topic = kit.topic();
        let begun = Seen::default();
        let note = begun.clone();
        let handler = move |delivery: Delivery| {
            note.push(id(&delivery));
            ready(if id(&delivery) == "retried" {
                Err(HandlerError::retry_after(ttl, "later"))
            } else {
                Ok(())
            })
        };
        let _subscription =
            mq.subscribe(&topic, "g").ordered(true).dead_letter_expired(true).start(handler).await.unwrap();
        send(&mq, &topic, [named("first")]).await;
        begun.at_least(1).await;
        send(&mq, &topic, [named("retried").with_ttl(ttl), named("buffered").with_ttl(ttl), named("last")])
            .await;
        let begun = begun.until("the last message", |ids| ids.iter().any(|id| id == "last")).await;
        if begun == ["first", "last"] {
            continue;
        }
        assert_eq!(begun, ["first", "retried", "last"]);
        let letters = dead_letters(&mq, &topic, 2).await;
        assert_eq!(ids(&letters), ["retried", "buffered"]);
        assert_eq!(
            letters.iter().map(|letter| letter.origin().unwrap().attempts()).collect::<Vec<_>>(),
            [1, 0]
        );
        return;
    }
    panic!("no message was attempted within its TTL");
}
