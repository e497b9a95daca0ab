//! Operations that a program gives up halfway, as under a timeout or in a `select!`.

use std::{future::poll_fn, pin::pin, task::Poll};

use anymq_integration::{Broker, unique};
use anymq_testkit::eventually;

use super::support::{connect, on_each_broker};

/// Drops the future once it has had to wait so many times.
async fn give_up_after<T>(mut waits: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|task| match future.as_mut().poll(task) {
        Poll::Pending if waits == 0 => Poll::Ready(None),
        polled => {
            waits = waits.saturating_sub(1);
            polled.map(Some)
        }
    })
    .await
}

on_each_broker!(a_subscription_that_is_given_up_at_any_step_leaves_no_member);
async fn a_subscription_that_is_given_up_at_any_step_leaves_no_member(broker: Broker) {
    let (mq, topic) = (connect(&broker.toml()).await, unique("abandoned"));
    mq.declare(&topic, "g").await.unwrap();
    for waits in 0.. {
        if let Some(started) = give_up_after(waits, mq.subscribe(&topic, "g").start(async |_| Ok(()))).await {
            started.unwrap().close().await.unwrap();
            break;
        }
    }
    eventually("the group to have no member", || async { mq.remove_group(&topic, "g").await.is_ok() }).await;
    mq.shutdown().await.unwrap();
}
