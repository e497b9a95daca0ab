//! What a binding to another language needs: handles that are shared, and a handler's context in other tasks.

use std::time::Duration;

use anymq::{HandlerContext, HandlerResult, Mq, Request, TestMq};
use futures::StreamExt;

async fn count_down(mq: Mq, request: Request<u32>) -> HandlerResult<u32> {
    let Some(less) = request.payload().checked_sub(1) else { return Ok(0) };
    let calling = mq.remote("s").invoke::<u32>(less).timeout(Duration::from_secs(5)).into_future();
    Ok(1 + tokio::spawn(HandlerContext::current().scope(calling)).await??)
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_from_a_task_with_the_context_does_not_wait_for_its_own_caller() {
    let mq = TestMq::new().await.unwrap();
    let server = mq.serve("s").state(mq.clone()).concurrency(1).on_invoke(count_down).start().await.unwrap();
    assert_eq!(mq.remote("s").invoke::<u32>(3).await.unwrap(), 3);
    server.drain().await.unwrap();
    server.closed().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_split_ends_when_its_subscription_drains() {
    let mq = TestMq::new().await.unwrap();
    let (subscription, mut deliveries) = mq.subscribe("t", "g").start_stream().await.unwrap().split();
    mq.publish("t", "x").await.unwrap();
    deliveries.next().await.unwrap().unwrap().ack();
    let (drained, end) = tokio::join!(subscription.drain(), deliveries.next());
    assert!(drained.is_ok() && end.is_none());
    assert_eq!(subscription.stats().succeeded(), 1);
}
