//! Large messages, handlers that compute, and streams that crowd a server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anymq::Delivery;
use futures::future::{join_all, ready};
use tokio::time::sleep;

use super::{
    services::{Log, hang},
    support::*,
};
use crate::{kit::Kit, seen::Seen};

pub(super) async fn a_member_holds_no_more_bytes_than_its_limit_and_always_one_message(kit: Kit) {
    let mq = kit.mq().await;
    // Half of the limit is for the backend's own buffer. The other half has room for ten messages, or for none.
    for (limit, count, most) in [("4MiB", 60, 12), ("1KiB", 3, 1)] {
        let topic = kit.topic();
        mq.declare(&topic, "g").await.unwrap();
        send(&mq, &topic, names(0..count).iter().map(|name| unkeyed(name).with_payload(vec![b'x'; 200_000])))
            .await;
        let (member, _) = kit.configured(&format!("limits.prefetch_bytes = '{limit}'")).await;
        let (handled, at_once) = (Seen::default(), Seen::default());
        let running = Arc::new(AtomicUsize::new(0));
        let (note_handled, note_at_once) = (handled.clone(), at_once.clone());
        let handler = move |delivery: Delivery| {
            let (handled, running) = (note_handled.clone(), running.clone());
            note_at_once.push(running.fetch_add(1, Ordering::Relaxed) + 1);
            async move {
                sleep(SECOND / 5).await;
                running.fetch_sub(1, Ordering::Relaxed);
                handled.push(id(&delivery));
                Ok(())
            }
        };
        let subscription = member.subscribe(&topic, "g").concurrency(50).start(handler).await.unwrap();
        all_of(&handled, &names(0..count)).await;
        subscription.close().await.unwrap();
        let peak = at_once.now().into_iter().max().unwrap();
        assert!(peak <= most, "{peak} messages of 200 KB ran at once under a limit of {limit}");
        assert_eq!(handled.now().len(), count, "none must be repeated");
    }
}

/// The small ones open the window, so that a broker which pushes sends more large ones than fit.
pub(super) async fn large_messages_after_small_ones_all_arrive_beside_a_long_job(kit: Kit) {
    let (mq, _) = kit.configured("limits.prefetch_bytes = '2MiB'").await;
    let topic = kit.topic();
    let mut running = Vec::new();
    for subscribe in [mq.subscribe(&topic, "g"), mq.broadcast(&topic)] {
        let seen = Seen::default();
        let note = seen.clone();
        let handler = move |delivery: Delivery| {
            let is_long = id(&delivery) == "long" && !note.now().contains(&"long".to_owned());
            note.push(id(&delivery));
            let large = u32::from(delivery.message().body().len() > 1000);
            async move {
                sleep(if is_long { HOUR } else { large * SECOND / 10 }).await;
                Ok(())
            }
        };
        running
            .push((subscribe.concurrency(4).drain_timeout(SECOND / 10).start(handler).await.unwrap(), seen));
    }
    let small = names(0..300).into_iter().map(unkeyed);
    send(&mq, &topic, [unkeyed("long")].into_iter().chain(small)).await;
    send(&mq, &topic, names(300..360).iter().map(|name| unkeyed(name).with_payload(vec![b'x'; 200_000])))
        .await;
    for (_subscription, seen) in &running {
        all_of(seen, &names(0..360)).await;
    }
}

pub(super) async fn a_handler_that_computes_without_awaiting_has_each_message_acked_once(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let seen = Seen::default();
    let note = seen.clone();
    let handler = move |delivery: Delivery| {
        std::thread::sleep(Duration::from_millis(15));
        note.push(id(&delivery));
        ready(Ok(()))
    };
    let subscription = mq.subscribe(&topic, "g").concurrency(4).start(handler).await.unwrap();
    send(&mq, &topic, names(0..40).iter().map(unkeyed)).await;
    all_of(&seen, &names(0..40)).await;
    backlog(&mq, &topic, 0).await;
    subscription.close().await.unwrap();
    assert_eq!(seen.now().len(), 40);
}

pub(super) async fn slow_streams_keep_no_plain_call_out(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let log = Log::default();
    let _server = log.serve(&kit.mq().await, &topic).concurrency(2).start().await.unwrap();
    let endless = |name| mq.remote(&topic).stream::<u64>(hang(name)).timeout(HOUR).into_future();
    let _streams = join_all((0..8).map(endless)).await;
    log.begun.at_least(2).await;
    for number in 0..8 {
        assert_eq!(mq.remote(&topic).invoke::<u32>(number).await.unwrap(), number);
    }
    assert_eq!(log.begun.now().len(), 2);
}
