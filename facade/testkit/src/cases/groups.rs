//! Groups, their members, and what happens when members come and go.

use anymq::{Delivery, ErrorKind, Feature, HandlerError, Start};
use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{features::has, support::*};
use crate::{
    kit::Kit,
    seen::{PATIENCE, Seen, eventually},
};

pub(super) async fn a_message_published_straight_after_subscribing_is_received(kit: Kit) {
    let publisher = kit.mq().await;
    let subscriber = kit.mq().await;
    let topic = kit.topic();
    for group in ["a", "b", "c"] {
        let (_subscription, seen) = listen(subscriber.subscribe(&topic, group)).await;
        publisher.publish(&topic, named(group)).await.unwrap();
        assert_eq!(seen.at_least(1).await, [group]);
    }
}

pub(super) async fn a_declared_group_keeps_what_comes_after_it_and_nothing_earlier(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    send(&mq, &topic, [named("before")]).await;
    mq.declare(&topic, "g").await.unwrap();
    send(&mq, &topic, [named("first")]).await;
    kit.mq().await.declare(&topic, "g").await.unwrap();
    send(&mq, &topic, [named("second")]).await;
    assert_eq!(ids(&take(mq.subscribe(&topic, "g"), 2).await), ["first", "second"]);
}

pub(super) async fn each_group_gets_every_message_even_while_another_is_stuck(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let all = names(0..300);
    let slow = Seen::default();
    let go_on = CancellationToken::new();
    let note = slow.clone();
    let wait = go_on.clone();
    let stuck = move |delivery: Delivery| {
        let note = note.clone();
        let wait = wait.clone();
        async move {
            wait.cancelled().await;
            note.push(id(&delivery));
            Ok(())
        }
    };
    let _slow = mq.subscribe(&topic, "slow").prefetch(10).start(stuck).await.unwrap();
    let (_fast, fast) = listen(mq.subscribe(&topic, "fast")).await;
    send(&mq, &topic, all.iter().map(named)).await;
    assert_eq!(fast.at_least(300).await, all);
    go_on.cancel();
    assert_eq!(slow.at_least(300).await, all);
}

pub(super) async fn members_share_the_messages_of_a_group(kit: Kit) {
    let publisher = kit.mq().await;
    let topic = kit.topic();
    let members = join_all((0..3).map(async |_| listen(kit.mq().await.subscribe(&topic, "g")).await)).await;
    let began = Instant::now();
    // A broker may take a while to spread the work. From then on it gives each message to one member.
    for first in (0..).step_by(120) {
        let round = names(first..first + 120);
        send(&publisher, &topic, round.iter().map(unkeyed)).await;
        let shares = || {
            members
                .iter()
                .map(|(_, seen)| seen.now().into_iter().filter(|id| round.contains(id)).collect::<Vec<_>>())
        };
        eventually("the round to be handled", || async { set(shares().flatten()).len() == 120 }).await;
        let counts: Vec<_> = shares().map(|share| share.len()).collect();
        if !counts.contains(&0) && counts.iter().sum::<usize>() == 120 {
            return;
        }
        assert!(
            began.elapsed() < PATIENCE,
            "each member must get a part of 120 messages; they got {counts:?}"
        );
        // A broker that never spreads it is not flooded meanwhile.
        sleep(began.elapsed().min(SECOND) + SECOND / 100).await;
    }
}

pub(super) async fn one_mq_joins_a_group_once(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (first, _) = listen(mq.subscribe(&topic, "g")).await;
    let error = refused(mq.subscribe(&topic, "g").start_stream().await, ErrorKind::AlreadySubscribed, "");
    assert_eq!(error.message(), format!("Topic '{topic}' is already subscribed."));
    drop(first);
    let (_second, seen) = listen(mq.subscribe(&topic, "g")).await;
    send(&mq, &topic, [named(1)]).await;
    assert_eq!(seen.at_least(1).await, ["1"]);
}

pub(super) async fn settings_that_differ_from_the_groups_are_a_conflict(kit: Kit) {
    let first = kit.mq().await;
    let second = kit.mq().await;
    let topic = kit.topic();
    for (group, ordered) in [("ordered", true), ("unordered", false)] {
        first.declare(&topic, group).ordered(ordered).await.unwrap();
        refused(second.declare(&topic, group).ordered(!ordered).await, ErrorKind::Conflict, "ordered");
        send(&first, &topic, [named(group)]).await;
        assert_eq!(ids(&take(second.subscribe(&topic, group).ordered(ordered), 1).await), [group]);
        refused(
            first.subscribe(&topic, group).ordered(!ordered).start_stream().await,
            ErrorKind::Conflict,
            "ordered",
        );
    }
}

