//! Order per key.

use std::{collections::BTreeMap, time::Duration};

use anymq::{Delivery, Feature, HandlerError, HandlerResult, Mq, QueueMessage, Subscription};
use futures::future::{join_all, ready};

use super::support::*;
use crate::{kit::Kit, seen::Seen};

const ONE_MEMBER_A_KEY: &str =
    "all unacked messages of a key must be with one member, and what it gives back must come again first";

/// The ids of each key, in the order in which each was first handled. An id is `<key>/<number>`.
fn first_handlings(ids: &[String]) -> BTreeMap<&str, Vec<usize>> {
    let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (key, number) in ids.iter().filter_map(|id| id.split_once('/')) {
        let numbers = by_key.entry(key).or_default();
        let number = number.parse().unwrap();
        if !numbers.contains(&number) {
            numbers.push(number);
        }
    }
    by_key
}

fn numbered(keys: usize, each: usize) -> Vec<QueueMessage> {
    let message = |at: usize| {
        keyed(format!("k{}", at % keys), format!("k{}/{}", at % keys, at / keys)).with_flag(at as i32)
    };
    (0..keys * each).map(message).collect()
}

/// A member of an ordered group that notes what `judge` lets pass.
async fn member(
    mq: Mq,
    topic: &str,
    handled: &Seen<String>,
    judge: fn(&Delivery) -> HandlerResult,
) -> Subscription {
    let handled = handled.clone();
    let handler = move |delivery: Delivery| {
        let handled = handled.clone();
        async move {
            tokio::task::yield_now().await;
            judge(&delivery).map(|()| handled.push(id(&delivery)))
        }
    };
    let options =
        mq.subscribe(topic, "g").ordered(true).concurrency(8).retry(brisk(3)).dead_letter_expired(true);
    options.start(handler).await.unwrap()
}

pub(super) async fn a_failing_message_holds_up_its_own_key_and_no_other(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let begun = Seen::default();
    let note = begun.clone();
    let handler = move |delivery: Delivery| {
        note.push(id(&delivery));
        ready(if id(&delivery) == "k0/0" { Err("later".into()) } else { Ok(()) })
    };
    let _subscription =
        mq.subscribe(&topic, "g").ordered(true).retry(sluggish()).start(handler).await.unwrap();
    send(&mq, &topic, numbered(10, 100)).await;
    let begun = begun.at_least(901).await;
    for (key, numbers) in first_handlings(&begun) {
        assert_eq!(numbers, Vec::from_iter(0..if key == "k0" { 1 } else { 100 }), "what began of key {key}");
    }
}

pub(super) async fn keys_keep_their_order_while_members_retry_join_and_leave(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let handled = Seen::default();
    let flaky = |delivery: &Delivery| match (delivery.message().flag() % 7, delivery.attempt()) {
        (0, 1 | 2) | (1, 1) => Err("again".into()),
        _ => Ok(()),
    };
    let messages = numbered(16, 64);
    let mut members = Vec::new();
    for (round, share) in messages.chunks(256).enumerate() {
        let joining = async { member(kit.mq().await, &topic, &handled, flaky).await };
        if round == 0 {
            members.push(joining.await);
            send(&mq, &topic, share.to_vec()).await;
        } else {
            members.push(tokio::join!(joining, send(&mq, &topic, share.to_vec())).0);
        }
        if round == 2 {
            members.remove(0).close().await.unwrap();
        }
    }
    all_of(&handled, &ids(&messages).into_iter().map(String::from).collect::<Vec<_>>()).await;
    for (key, numbers) in first_handlings(&handled.now()) {
        assert_eq!(numbers, Vec::from_iter(0..64), "{key} is out of order: {ONE_MEMBER_A_KEY}");
    }
}

pub(super) async fn a_member_that_joins_during_a_retry_does_not_overtake_it(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let failed = Seen::default();
    let handled = Seen::default();
    let note = failed.clone();
    let failing = move |delivery: Delivery| {
        note.push(id(&delivery));
        ready(Err("later".into()))
    };
    let first = mq.subscribe(&topic, "g").ordered(true).retry(sluggish()).start(failing).await.unwrap();
    let messages = numbered(8, 4);
    send(&mq, &topic, messages[..16].to_vec()).await;
    failed.at_least(8).await;
    let _second = member(kit.mq().await, &topic, &handled, |_| Ok(())).await;
    send(&mq, &topic, messages[16..].to_vec()).await;
    first.close().await.unwrap();
    let handled = handled.until("every message", |ids| set(ids).len() == 32).await;
    for (key, numbers) in first_handlings(&handled) {
        assert_eq!(numbers, [0, 1, 2, 3], "{key} is out of order: {ONE_MEMBER_A_KEY}");
    }
}

/// Its expectations name no backend, so all that pass it give the same handled set, order and dead letters.
pub(super) async fn failures_delays_expiry_and_keys_together_give_one_outcome(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let handled = Seen::default();
    let judge = |delivery: &Delivery| match (delivery.message().flag() % 10, delivery.attempt()) {
        (1, 1 | 2) => Err("flaky".into()),
        (4, _) => Err(HandlerError::new("always").with_code(7)),
        (7, _) => Err(HandlerError::permanent("never").with_code(8)),
        _ => Ok(()),
    };
    let _members =
        join_all((0..2).map(async |_| member(kit.mq().await, &topic, &handled, judge).await)).await;
    let delay = if mq.capabilities().has(Feature::Delay) { SECOND } else { Duration::ZERO };
    let timed = [
        keyed("k0", "delayed").with_delay(delay),
        keyed("k1", "expired").with_expires_at_ms(1),
        keyed("k2", "in-time").with_ttl(HOUR),
    ];
    send(&mq, &topic, timed.into_iter().chain(numbered(3, 10))).await;

    let handled = handled.until("26 messages", |ids| set(ids).len() >= 26).await;
    let order = [
        ("k0", [0, 1, 2, 3, 4, 5, 6, 7]),
        ("k1", [0, 3, 4, 5, 6, 7, 8, 9]),
        ("k2", [0, 1, 2, 3, 6, 7, 8, 9]),
    ];
    assert_eq!(
        first_handlings(&handled),
        order.into_iter().map(|(key, numbers)| (key, numbers.to_vec())).collect()
    );
    assert_eq!(
        set(handled.iter().filter(|id| !id.contains('/')).map(String::as_str)),
        set(["delayed", "in-time"])
    );

    let summary = |letter: &QueueMessage| {
        format!("{} {} {}", letter.message_id(), letter.error_code(), letter.origin().unwrap().attempts())
    };
    let mut letters = Vec::new();
    // A rebalance may have a message fail twice.
    while set(ids(&letters)).len() < 7 {
        letters = dead_letters(&mq, &topic, letters.len().max(6) + 1).await;
    }
    let want = ["expired 110212 0", "k0/8 7 3", "k0/9 8 1", "k1/1 7 3", "k1/2 8 1", "k2/4 7 3", "k2/5 8 1"];
    assert_eq!(set(letters.iter().map(summary)), set(want.map(String::from)));
}
