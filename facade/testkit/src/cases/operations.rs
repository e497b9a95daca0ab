//! Listing, looking into and moving groups, and choosing dead letters.

use std::time::Duration;

use anymq::{ErrorKind, Feature, HandlerError, Mq, Position, QueueMessage};

use super::support::*;
use crate::{kit::Kit, seen::eventually};

/// A connection whose configuration declares these groups. A backend that cannot list still shows those.
async fn declaring(kit: &Kit, topic: &str, groups: &str) -> Mq {
    kit.configured(&format!("[topics.{topic:?}.declare]\n{groups}")).await.0
}

pub(super) async fn a_publisher_makes_the_declared_groups_and_a_listing_counts_them(kit: Kit) {
    let topic = kit.topic();
    let mq = declaring(&kit, &topic, "g = { ordered = true }\nother = {}").await;
    assert!(mq.groups(Some(&topic)).await.unwrap().items().is_empty());
    send(&mq, &topic, (0..3).map(named)).await;
    take(mq.subscribe(&topic, "g").ordered(true), 1).await;
    backlog(&mq, &topic, 2).await;

    let expected = [("g", Some(2), Some(0)), ("other", Some(3), Some(0))];
    let is_listed = || async {
        let listed = mq.groups(Some(&topic)).await.unwrap();
        listed
            .items()
            .iter()
            .map(|group| (group.id().group(), group.backlog(), group.dead_letters()))
            .eq(expected)
    };
    eventually("both groups in the listing", is_listed).await;
}

pub(super) async fn a_peek_takes_nothing_and_a_skip_takes_one_message(kit: Kit) {
    let (mq, topic) = (kit.mq().await, kit.topic());
    refused(mq.peek(&topic, "g", 1).await, ErrorKind::NotFound, "does not exist");
    refused(mq.skip(&topic, "g", "0").await, ErrorKind::NotFound, "does not exist");
    mq.declare(&topic, "g").ordered(true).await.unwrap();
    assert_eq!(mq.peek(&topic, "g", 1).await.unwrap(), []);
    let sent = send(&mq, &topic, (0..6).map(named)).await;
    backlog(&mq, &topic, 6).await;
    assert_eq!(mq.peek(&topic, "g", 2).await.unwrap(), sent[..2]);

    refused(mq.skip(&topic, "g", "9").await, ErrorKind::NotFound, "no message");
    for id in ["3", "0"] {
        mq.skip(&topic, "g", id).await.unwrap();
    }
    assert_eq!(ids(&dead_letters(&mq, &topic, 2).await), ["3", "0"]);
    assert_eq!(ids(&take(mq.subscribe(&topic, "g").ordered(true), 4).await), ["1", "2", "4", "5"]);
    backlog(&mq, &topic, 0).await;
}

pub(super) async fn a_seek_empties_a_backlog_and_goes_back_only_with_replay(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let topic = kit.topic();
    refused(mq.seek(&topic, "g", Position::Latest).await, ErrorKind::NotFound, "does not exist");
    // A broker may drop what no group waits for.
    mq.declare(&topic, "keeper").await.unwrap();
    mq.declare(&topic, "g").ordered(true).await.unwrap();
    let next = async |count| take(mq.subscribe(&topic, "g").ordered(true), count).await;
    send(&mq, &topic, [named("old")]).await;
    let clock = tap.backend();
    let between_ms = clock.now_ms() + 20;
    while clock.now_ms() < between_ms + 20 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    send(&mq, &topic, [named("new")]).await;
    backlog(&mq, &topic, 2).await;

    mq.seek(&topic, "g", Position::Latest).await.unwrap();
    backlog(&mq, &topic, 0).await;
    send(&mq, &topic, [named("next")]).await;
    assert_eq!(ids(&next(1).await), ["next"]);
    if !mq.capabilities().has(Feature::Replay) {
        refused(mq.seek(&topic, "g", Position::Earliest).await, ErrorKind::Unsupported, "keeps no history");
        refused(
            mq.declare(&topic, "late").start_at_time(between_ms).await,
            ErrorKind::Unsupported,
            "keeps no history",
        );
        return;
    }
    mq.seek(&topic, "g", Position::At(between_ms)).await.unwrap();
    assert_eq!(ids(&next(2).await), ["new", "next"]);
    mq.seek(&topic, "g", Position::Earliest).await.unwrap();
    assert_eq!(ids(&next(3).await), ["old", "new", "next"]);
    mq.declare(&topic, "late").start_at_time(between_ms).await.unwrap();
    assert_eq!(ids(&mq.peek(&topic, "late", 5).await.unwrap()), ["new", "next"]);
}