pub(super) async fn after_a_clean_close_exactly_the_unhandled_messages_remain(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "g").await.unwrap();
    send(&mq, &topic, names(0..3000).iter().map(unkeyed)).await;
    let mut handled = take(mq.subscribe(&topic, "g"), 10).await;
    handled.extend(take(kit.mq().await.subscribe(&topic, "g"), 2990).await);
    assert_eq!(set(ids(&handled)).len(), 3000, "some came twice");
}

pub(super) async fn a_drain_finishes_running_attempts_and_gives_back_the_rest(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let begun = Seen::default();
    let finish = CancellationToken::new();
    let note = begun.clone();
    let wait = finish.clone();
    let handler = move |delivery: Delivery| {
        note.push(id(&delivery));
        let wait = wait.clone();
        async move {
            if id(&delivery) == "backoff" {
                return Err("later".into());
            }
            wait.cancelled().await;
            Ok(())
        }
    };
    let subscription =
        mq.subscribe(&topic, "g").concurrency(2).retry(sluggish()).start(handler).await.unwrap();
    send(&mq, &topic, ["running-1", "backoff", "running-2", "waiting"].map(named)).await;
    begun.at_least(3).await;
    let (closed, ()) = tokio::join!(biased; subscription.close(), async { finish.cancel() });
    closed.unwrap();
    assert_eq!(begun.now().len(), 3);

    let (_next, seen) = listen(mq.subscribe(&topic, "g")).await;
    let mut again = seen.until("the last message", |ids| ids.iter().any(|id| id == "waiting")).await;
    // An offset cannot pass `backoff`, so what was acked behind it may come again.
    again.retain(|id| id != "running-2" || mq.capabilities().sparse_acks());
    assert_eq!(again, ["backoff", "waiting"]);
}

pub(super) async fn a_handler_can_stop_the_subscription_and_give_its_message_back(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let handler =
        async |delivery| if id(&delivery) == "1" { Err(HandlerError::release("stop")) } else { Ok(()) };
    let subscription = mq.subscribe(&topic, "g").retry(brisk(1)).start(handler).await.unwrap();
    send(&mq, &topic, names(0..3).iter().map(named)).await;
    subscription.closed().await.unwrap();
    assert_eq!(ids(&take(mq.subscribe(&topic, "g"), 2).await), ["1", "2"]);
}

pub(super) async fn later_acks_never_cover_an_unfinished_message_in_a_crash(kit: Kit) {
    let (doomed, tap) = kit.tapped().await;
    let topic = kit.topic();
    let done = Seen::default();
    let note = done.clone();
    let handler = move |delivery: Delivery| {
        note.push(id(&delivery));
        async move { if id(&delivery) == "5" { Err("later".into()) } else { Ok(()) } }
    };
    let _subscription = doomed.subscribe(&topic, "g").retry(sluggish()).start(handler).await.unwrap();
    let mq = kit.mq().await;
    send(&mq, &topic, names(0..20).iter().map(named)).await;
    done.at_least(20).await;
    eventually("the acks to arrive", || async { mq.status(&topic, "g").await.unwrap().backlog() <= 15 })
        .await;
    tap.crash();
    assert_eq!(ids(&take(mq.subscribe(&topic, "g"), 1).await), ["5"]);
}

pub(super) async fn members_that_come_and_go_under_load_lose_nothing(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let all = names(0..2000);
    let seen = Seen::default();
    mq.declare(&topic, "g").await.unwrap();
    let come_and_go = async |_| {
        let mq = kit.mq().await;
        for _ in 0..2 {
            mq.subscribe(&topic, "g")
                .concurrency(4)
                .start(noting(&seen, id))
                .await
                .unwrap()
                .close()
                .await
                .unwrap();
        }
    };
    let publish = async {
        for share in all.chunks(50) {
            send(&mq, &topic, share.iter().map(unkeyed)).await;
        }
    };
    tokio::join!(join_all((0..4).map(come_and_go)), publish);
    let _last = mq.subscribe(&topic, "g").start(noting(&seen, id)).await.unwrap();
    all_of(&seen, &all).await;
}

