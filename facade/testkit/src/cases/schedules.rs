//! Retries whose waits the broker holds, and messages for one group.

use anymq::{Delivery, Error, ErrorKind, HandlerError, HandlerResult, RetryPolicy};
use anymq_core::{TopicKind, engine::Lifecycle};
use futures::future::{Ready, ready};
use tokio::time::Instant;

use super::support::*;
use crate::{
    kit::Kit,
    seen::{Seen, eventually},
};

/// A handler that notes each attempt as `<id>#<attempt>`, and fails those at messages whose id starts with "bad".
fn failing_the_bad(seen: &Seen<String>) -> impl Fn(Delivery) -> Ready<HandlerResult> + use<> {
    let seen = seen.clone();
    move |delivery| {
        seen.push(format!("{}#{}", id(&delivery), delivery.attempt()));
        ready(if id(&delivery).starts_with("bad") { Err("no".into()) } else { Ok(()) })
    }
}

pub(super) async fn a_scheduled_retry_outlives_its_member_and_reaches_no_other_group(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let attempts = Seen::default();
    let deploy = async || {
        let note = attempts.clone();
        let handler = move |delivery: Delivery| {
            note.push((delivery.attempt(), Instant::now(), delivery.into_message()));
            ready(Err(HandlerError::new("no mail server").with_code(503)))
        };
        let schedule = RetryPolicy::schedule([3 * SECOND, SECOND]);
        kit.mq().await.subscribe(&topic, "g").retry(schedule).limit(1).start(handler).await.unwrap()
    };
    let (_other, other) = listen(mq.subscribe(&topic, "other")).await;
    let first = deploy().await;
    let message = named("m").with_tag("t").with_header("h", "v").with_priority(4).with_ttl(HOUR);
    let sent = send(&mq, &topic, [message]).await.remove(0);
    first.closed().await.unwrap();
    for _ in 0..2 {
        deploy().await.closed().await.unwrap();
    }

    let attempts = attempts.now();
    assert_eq!(Vec::from_iter(attempts.iter().map(|attempt| attempt.0)), [1, 2, 3]);
    assert!(attempts[1].1 - attempts[0].1 >= 3 * SECOND && attempts[2].1 - attempts[1].1 >= SECOND);
    assert!(
        attempts.iter().all(|attempt| attempt.2 == sent),
        "a retry must be the same message: {attempts:?}"
    );
    let letter = dead_letters(&mq, &topic, 1).await.remove(0);
    let origin = letter.origin().unwrap().clone();
    assert_eq!(origin.attempts(), 3);
    assert_eq!(letter, sent.into_dead_letter(origin, 503, "no mail server"));
    send(&mq, &topic, [named("next")]).await;
    assert_eq!(other.at_least(2).await, ["m", "next"]);
}

pub(super) async fn waiting_retries_hold_up_nothing_and_are_counted(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let seen = Seen::default();
    let options = mq.subscribe(&topic, "g").retry(RetryPolicy::schedule([72 * HOUR]));
    let subscription = options.start(failing_the_bad(&seen)).await.unwrap();
    send(&mq, &topic, (0..600).map(|number| named(format!("bad{number}")))).await;
    send(&mq, &topic, names(0..10).iter().map(named)).await;
    all_of(&seen, &Vec::from_iter((0..10).map(|number| format!("{number}#1")))).await;
    backlog(&mq, &topic, 0).await;
    eventually("the retries to be counted, or to be unknown", || async {
        mq.status(&topic, "g").await.unwrap().waiting_retries().is_none_or(|count| count == 600)
    })
    .await;
    mq.health().await.unwrap();
    assert_eq!((subscription.stats().waiting(), subscription.stats().retried()), (0, 600));
    subscription.close().await.unwrap();
    assert_eq!(seen.now().len(), 610);
}

