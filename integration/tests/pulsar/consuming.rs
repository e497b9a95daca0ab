//! Acks, flow control, sharing and broadcast.

use std::{collections::HashSet, time::Duration};

use anymq_core::{ErrorKind, GroupSpec, QueueMessage, Start, now_ms};

use super::support::*;

#[tokio::test]
async fn acks_reach_the_broker_while_nothing_is_received_and_the_buffer_stays_bounded() {
    let (queue, spec) = (connect().await, fresh_group().with_prefetch(10));
    let consumer = queue.subscribe(&spec).await.unwrap();
    // Too few at a time to be batched, so that the broker counts messages.
    for _ in 0..20 {
        publish(&queue, spec.topic(), numbered(100)).await;
    }
    let taken = take(&*consumer, 10).await;
    let subscription = async || stats(spec.topic()).await["subscriptions"]["g"].take();
    until("the buffer is full", async || subscription().await["msgOutCounter"] == 20).await;
    ack(&*consumer, taken);
    until("the acks have arrived", async || subscription().await["msgBacklog"] == 1990).await;
    assert_eq!(subscription().await["msgOutCounter"], 20);
}

#[tokio::test]
async fn closing_on_a_backlog_keeps_the_acks_and_gives_back_the_rest() {
    let (queue, spec) = (connect().await, fresh_group());
    let first = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(5000)).await;
    ack(&*first, take(&*first, 10).await);
    first.close().await.unwrap();
    let second = queue.subscribe(&spec).await.unwrap();
    let mut rest = numbers(&take(&*second, 4990).await);
    rest.sort_unstable();
    assert_eq!(rest, Vec::from_iter(10..5000));
}

#[tokio::test]
async fn members_share_one_batch_and_no_key_is_seen_by_both() {
    for keyed in [true, false] {
        let (queue, spec) = (connect().await, fresh_group());
        let members = [queue.subscribe(&spec).await.unwrap(), queue.subscribe(&spec).await.unwrap()];
        let key = |(number, message): (usize, QueueMessage)| match keyed {
            true => message.with_key(format!("key-{}", number % 50)),
            false => message,
        };
        publish(&queue, spec.topic(), numbered(200).enumerate().map(key)).await;
        let mut keys = [HashSet::new(), HashSet::new()];
        let mut count = 0;
        while count < 200 {
            let (member, taken) = tokio::select! {
                taken = take(&*members[0], 1) => (0, taken),
                taken = take(&*members[1], 1) => (1, taken),
            };
            keys[member].insert(numbers(&taken)[0] % 50);
            count += 1;
        }
        assert!(keys.iter().all(|keys| !keys.is_empty()));
        assert!(!keyed || keys[0].is_disjoint(&keys[1]));
    }
}

#[tokio::test]
async fn the_broker_holds_a_delayed_message_for_groups_and_broadcasts() {
    let (queue, spec) = (connect().await, fresh_group());
    let broadcast = GroupSpec::broadcast(spec.topic().clone());
    let consumers = [queue.subscribe(&spec).await.unwrap(), queue.subscribe(&broadcast).await.unwrap()];
    let delayed =
        |text, seconds| QueueMessage::text(text).with_key("k").with_delay(Duration::from_secs(seconds));
    publish(&queue, spec.topic(), [delayed("0", 3600), delayed("1", 4), delayed("2", 0)]).await;
    let check = consumers.iter().map(|consumer| async {
        let taken = take(&**consumer, 2).await;
        let due = taken.iter().find_map(|inbound| inbound.message().deliver_at_ms()).unwrap();
        assert!(now_ms() + 2000 >= due, "it came more than two seconds early");
        assert_eq!(HashSet::from_iter(numbers(&taken)), HashSet::from([1, 2]));
    });
    futures::future::join_all(check).await;
}

#[tokio::test]
async fn a_broadcast_leaves_no_subscription_behind() {
    let (queue, spec) = (connect().await, GroupSpec::broadcast(fresh_group().topic().clone()));
    let consumer = queue.subscribe(&spec).await.unwrap();
    let subscriptions = async || stats(spec.topic()).await["subscriptions"].as_object().unwrap().len();
    assert_eq!(subscriptions().await, 1);
    drop(consumer);
    until("the subscription is gone", async || subscriptions().await == 0).await;
}

#[tokio::test]
async fn a_new_group_replays_retained_messages_only_when_asked() {
    let (queue, keeper) = (connect().await, fresh_group());
    declare(&queue, &keeper).await.unwrap();
    publish(&queue, keeper.topic(), numbered(3)).await;
    let old = queue.subscribe(&group(keeper.topic(), "old").with_start(Start::Earliest)).await.unwrap();
    let new = queue.subscribe(&group(keeper.topic(), "new")).await.unwrap();
    publish(&queue, keeper.topic(), numbered(4).skip(3)).await;
    assert_eq!(numbers(&take(&*old, 4).await), [0, 1, 2, 3]);
    assert_eq!(numbers(&take(&*new, 1).await), [3]);
}

#[tokio::test]
async fn unloading_a_topic_revokes_what_is_held_and_loses_nothing() {
    let (queue, spec) = (connect().await, fresh_group());
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(1)).await;
    let (_, token) = take(&*consumer, 1).await.remove(0).into_parts();
    admin("PUT", &path(spec.topic(), "unload"), "").await;
    assert_eq!(consumer.receive(1).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(token.lease().is_revoked());
    assert!(consumer.close().await.is_err(), "acks may have been lost");
    let again = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(2).skip(1)).await;
    assert_eq!(numbers(&take(&*again, 2).await), [0, 1]);
}
