//! A tower `Service` as a handler.

use std::time::Duration;

use anymq::{HandlerError, HandlerResult, Request, TestMq, Typed, tower_handler};
use tokio::time::{Instant, sleep};
use tower::{ServiceBuilder, util::BoxCloneService};

async fn wait(seconds: Typed<u64>) -> HandlerResult {
    if *seconds == 0 {
        return Err(HandlerError::permanent("no time").with_code(7));
    }
    sleep(Duration::from_secs(*seconds)).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn layers_apply_and_a_boxed_failure_stays_permanent() {
    let mq = TestMq::new().await.unwrap();
    let layers = ServiceBuilder::new().concurrency_limit(1).timeout(Duration::from_secs(15));
    let service = BoxCloneService::new(layers.map_err(HandlerError::into_boxed).service_fn(wait));
    let waits = mq.topic("t").unwrap().json::<u64>();
    let _subscription = waits.subscribe("g").concurrency(8).start(tower_handler(service)).await.unwrap();

    let began = Instant::now();
    waits.publish_all([10, 10, 10]).await.into_result().unwrap();
    mq.wait_until_idle("t", "g").await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 30, "the limit lets one run at a time");

    waits.publish_all([0, 60]).await.into_result().unwrap();
    mq.wait_until_idle("t", "g").await.unwrap();
    let letters = mq.dead_letters("t", "g").list().await.unwrap();
    let fates = letters.iter().map(|letter| (letter.origin().unwrap().attempts(), letter.error_msg()));
    assert_eq!(fates.collect::<Vec<_>>(), [(1, "no time"), (3, "request timed out")]);
    assert_eq!(letters[0].error_code(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_service_answers_calls() {
    let mq = TestMq::new().await.unwrap();
    let double = tower::service_fn(async |request: Request<u32>| HandlerResult::Ok(request.payload() * 2));
    let _server = mq.serve("s").on_invoke(tower_handler(double)).start().await.unwrap();
    assert_eq!(mq.remote("s").invoke::<u32>(21).await.unwrap(), 42);
}
