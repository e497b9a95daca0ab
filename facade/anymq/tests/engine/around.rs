//! Middleware that wraps a handler.

use std::{sync::Arc, time::Duration};

use anymq::{
    Delivery, ErrorKind, HandlerError, HandlerResult, MessageQueueConfig, MessageQueueFactory, Middleware,
    Next, Request, Route, TestMq, async_trait,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

type Log = Arc<Mutex<Vec<String>>>;

struct Logging(&'static str, Log);

#[async_trait]
impl Middleware for Logging {
    async fn around(&self, route: Route<'_>, next: Next<'_>) -> HandlerResult {
        self.1.lock().push(format!("{} {} x{}", self.0, route.topic(), next.messages().len()));
        let outcome = next.run().await;
        self.1.lock().push(format!("{} {:?}", self.0, outcome.as_ref().map_err(ToString::to_string)));
        outcome
    }
}

/// Decides by the header `do`.
struct Deciding;

#[async_trait]
impl Middleware for Deciding {
    async fn around(&self, _: Route<'_>, next: Next<'_>) -> HandlerResult {
        match next.message().header("do") {
            Some("skip") => Ok(()),
            _ => next.run().await.map_err(HandlerError::permanent),
        }
    }
}

async fn with(factory: MessageQueueFactory) -> TestMq {
    TestMq::with(factory, &MessageQueueConfig::memory()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_last_middleware_is_outermost_and_each_sees_a_panic_as_a_failure() {
    let log = Log::default();
    let factory = MessageQueueFactory::new().middleware(Logging("inner", log.clone()));
    let mq = with(factory.middleware(Logging("outer", log.clone()))).await;
    let panic_once = async |delivery: Delivery| if delivery.attempt() == 1 { panic!("oops") } else { Ok(()) };
    let _subscription = mq.subscribe("t", "g").start(panic_once).await.unwrap();
    mq.publish("t", "x").await.unwrap();
    mq.wait_until_idle("t", "g").await.unwrap();

    let attempt = |outcome| {
        ["outer t x1".into(), "inner t x1".into(), format!("inner {outcome}"), format!("outer {outcome}")]
    };
    assert_eq!(*log.lock(), [attempt(r#"Err("the handler panicked: oops")"#), attempt("Ok(())")].concat());
}

#[tokio::test(start_paused = true)]
async fn it_wraps_a_whole_batch_a_call_and_a_stream_to_its_end() {
    let log = Log::default();
    let mq = with(MessageQueueFactory::new().middleware(Logging("m", log.clone()))).await;
    let _batches =
        mq.subscribe("t", "g").start_batch(3, Duration::from_secs(1), async |_| Ok(())).await.unwrap();
    mq.publish_all("t", ["a", "b", "c"]).await.into_result().unwrap();
    mq.wait_until_idle("t", "g").await.unwrap();

    let serve = mq.serve("s").on_invoke(async |_: Request<()>| Ok(1));
    let serve = serve.on_stream(async |_: Request<()>| Ok(stream::iter([Ok(1), Err("cut".into())])));
    let _server = serve.start().await.unwrap();
    assert_eq!(mq.remote("s").invoke::<u8>(()).await.unwrap(), 1);
    assert_eq!(mq.remote("s").stream::<u8>(()).await.unwrap().count().await, 2);
    assert_eq!(*log.lock(), ["m t x3", "m Ok(())", "m s x1", "m Ok(())", "m s x1", r#"m Err("cut")"#]);
}

#[tokio::test(start_paused = true)]
async fn it_can_skip_the_handler_and_change_its_outcome() {
    let mq = with(MessageQueueFactory::new().middleware(Deciding)).await;
    let subscription = mq.subscribe("t", "g").start(async |_| Err("busy".into())).await.unwrap();
    mq.publish("t", "a").header("do", "skip").await.unwrap();
    mq.publish("t", "b").await.unwrap();
    mq.wait_until_idle("t", "g").await.unwrap();
    let stats = subscription.stats();
    assert_eq!((stats.succeeded(), stats.retried(), stats.dead_lettered()), (1, 0, 1));

    let _server = mq.serve("s").on_invoke(async |_: Request<()>| Ok(1)).start().await.unwrap();
    let error = mq.remote("s").invoke::<u8>(()).header("do", "skip").await.unwrap_err();
    assert!(error.kind() == ErrorKind::Remote && error.message().contains("without a reply"), "{error}");
}
