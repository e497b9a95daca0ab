//! Retries and dead letters.

use std::future::pending;

use anymq::{Delivery, Error, ErrorKind, HandlerError, Mq, QueueMessage, codes};
use anymq_core::TopicKind;
use anymq_core::engine::Lifecycle;
use futures::{StreamExt, future::ready};
use tokio::time::Instant;

use super::support::*;
use crate::{kit::Kit, seen::Seen};

/// Has the group `g` fail that many messages for good.
async fn fail(mq: &Mq, topic: &str, count: usize) {
    let failing = mq.subscribe(topic, "g").limit(count).start(async |_| Err(HandlerError::permanent("no")));
    failing.await.unwrap().closed().await.unwrap();
}

pub(super) async fn a_failing_message_is_retried_then_dead_lettered_whole(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let attempts = Seen::default();
    let note = attempts.clone();
    let handler = move |delivery: Delivery| {
        note.push((delivery.attempt(), Instant::now()));
        ready(Err(HandlerError::new("card declined").with_code(402)))
    };
    let retry = anymq::RetryPolicy::attempts(3).backoff(SECOND / 20);
    let subscription = mq.subscribe(&topic, "g").retry(retry).limit(1).start(handler).await.unwrap();
    let (_other, other) = listen(mq.subscribe(&topic, "other")).await;
    let message =
        named("m").with_tag("t").with_header("h", "v").with_priority(4).with_persistent(false).with_ttl(HOUR);
    let sent = send(&mq, &topic, [message]).await.remove(0);
    subscription.closed().await.unwrap();
    let (numbers, times): (Vec<_>, Vec<_>) = attempts.now().into_iter().unzip();
    assert_eq!(numbers, [1, 2, 3]);
    assert!(times[1] - times[0] >= SECOND / 20 && times[2] - times[1] >= SECOND / 10);

    let letters = mq.dead_letters(&topic, "g").list().await.unwrap();
    let origin = letters[0].origin().unwrap().clone();
    assert_eq!(
        (origin.topic(), origin.group(), origin.consumer(), origin.attempts()),
        (&*topic, "g", mq.instance(), 3)
    );
    assert!(
        Some(origin.failed_at_ms()) >= sent.timestamp_ms() && origin.expires_at_ms() == sent.expires_at_ms()
    );
    assert_eq!(letters, [sent.into_dead_letter(origin, 402, "card declined")]);
    assert_eq!(mq.dead_letters(&topic, "g").list().await.unwrap(), letters, "listing must consume nothing");

    send(&mq, &topic, [named("next")]).await;
    assert_eq!(ids(&take(mq.subscribe(&topic, "g"), 1).await), ["next"]);
    assert_eq!(other.at_least(2).await, ["m", "next"]);
}

pub(super) async fn panics_timeouts_and_bad_payloads_are_failures_like_any_other(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let handler = async |what: String, delivery: Delivery| match what.as_str() {
        "panic" => std::panic::resume_unwind(Box::new("oops")),
        "hang" => pending().await,
        "permanent" => Err(HandlerError::permanent("never")),
        "later" if delivery.attempt() == 1 => Err(HandlerError::retry_after(SECOND / 10, "busy")),
        _ => Ok(()),
    };
    let options = mq.subscribe(&topic, "g").retry(brisk(2)).handler_timeout(SECOND / 10).limit(6);
    let subscription = options.start_json(handler).await.unwrap();
    let json = |what| named(what).with_payload(format!("\"{what}\""));
    send(
        &mq,
        &topic,
        [named("garbage")].into_iter().chain(["panic", "hang", "permanent", "later", "fine"].map(json)),
    )
    .await;
    subscription.closed().await.unwrap();

    let letters = mq.dead_letters(&topic, "g").list().await.unwrap();
    assert_eq!(set(ids(&letters)), set(["garbage", "hang", "panic", "permanent"]));
    for letter in letters {
        let (attempts, text) = match letter.message_id() {
            "garbage" => (1, "not the expected JSON"),
            "hang" => (2, "timed out after 100ms"),
            "panic" => (2, "panicked: oops"),
            _ => (1, "never"),
        };
        assert_eq!((letter.origin().unwrap().attempts(), letter.error_code()), (attempts, codes::HANDLER));
        assert!(letter.error_msg().contains(text), "{letter:?}");
    }
}

pub(super) async fn the_largest_message_with_a_huge_error_still_becomes_a_dead_letter(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let handler = async |_| Err(HandlerError::permanent("\u{2}".repeat(200_000)));
    let subscription = mq.subscribe(&topic, "g").limit(1).start(handler).await.unwrap();
    let noise: Vec<u8> = std::iter::repeat_with(|| uuid::Uuid::new_v4().into_bytes())
        .flatten()
        .take(mq.config().max_payload())
        .collect();
    // Binary, so that it is escaped wherever anything is.
    let padded = |bytes| {
        QueueMessage::new(noise.clone())
            .with_message_id("m")
            .with_app_id("a")
            .with_producer("p")
            .with_header("h", vec![0xff; bytes])
    };
    let largest = padded(mq.config().max_headers() - padded(0).header_bytes());
    send(&mq, &topic, [largest.clone()]).await;
    subscription.closed().await.unwrap();
    let letter = mq.dead_letters(&topic, "g").list().await.unwrap().remove(0);
    assert!(letter.payload() == largest.payload() && letter.headers() == largest.headers());
    assert_eq!(letter.error_msg(), "\u{2}".repeat(2048));
}