pub(super) async fn under_a_schedule_the_broker_holds_a_retry_after_and_its_key_goes_on(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let options = |retry| mq.subscribe(&topic, "g").ordered(true).retry(retry);
    let schedule = RetryPolicy::schedule([HOUR]);
    refused(options(schedule.clone()).start_stream().await, ErrorKind::Config, "overtakable");

    let seen = Seen::default();
    let note = seen.clone();
    let handler = move |delivery: Delivery| {
        note.push(format!("{}#{}", id(&delivery), delivery.attempt()));
        ready(match (id(&delivery).as_str(), delivery.attempt()) {
            ("soon", 1) => Err(HandlerError::retry_after(SECOND, "busy")),
            ("late", _) => Err(HandlerError::retry_after(48 * HOUR, "closed")),
            _ => Ok(()),
        })
    };
    let subscription = options(schedule.overtakable()).start(handler).await.unwrap();
    send(&mq, &topic, ["late", "soon", "next"].map(named)).await;
    assert_eq!(set(seen.at_least(4).await), set(["late#1", "soon#1", "soon#2", "next#1"].map(String::from)));
    subscription.close().await.unwrap();
    backlog(&mq, &topic, 0).await;
}

pub(super) async fn a_retry_that_cannot_be_written_stalls_and_a_crash_after_it_loses_nothing(kit: Kit) {
    let mq = kit.mq().await;
    let (doomed, tap) = kit.tapped().await;
    let topic = kit.topic();
    let schedule = || RetryPolicy::schedule([SECOND]);
    tap.tamper(TopicKind::Plain, |_| Err(Error::new(ErrorKind::Backend, "refused")));
    let failing = doomed.subscribe(&topic, "g").retry(schedule()).start(failing_the_bad(&Seen::default()));
    let _failing = failing.await.unwrap();
    send(&mq, &topic, [named("bad")]).await;
    stall(&doomed, "a scheduled retry cannot be written").await;

    // The copy gets through, and the ack does not.
    let crashing = tap.clone();
    tap.tamper(TopicKind::Plain, move |copies| {
        crashing.crash();
        Ok(copies)
    });
    tap.has_crashed().await;
    tap.stop_tampering();
    let seen = Seen::default();
    let attempt = |delivery: &Delivery| delivery.attempt();
    let _heir = mq.subscribe(&topic, "g").retry(schedule()).start(noting(&seen, attempt)).await.unwrap();
    assert_eq!(set(seen.at_least(2).await), set([1, 2]));
}

pub(super) async fn a_scheduled_retry_revives_no_removed_group(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (_other, other) = listen(mq.subscribe(&topic, "other")).await;
    let options = mq.subscribe(&topic, "g").retry(RetryPolicy::schedule([3 * SECOND])).limit(1);
    let subscription = options.start(failing_the_bad(&Seen::default())).await.unwrap();
    send(&mq, &topic, [named("bad")]).await;
    subscription.closed().await.unwrap();
    mq.remove_group(&topic, "g").await.unwrap();
    send(&mq, &topic, [named("after the retry was due").with_delay(5 * SECOND)]).await;
    assert_eq!(other.at_least(2).await, ["bad", "after the retry was due"]);
    refused(mq.status(&topic, "g").await, ErrorKind::NotFound, "declare");
}

pub(super) async fn a_message_for_one_group_reaches_no_other(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (_wanted, wanted) = listen(mq.subscribe(&topic, "g")).await;
    let (_other, other) = listen(mq.subscribe(&topic, "other")).await;
    refused(mq.publish(&topic, named("lost")).to_group("missing").await, ErrorKind::NotFound, "missing");
    mq.publish(&topic, named("one")).to_group("g").await.unwrap();
    mq.publish_all(&topic, ["two", "three"].map(named)).to_group("g").await.into_result().unwrap();
    send(&mq, &topic, [named("for all")]).await;
    assert_eq!(wanted.at_least(4).await, ["one", "two", "three", "for all"]);
    assert_eq!(other.at_least(1).await, ["for all"]);
}
