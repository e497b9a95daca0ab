//! A shutdown and the handlers that it waits for.

use anymq::{Delivery, Request};
use futures::future::join;
use tokio::sync::watch;

use super::support::*;
use crate::{kit::Kit, seen::Seen};

pub(super) async fn in_a_shutdown_a_running_handler_can_still_call_its_own_server(kit: Kit) {
    let mq = kit.mq().await;
    let (topic, service) = (kit.topic(), kit.topic());
    let doubling = mq.serve(&service).on_invoke(async |request: Request<u32>| Ok(2 * request.payload()));
    let _server = doubling.start().await.unwrap();
    let events = Seen::default();
    let is_shutting_down = watch::Sender::new(false);
    let (note, remote, signal) = (events.clone(), mq.remote(&service), is_shutting_down.clone());
    let handler = move |_: Delivery| {
        let (note, remote, mut signal) = (note.clone(), remote.clone(), signal.subscribe());
        async move {
            note.push(0);
            signal.wait_for(|&is_set| is_set).await?;
            for number in [1, 2] {
                note.push(remote.invoke::<u32>(number).await?);
            }
            Ok(())
        }
    };
    let _subscription = mq.subscribe(&topic, "g").start(handler).await.unwrap();
    send(&mq, &topic, [named("m")]).await;
    events.at_least(1).await;
    // The shutdown is polled first, and so has begun when the handler goes on.
    let go_on = async { is_shutting_down.send_replace(true) };
    join(mq.shutdown().into_future(), go_on).await.0.unwrap();
    assert_eq!(events.now(), [0, 2, 4]);
    backlog(&kit.mq().await, &topic, 0).await;
}

pub(super) async fn a_handler_that_awaits_the_shutdown_does_not_wait_for_itself(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let own = mq.clone();
    let handler = move |_: Delivery| {
        let own = own.clone();
        async move { Ok(own.shutdown().timeout(HOUR).await?) }
    };
    let subscription = mq.subscribe(&topic, "g").start(handler).await.unwrap();
    let observer = kit.mq().await;
    send(&observer, &topic, [named("m")]).await;
    subscription.closed().await.unwrap();
    mq.shutdown().await.unwrap();
    assert_eq!(subscription.stats().succeeded(), 1);
    backlog(&observer, &topic, 0).await;
}