pub(super) async fn dead_letters_are_counted_chosen_and_corrected(kit: Kit) {
    let (mq, topic) = (kit.mq().await, kit.topic());
    let fail = async |delivery: anymq::Delivery| {
        Err(HandlerError::permanent(delivery.message().decode_text()?.to_owned()))
    };
    let subscription = mq.subscribe(&topic, "g").limit(4).start(fail).await.unwrap();
    let failing = |id, key, error| QueueMessage::text(error).with_message_id(id).with_key(key);
    let messages = [
        failing("0", "a", "no stock"),
        failing("1", "b", "no stock"),
        failing("2", "a", "no stock left"),
        failing("3", "a", "bad card"),
    ];
    send(&mq, &topic, messages).await;
    subscription.closed().await.unwrap();
    dead_letters(&mq, &topic, 4).await;

    let all = || mq.dead_letters(&topic, "g");
    let summary = all().summary(|| ()).await.unwrap();
    let counts: Vec<_> = summary.errors().iter().map(|error| (error.error_msg(), error.count())).collect();
    assert_eq!(counts, [("no stock", 2), ("bad card", 1), ("no stock left", 1)]);
    assert_eq!(set(ids(&all().error_contains("stock").key("a").list().await.unwrap())), set(["0", "2"]));
    assert_eq!(all().since(u64::MAX).purge().await.unwrap(), 0);
    assert_eq!(all().since(summary.errors()[0].first_ms()).error_is("no stock").purge().await.unwrap(), 2);

    let corrected = all().ids(["3"]).list().await.unwrap().remove(0).with_payload("good card");
    refused(all().resend([corrected.clone(), unkeyed("stranger")]).await, ErrorKind::NotFound, "stranger");
    assert_eq!(all().resend([corrected]).await.unwrap(), 1);
    let again = take(mq.subscribe(&topic, "g"), 1).await.remove(0);
    assert_eq!(
        (again.message_id(), again.body(), again.error_msg(), again.origin()),
        ("3", &b"good card"[..], "", None)
    );
    assert_eq!(ids(&all().list().await.unwrap()), ["2"]);

    let subscription = mq.subscribe(&topic, "g").limit(1).start(fail).await.unwrap();
    send(&mq, &topic, [failing("2", "a", "a namesake")]).await;
    subscription.closed().await.unwrap();
    dead_letters(&mq, &topic, 2).await;
    refused(all().resend([unkeyed("2")]).await, ErrorKind::Conflict, "different dead letters");
}

pub(super) async fn a_topic_that_has_a_group_is_not_removed_by_the_checked_call(kit: Kit) {
    let topic = kit.topic();
    let mq = declaring(&kit, &topic, "g = {}").await;
    assert_eq!(mq.declare_all().await.unwrap().len(), 1);
    send(&mq, &topic, [named("kept")]).await;
    refused(mq.remove_unused_topic(&topic).await, ErrorKind::Conflict, "'g'");
    backlog(&mq, &topic, 1).await;

    mq.remove_group(&topic, "g").await.unwrap();
    let removed = mq.remove_unused_topic(&topic).await;
    match mq.groups(Some(&topic)).await.unwrap().gap() {
        Some(gap) => _ = refused(removed, ErrorKind::Config, gap),
        // A broker may list its groups, and yet delete a topic only through its admin API.
        None if removed.is_err() => _ = refused(removed, ErrorKind::Config, "admin_url"),
        None => {
            let is_gone = || async { !mq.topics().await.unwrap().items().contains(&topic) };
            eventually("the topic to go", is_gone).await;
        }
    }
}