pub(super) async fn a_broadcast_gives_a_copy_to_each_who_is_connected(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (early, first) = listen(mq.broadcast(&topic)).await;
    send(&mq, &topic, [named(0)]).await;
    let (_late, second) = listen(mq.broadcast(&topic)).await;
    send(&mq, &topic, [named(1)]).await;
    assert_eq!((first.at_least(2).await, second.at_least(1).await), (names(0..2), names(1..2)));
    early.close().await.unwrap();
    send(&mq, &topic, [named(2)]).await;
    let (_again, third) = listen(kit.mq().await.broadcast(&topic)).await;
    send(&mq, &topic, [named(3)]).await;
    assert_eq!((second.at_least(3).await, third.at_least(1).await), (names(1..4), names(3..4)));
}

pub(super) async fn a_new_group_can_start_from_the_earliest_message_or_is_refused(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "keeper").await.unwrap();
    send(&mq, &topic, names(0..3).iter().map(named)).await;
    let from_earliest = || mq.subscribe(&topic, "g").start_at(Start::Earliest);
    if !has(&kit, &mq, Feature::Replay).await {
        return drop(refused(from_earliest().start_stream().await, ErrorKind::Unsupported, "replay"));
    }
    assert_eq!(ids(&take(from_earliest(), 2).await), ["0", "1"]);
    assert_eq!(ids(&take(from_earliest(), 1).await), ["2"]);
}

pub(super) async fn priority_reorders_only_unordered_groups_and_only_where_declared(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "unordered").await.unwrap();
    mq.declare(&topic, "ordered").ordered(true).await.unwrap();
    send(&mq, &topic, [0, 5, 9, 3].map(|priority| named(priority).with_priority(priority))).await;
    let by_urgency =
        if has(&kit, &mq, Feature::Priority).await { ["9", "5", "3", "0"] } else { ["0", "5", "9", "3"] };
    assert_eq!(ids(&take(mq.subscribe(&topic, "unordered"), 4).await), by_urgency);
    assert_eq!(ids(&take(mq.subscribe(&topic, "ordered").ordered(true), 4).await), ["0", "5", "9", "3"]);
}

pub(super) async fn a_tag_filter_passes_its_tags_and_acks_the_rest(kit: Kit) {
    let (mq, topic, odd) = (kit.mq().await, kit.topic(), " a || * ");
    mq.declare(&topic, "plain").await.unwrap();
    mq.declare(&topic, "odd").await.unwrap();
    // `Aa` and `BB` have the same Java hash.
    let tagged = ["BB", "Aa", "*", odd, "a", "paid"].map(|tag| named(tag).with_tag(tag));
    send(&mq, &topic, [named("untagged")].into_iter().chain(tagged).chain([named("last")])).await;
    assert_eq!(ids(&take(mq.subscribe(&topic, "plain").tag("Aa").tag("paid"), 2).await), ["Aa", "paid"]);
    let (_odd, seen) = listen(mq.subscribe(&topic, "odd").tag("*").tag(odd)).await;
    assert_eq!(seen.at_least(2).await, ["*", odd]);
    eventually("the rest to be acked", || async { mq.status(&topic, "odd").await.unwrap().backlog() == 0 })
        .await;
}

pub(super) async fn status_counts_a_group_until_it_is_removed(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    refused(mq.status(&topic, "g").await, ErrorKind::NotFound, "declare");
    refused(mq.dead_letters(&topic, "g").list().await, ErrorKind::NotFound, "declare");
    mq.declare(&topic, "g").await.unwrap();
    send(&mq, &topic, names(0..7).iter().map(unkeyed)).await;
    let backlog_is = async |count| mq.status(&topic, "g").await.unwrap().backlog() == count;
    eventually("a backlog of 7", || backlog_is(7)).await;
    take(mq.subscribe(&topic, "g"), 3).await;
    eventually("a backlog of 4", || backlog_is(4)).await;

    mq.remove_group(&topic, "g").await.unwrap();
    refused(mq.status(&topic, "g").await, ErrorKind::NotFound, "declare");
    mq.declare(&topic, "g").ordered(true).await.unwrap();
    assert!(backlog_is(0).await);
}