pub(super) async fn while_a_dead_letter_cannot_be_written_its_original_survives(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let topic = kit.topic();
    let tries = Seen::default();
    let runs = Seen::default();
    let note = tries.clone();
    tap.tamper(TopicKind::DeadLetters, move |_| {
        note.push(Instant::now());
        Err(Error::new(ErrorKind::Backend, "refused"))
    });
    let note = runs.clone();
    let handler = move |delivery: Delivery| {
        note.push(id(&delivery));
        ready(if id(&delivery) == "bad" { Err(HandlerError::permanent("no")) } else { Ok(()) })
    };
    let subscription = mq.subscribe(&topic, "g").start(handler).await.unwrap();
    send(&mq, &topic, ["bad", "good"].map(named)).await;
    let tries = tries.at_least(5).await;
    assert!(tries[4] - tries[3] >= SECOND / 10, "the tries must slow down");
    assert_eq!(runs.at_least(2).await, ["bad", "good"]);
    subscription.close().await.unwrap();

    tap.stop_tampering();
    fail(&mq, &topic, 1).await;
    assert_eq!(ids(&mq.dead_letters(&topic, "g").list().await.unwrap()), ["bad"]);
}

pub(super) async fn a_redrive_reaches_only_the_group_that_failed(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "g").await.unwrap();
    let (_other, other) = listen(mq.subscribe(&topic, "other")).await;
    let (_watcher, watched) = listen(mq.broadcast(&topic)).await;
    let sent = send(&mq, &topic, [named("m").with_header("h", "v")]).await;
    fail(&mq, &topic, 1).await;
    assert_eq!(mq.dead_letters(&topic, "g").redrive().await.unwrap(), 1);
    assert_eq!(take(mq.subscribe(&topic, "g"), 1).await, sent);
    send(&mq, &topic, [named("next")]).await;
    assert_eq!([other.at_least(2).await, watched.at_least(2).await], [["m", "next"]; 2]);
    assert_eq!(mq.dead_letters(&topic, "g").list().await.unwrap(), []);
}

pub(super) async fn single_dead_letters_can_be_redriven_and_purged(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "g").await.unwrap();
    send(&mq, &topic, names(0..700).iter().map(named)).await;
    fail(&mq, &topic, 700).await;
    let letters = || mq.dead_letters(&topic, "g");
    let mut left = letters().list().await.unwrap();
    assert_eq!(set(ids(&left)).len(), 700);

    refused(letters().ids(["3", "none"]).purge().await, ErrorKind::NotFound, "\"none\"");
    assert_eq!(letters().ids([""; 0]).purge().await.unwrap(), 0);
    assert_eq!(letters().ids(["3"]).ids(["650"]).purge().await.unwrap(), 2);
    assert_eq!(letters().ids(["300"]).redrive().await.unwrap(), 1);
    assert_eq!(ids(&take(mq.subscribe(&topic, "g"), 1).await), ["300"]);
    left.retain(|letter| !["3", "300", "650"].contains(&letter.message_id()));
    assert_eq!(ids(&letters().list().await.unwrap()), ids(&left));
    assert_eq!(mq.status(&topic, "g").await.unwrap().dead_letters(), 697);
    assert_eq!((letters().purge().await.unwrap(), letters().purge().await.unwrap()), (697, 0));
}

pub(super) async fn a_failed_batch_is_retried_singly_so_only_the_guilty_message_dies(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let handled = Seen::default();
    let note = handled.clone();
    let handler = move |batch: Vec<Delivery>| {
        let batch: Vec<_> = batch.iter().map(id).collect();
        let outcome = if batch.contains(&"7".into()) { Err("no".into()) } else { Ok(batch) };
        ready(outcome.map(|batch| note.push(batch)))
    };
    let options = mq.subscribe(&topic, "g").ordered(true).concurrency(2).retry(brisk(1)).limit(17);
    let subscription = options.start_batch(5, HOUR / 4, handler).await.unwrap();
    send(&mq, &topic, names(0..17).iter().map(named)).await;
    subscription.closed().await.unwrap();
    let singly = ["5", "6", "8", "9"].map(|id| vec![id.to_owned()]);
    assert_eq!(handled.now(), [&[names(0..5)], &singly[..], &[names(10..15), names(15..17)]].concat());
    assert_eq!(ids(&mq.dead_letters(&topic, "g").list().await.unwrap()), ["7"]);
}

pub(super) async fn a_streamed_delivery_is_acked_failed_or_given_back_by_hand(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let mut deliveries =
        mq.subscribe(&topic, "g").ordered(true).retry(brisk(2)).start_stream().await.unwrap();
    send(&mq, &topic, ["a", "b", "c"].map(named)).await;
    let mut next = async |name: &str, attempt| {
        let delivery = deliveries.next().await.unwrap().unwrap();
        assert_eq!((&*id(&delivery), delivery.attempt()), (name, attempt));
        delivery
    };
    drop(next("a", 1).await);
    next("a", 1).await.ack();
    next("b", 1).await.fail("no");
    next("b", 2).await.fail("no");
    drop(next("c", 1).await);
    deliveries.close().await.unwrap();
    assert_eq!(ids(&take(mq.subscribe(&topic, "g").ordered(true), 1).await), ["c"]);
    assert_eq!(ids(&mq.dead_letters(&topic, "g").list().await.unwrap()), ["b"]);
}
