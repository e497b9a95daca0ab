//! Messages that pass from one member to another. A backend that does not promise clean hand-overs must still lose none.

use std::sync::Arc;

use anymq::{Delivery, HandlerError, Mq, QueueMessage};
use futures::future::ready;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::support::*;
use crate::{
    kit::Kit,
    seen::{Seen, eventually},
};

/// The keys that are running in any member, and those that have started while they were.
#[derive(Default)]
struct Keys {
    running: Vec<String>,
    overlaps: Vec<String>,
}

pub(super) async fn a_key_never_runs_in_two_members_while_they_join_and_leave(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let keys = Arc::new(Mutex::new(Keys::default()));
    let (begun, ended) = (Seen::default(), Seen::default());
    let join = async |mq: Mq| {
        let (keys, begun, ended) = (keys.clone(), begun.clone(), ended.clone());
        let handler = move |delivery: Delivery| {
            let key = delivery.message().key().unwrap().to_owned();
            let Keys { running, overlaps } = &mut *keys.lock();
            overlaps.extend(running.contains(&key).then(|| id(&delivery)));
            running.push(key.clone());
            begun.push(id(&delivery));
            let (keys, ended) = (keys.clone(), ended.clone());
            async move {
                if id(&delivery).contains("slow") {
                    sleep(6 * SECOND).await;
                }
                keys.lock().running.retain(|other| *other != key);
                ended.push(id(&delivery));
                Ok(())
            }
        };
        mq.subscribe(&topic, "g").ordered(true).concurrency(8).start(handler).await.unwrap()
    };
    let slow_then_quick = async |round: usize| {
        let each_key =
            |pace| (0..8).map(move |key| keyed(format!("k{key}"), format!("{round} {pace} {key}")));
        let sent = send(&mq, &topic, each_key("slow").chain(each_key("quick"))).await;
        let sent = Vec::from_iter(ids(&sent).into_iter().map(String::from));
        all_of(&begun, &sent[..8]).await;
        sent
    };

    let first = join(kit.mq().await).await;
    let newcomer = kit.mq().await;
    let sent = slow_then_quick(1).await;
    let _second = join(newcomer).await;
    all_of(&ended, &sent).await;
    let sent = slow_then_quick(2).await;
    first.close().await.unwrap();
    all_of(&ended, &sent).await;
    if mq.capabilities().clean_hand_overs() {
        assert_eq!(keys.lock().overlaps, [""; 0], "these began while their key was running");
    }
}

pub(super) async fn a_hand_over_and_a_stop_repeat_almost_nothing_behind_a_message_in_backoff(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    // A backend that cannot get past an unacked message for long still gets through these.
    let count = if mq.capabilities().clean_hand_overs() { 4000 } else { 200 };
    let seen = Seen::default();
    let join = async || {
        let note = seen.clone();
        let handler = move |delivery: Delivery| {
            note.push(id(&delivery));
            ready(if id(&delivery).starts_with("stuck") { Err(HandlerError::new("later")) } else { Ok(()) })
        };
        kit.mq().await.subscribe(&topic, "g").retry(sluggish()).start(handler).await.unwrap()
    };
    // The keys reach every partition, where each round comes after all that is repeated.
    let round = async |name: &str, count: usize| {
        let names = Vec::from_iter((0..count).map(|number| format!("{name} {number}")));
        send(&mq, &topic, names.iter().zip((0..32).cycle()).map(|(name, key)| keyed(key.to_string(), name)))
            .await;
        names
    };

    let first = join().await;
    all_of(&seen, &round("stuck", 8).await).await;
    all_of(&seen, &round("behind", count).await).await;
    let second = join().await;
    first.close().await.unwrap();
    all_of(&seen, &round("after the hand-over", 32).await).await;
    second.close().await.unwrap();
    let _third = join().await;
    all_of(&seen, &round("after the stop", 32).await).await;

    let behind = seen.now().iter().filter(|id| id.starts_with("behind")).count();
    if mq.capabilities().clean_hand_overs() {
        assert!(behind < count + 100, "{} of {count} were repeated", behind - count);
    }
}

pub(super) async fn a_handler_sees_that_it_has_lost_its_message(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let topic = kit.topic();
    let events = Seen::default();
    let note = events.clone();
    let handler = move |delivery: Delivery| {
        let note = note.clone();
        async move {
            let is_first = note.now().is_empty();
            note.push(("began", delivery.is_lost()));
            if is_first {
                delivery.lost().await;
                note.push(("woke", delivery.is_lost()));
                // After a success, the message's next owner may ack it unseen.
                return Err("it was lost".into());
            }
            Ok(())
        }
    };
    let _subscription = mq.subscribe(&topic, "g").start(handler).await.unwrap();
    send(&mq, &topic, [named("m")]).await;
    events.at_least(1).await;
    tap.cut_off();
    assert_eq!(events.at_least(3).await, [("began", false), ("woke", true), ("began", false)]);
}

pub(super) async fn a_long_job_is_not_repeated_by_a_member_that_joins_meanwhile(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let begun = Seen::default();
    let may_end = CancellationToken::new();
    let join = async |member: &'static str| {
        let (begun, may_end) = (begun.clone(), may_end.clone());
        let handler = move |delivery: Delivery| {
            begun.push((member, id(&delivery)));
            let may_end = may_end.clone();
            async move {
                if id(&delivery).starts_with("long") {
                    may_end.cancelled().await;
                }
                Ok(())
            }
        };
        let options = kit.mq().await.subscribe(&topic, "g").concurrency(16).crash_limit(1);
        options.start(handler).await.unwrap()
    };
    let _first = join("first").await;
    send(&mq, &topic, (0..8).map(|number| keyed(number.to_string(), format!("long {number}")))).await;
    begun.at_least(8).await;
    let _second = join("second").await;
    eventually("the second member to work", || async {
        send(&mq, &topic, names(0..8).iter().map(|key| keyed(key, "quick"))).await;
        send(&mq, &topic, names(0..8).iter().map(|_| QueueMessage::text("quick"))).await;
        begun.now().iter().any(|attempt| attempt.0 == "second")
    })
    .await;
    may_end.cancel();
    backlog(&mq, &topic, 0).await;
    assert_eq!(mq.status(&topic, "g").await.unwrap().dead_letters(), 0);
    if mq.capabilities().clean_hand_overs() {
        assert_eq!(begun.now().iter().filter(|attempt| attempt.1.starts_with("long")).count(), 8);
    }
}
