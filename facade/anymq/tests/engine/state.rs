//! Handlers that take state.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anymq::{Delivery, ErrorKind, HandlerResult, Request, TestMq};
use futures::{Stream, TryStreamExt, stream};

type Total = Arc<AtomicU32>;

async fn add_json(total: Total, number: u32, _: Delivery) -> HandlerResult {
    total.fetch_add(number, Ordering::Relaxed);
    Ok(())
}

async fn add(total: Total, delivery: Delivery) -> HandlerResult {
    add_json(total, delivery.message().decode_json()?, delivery).await
}

async fn add_all(total: Total, batch: Vec<Delivery>) -> HandlerResult {
    for delivery in batch {
        add(total.clone(), delivery).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn every_shape_of_subscription_shares_its_state_and_keeps_its_options() {
    let (mq, total) = (TestMq::new().await.unwrap(), Total::default());
    let subscribe = |group| mq.subscribe("t", group).state(total.clone()).limit(2);
    let subscriptions = [
        subscribe("plain").start(add).await.unwrap(),
        subscribe("json").start_json(add_json).await.unwrap(),
        subscribe("batch").start_batch(2, Duration::from_secs(1), add_all).await.unwrap(),
    ];
    mq.publish_all("t", ["1", "10", "100"]).await.into_result().unwrap();
    for subscription in subscriptions {
        subscription.closed().await.unwrap();
    }
    assert_eq!(total.load(Ordering::Relaxed), 33);
    assert_eq!(subscribe("plain").ordered(true).start(add).await.unwrap_err().kind(), ErrorKind::Conflict);
}

async fn multiply(factor: u32, request: Request<u32>) -> HandlerResult<u32> {
    Ok(factor * request.payload())
}

async fn multiples(
    factor: u32,
    request: Request<u32>,
) -> HandlerResult<impl Stream<Item = HandlerResult<u32>>> {
    Ok(stream::iter((1..=request.into_payload()).map(move |n| Ok(factor * n))))
}

#[tokio::test(start_paused = true)]
async fn both_handlers_of_a_server_get_its_state() {
    let mq = TestMq::new().await.unwrap();
    let serve = || mq.serve("times").state(7).on_invoke(multiply).on_stream(multiples);
    assert_eq!(serve().concurrency(0).start().await.unwrap_err().kind(), ErrorKind::Config);
    let _server = serve().idempotent(true).start().await.unwrap();

    assert_eq!(mq.remote("times").invoke::<u32>(6).await.unwrap(), 42);
    let chunks = mq.remote("times").stream::<u32>(3).await.unwrap();
    assert_eq!(chunks.try_collect::<Vec<_>>().await.unwrap(), [7, 14, 21]);
}
