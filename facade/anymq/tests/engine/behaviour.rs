//! What the engine does whatever the backend, and what only the memory backend does. The clock is paused.

use std::{
    future::{pending, ready},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anymq::{
    Agent, Delivery, ErrorKind, HandlerError, MessageQueueConfig, MessageQueueFactory, Mq, QueueMessage,
    Request, RetryPolicy, Start,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json, value::RawValue};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

async fn memory(toml: &str) -> Mq {
    MessageQueueFactory::new()
        .create(&MessageQueueConfig::memory().with_overrides(toml).unwrap())
        .await
        .unwrap()
}

async fn backlog(mq: &Mq, group: &str) -> u64 {
    mq.status("t", group).await.unwrap().backlog()
}

#[tokio::test(start_paused = true)]
async fn delay_backoff_and_expiry_follow_the_paused_clock() {
    let (mq, start, (seen, mut attempts)) = (memory("").await, Instant::now(), mpsc::unbounded_channel());
    let handler = move |_| {
        seen.send(start.elapsed().as_secs()).unwrap();
        ready(Err(HandlerError::new("no")))
    };
    let hourly = RetryPolicy::attempts(9).backoff(HOUR).jitter(0.0);
    let subscription =
        mq.subscribe("t", "g").retry(hourly).dead_letter_expired(true).limit(1).start(handler).await.unwrap();
    mq.publish("t", QueueMessage::text("x").with_delay(HOUR).with_ttl(HOUR * 5 / 2)).await.unwrap();
    subscription.closed().await.unwrap();
    assert_eq!(
        [attempts.recv().await, attempts.recv().await, attempts.recv().await],
        [Some(3600), Some(7200), None]
    );
    assert!(mq.dead_letters("t", "g").list().await.unwrap()[0].error_msg().contains("expired"));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_declared_after_a_delay_has_ended_does_not_get_the_message() {
    let mq = memory("").await;
    mq.declare("t", "early").await.unwrap();
    mq.publish("t", QueueMessage::text("x").with_delay(SECOND)).await.unwrap();
    sleep(HOUR).await;
    mq.declare("t", "late").await.unwrap();
    assert_eq!((backlog(&mq, "early").await, backlog(&mq, "late").await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_full_group_makes_the_publisher_wait_and_then_no_group_gets_a_copy() {
    let mq = memory("").await;
    mq.declare("t", "full").await.unwrap();
    assert!(mq.publish_all("t", vec!["x"; 10_000]).await.iter().all(Result::is_ok));
    mq.declare("t", "empty").await.unwrap();
    let start = Instant::now();
    let error = mq.publish("t", "x").timeout(5 * SECOND).await.unwrap_err();
    assert_eq!(
        (error.kind(), start.elapsed().as_secs(), backlog(&mq, "empty").await),
        (ErrorKind::QueueFull, 5, 0)
    );

    let make_room =
        async { mq.subscribe("t", "full").limit(1).start(async |_| Ok(())).await.unwrap().closed().await };
    let (published, consumed) = tokio::join!(biased; mq.publish("t", "x").into_future(), make_room);
    assert_eq!((published.is_ok(), consumed.is_ok(), backlog(&mq, "empty").await), (true, true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_publishes_to_its_own_full_topic_does_not_wait() {
    let (mq, start) = (memory("backends.memory.capacity = 1").await, Instant::now());
    let again = mq.clone();
    let handler = move |_| {
        let mq = again.clone();
        async move { Ok(mq.publish("t", "x").await.map(drop)?) }
    };
    let subscription = mq.subscribe("t", "g").limit(50).start(handler).await.unwrap();
    mq.publish("t", "x").await.unwrap();
    subscription.closed().await.unwrap();
    assert_eq!((start.elapsed(), backlog(&mq, "g").await), (Duration::ZERO, 1));
}

#[tokio::test(start_paused = true)]
async fn a_stuck_member_holds_no_more_than_its_prefetch_and_runs_no_more_than_its_concurrency() {
    let factory = MessageQueueFactory::new();
    let connect = async || factory.create(&MessageQueueConfig::memory()).await.unwrap();
    let (stuck, other, running) = (connect().await, connect().await, Arc::new(AtomicUsize::new(0)));
    let count = running.clone();
    let handler = move |_| {
        count.fetch_add(1, Ordering::Relaxed);
        pending()
    };
    let _stuck = stuck.subscribe("t", "g").concurrency(3).prefetch(10).start(handler).await.unwrap();
    stuck.publish_all("t", vec!["x"; 1000]).await.into_result().unwrap();
    other.subscribe("t", "g").limit(990).start(async |_| Ok(())).await.unwrap().closed().await.unwrap();
    assert_eq!((running.load(Ordering::Relaxed), backlog(&other, "g").await), (3, 10));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_keeps_its_deadline_and_gives_back_what_it_cancels() {
    let (factory, config) = (MessageQueueFactory::new(), MessageQueueConfig::memory());
    let mq = factory.create(&config).await.unwrap();
    let publisher = mq.clone();
    let handler = move |delivery: Delivery| {
        let mq = publisher.clone();
        async move {
            sleep(delivery.message().decode_json::<u32>()? * SECOND).await;
            Ok(mq.publish("done", "x").await.map(drop)?)
        }
    };
    let _subscription = mq.subscribe("t", "g").concurrency(2).start(handler).await.unwrap();
    mq.publish_all("t", ["50", "500"]).await.into_result().unwrap();
    sleep(SECOND).await;
    let start = Instant::now();
    assert_eq!(mq.shutdown().timeout(60 * SECOND).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert!(start.elapsed() <= 60 * SECOND);
    assert_eq!(backlog(&factory.create(&config).await.unwrap(), "g").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_drains_for_as_long_as_it_was_told() {
    let mq = memory("").await;
    let subscription = mq.subscribe("t", "g").drain_timeout(HOUR).start(|_| pending()).await.unwrap();
    mq.publish("t", "x").await.unwrap();
    sleep(SECOND).await;
    let start = Instant::now();
    assert_eq!((subscription.close().await.unwrap_err().kind(), start.elapsed()), (ErrorKind::Timeout, HOUR));
    assert_eq!(backlog(&mq, "g").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_handed_over_when_it_is_full_or_has_waited() {
    let (mq, start, (seen, mut batches)) = (memory("").await, Instant::now(), mpsc::unbounded_channel());
    let handler = move |batch: Vec<Delivery>| {
        ready(seen.send((batch.len(), start.elapsed().as_secs())).map_err(Into::into))
    };
    let _subscription =
        mq.subscribe("t", "g").concurrency(4).start_batch(3, 10 * SECOND, handler).await.unwrap();
    for _ in 0..5 {
        mq.publish("t", "x").await.unwrap();
        sleep(SECOND).await;
    }
    assert_eq!([batches.recv().await, batches.recv().await], [Some((3, 2)), Some((2, 13))]);
}

#[tokio::test(start_paused = true)]
async fn bad_names_and_options_are_refused_before_anything_is_created() {
    let mq = memory("").await;
    for name in ["", "a b", "a..b", "a/b"] {
        assert_eq!(mq.publish(name, "x").await.unwrap_err().kind(), ErrorKind::InvalidName);
        assert_eq!(mq.declare("t", name).await.unwrap_err().kind(), ErrorKind::InvalidName);
        assert_eq!(mq.remote(name).invoke::<()>(()).await.unwrap_err().kind(), ErrorKind::InvalidName);
    }
    let group = || mq.subscribe("t", "g");
    for (options, why) in [
        (group().concurrency(0), "concurrency"),
        (group().concurrency(usize::MAX), "concurrency"),
        (group().concurrency(8).prefetch(4), "prefetch"),
        (group().retry(RetryPolicy::attempts(0)), "at least 1"),
        (group().handler_timeout(Duration::ZERO), "timeout"),
        (mq.broadcast("t").dead_letter_expired(true), "broadcast"),
        (mq.broadcast("t").start_at(Start::Earliest), "broadcast"),
    ] {
        let error = options.start(async |_| Ok(())).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.message().contains(why), "{error:?}");
    }
    assert!(mq.serve("t").start().await.unwrap_err().message().contains("on_invoke"));
    assert_eq!(mq.status("t", "g").await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_prefix_keeps_two_environments_apart() {
    let factory = MessageQueueFactory::new();
    let connect =
        async |prefix| factory.create(&MessageQueueConfig::memory().with_prefix(prefix)).await.unwrap();
    let (plain, test) = (connect("").await, connect("test").await);
    let mut deliveries = test.subscribe("t", "g").start_stream().await.unwrap();
    plain.publish("t", "other").await.unwrap();
    plain.publish("test.t", "ours").await.unwrap();
    let delivery = deliveries.next().await.unwrap().unwrap();
    assert_eq!((delivery.topic(), delivery.message().body()), ("t", &b"ours"[..]));
}

#[tokio::test(start_paused = true)]
async fn the_longest_timeouts_do_not_overflow() {
    let mq = memory("").await;
    let echo = async |request: Request<u32>| Ok(request.into_payload());
    let _server = mq
        .serve("t")
        .on_invoke(echo)
        .on_stream(async |_: Request<()>| Ok(stream::iter([Ok(1)])))
        .start()
        .await
        .unwrap();
    for timeout in [Duration::MAX, Duration::from_secs(u64::MAX)] {
        assert_eq!(mq.remote("t").invoke::<u32>(7).timeout(timeout).await.unwrap(), 7);
        assert_eq!(
            mq.remote("t")
                .stream::<u32>(())
                .timeout(timeout)
                .total_timeout(timeout)
                .await
                .unwrap()
                .count()
                .await,
            1
        );
        mq.publish("other", "x").timeout(timeout).await.unwrap();
    }
    mq.shutdown().timeout(Duration::MAX).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_reader_may_pause_for_longer_than_any_timeout() {
    let mq = memory("").await;
    let _server = mq
        .serve("t")
        .on_stream(async |_: Request<()>| Ok(stream::iter(0..5000).map(Ok)))
        .start()
        .await
        .unwrap();
    let chunks = mq.remote("t").stream::<u32>(()).await.unwrap();
    sleep(10 * 60 * SECOND).await;
    assert_eq!(chunks.map(Result::unwrap).count().await, 5000);
}

#[tokio::test(start_paused = true)]
async fn large_chunks_are_held_back_by_their_bytes() {
    let (mq, made) = (memory("").await, Arc::new(AtomicUsize::new(0)));
    let count = made.clone();
    let handler = move |_: Request<()>| {
        let count = count.clone();
        ready(Ok(stream::repeat_with(move || {
            Ok((count.fetch_add(1, Ordering::Relaxed), "x".repeat(1 << 19)))
        })))
    };
    let _server = mq.serve("t").on_stream(handler).start().await.unwrap();
    let _chunks = mq.remote("t").stream::<Value>(()).await.unwrap();
    sleep(10 * SECOND).await;
    assert_eq!(made.load(Ordering::Relaxed), 8);
}

#[tokio::test(start_paused = true)]
async fn endless_recursion_ends_with_an_error() {
    let mq = memory("").await;
    let inner = mq.remote("t");
    let handler = move |_: Request<()>| {
        let call = inner.invoke::<()>(());
        async { Ok(call.await?) }
    };
    let _server = mq.serve("t").on_invoke(handler).start().await.unwrap();
    assert!(mq.remote("t").invoke::<()>(()).await.unwrap_err().message().contains("end the recursion"));
}

#[tokio::test(start_paused = true)]
async fn an_agent_has_openjiuwens_names_ids_and_nesting_limit() {
    let (mq, agent) = (memory("").await, Agent::new("echo"));
    assert_eq!(agent.topic(), "openjiuwen.single_agent.echo.");
    assert_eq!(agent.clone().with_version("2").topic(), "openjiuwen.single_agent.echo.2");
    let handler =
        async |request: Request<Box<RawValue>>| Ok((request.id().to_owned(), request.into_payload()));
    let _server = mq.serve_agent(&agent).on_invoke(handler).start().await.unwrap();
    let call = async |payload: Value| mq.remote_agent(&agent).invoke::<(String, Value)>(payload).await;
    assert!(call(json!({"conversation_id": "c1"})).await.unwrap().0.starts_with("c1_"));
    assert!(call(json!([1])).await.unwrap().0.starts_with("default_session_"));

    // The reply adds one level.
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(call(nested(8)).await.unwrap().1, nested(8));
    assert_eq!(call(nested(9)).await.unwrap_err().kind(), ErrorKind::Remote);
    assert_eq!(call(nested(10)).await.unwrap_err().kind(), ErrorKind::InvalidMessage);
    assert!(
        mq.remote(&agent.topic())
            .invoke::<Value>(nested(10))
            .await
            .unwrap_err()
            .message()
            .contains("nested 10 deep")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_saturated_server_starts_requests_in_the_order_they_came() {
    let (mq, (seen, mut started)) = (memory("").await, mpsc::unbounded_channel());
    mq.declare("t", "default").await.unwrap();
    let request = |n| json!({"__class__": "DmqRequestMessage", "message_id": format!("m{n}"), "reply_topic": "r", "payload": n});
    mq.publish_all("t", (0..400).map(|n| QueueMessage::json(&request(n)).unwrap()))
        .await
        .into_result()
        .unwrap();
    let handler = move |request: Request<u32>| ready(seen.send(request.into_payload()).map_err(Into::into));
    let _server = mq.serve("t").concurrency(1).on_invoke(handler).start().await.unwrap();
    for n in 0..400 {
        assert_eq!(started.recv().await, Some(n));
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_has_died_fails_the_health_check_while_it_is_held() {
    let (factory, config) = (MessageQueueFactory::new(), MessageQueueConfig::memory());
    let owner = factory.create(&config).await.unwrap();
    owner.declare("t", "g").await.unwrap();
    let mq = factory.create(&config.with_overrides("create_topics = false").unwrap()).await.unwrap();
    let subscription = mq.subscribe("t", "g").start(async |_| Ok(())).await.unwrap();
    mq.health().await.unwrap();
    owner.remove_topic("t").await.unwrap();
    assert_eq!(subscription.closed().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(mq.health().await.unwrap_err().message().contains("has ended"));
    drop(subscription);
    mq.health().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn json_that_no_receiver_could_decode_is_refused_before_it_is_sent() {
    let deep = RawValue::from_string("[".repeat(200) + &"]".repeat(200)).unwrap();
    let called = memory("").await.remote("t").invoke::<Value>(&deep).await.unwrap_err();
    let line = serde_json::from_str::<QueueMessage>(&format!(r#"{{"payload": {deep}}}"#)).unwrap_err();
    for error in [called.to_string(), QueueMessage::json(&deep).unwrap_err().to_string(), line.to_string()] {
        assert!(error.contains("nested more than 127 deep"), "{error}");
    }
    let foreign = QueueMessage::text(deep.get()).with_content_type("application/json");
    assert_eq!(serde_json::from_value::<QueueMessage>(json!(foreign)).unwrap(), foreign);
}

#[tokio::test]
async fn a_reply_goes_to_its_address_without_the_prefix_and_names_its_request() {
    use futures::StreamExt;

    let factory = anymq::MessageQueueFactory::new();
    let config = anymq::MessageQueueConfig::memory();
    let caller = factory.create(&config).await.unwrap();
    let server = factory.create(&config.with_prefix("a-long-prefix")).await.unwrap();
    let mut answers = caller.subscribe("r", "g").start_stream().await.unwrap();

    let request = QueueMessage::text("?").with_message_id("m-1");
    assert_eq!(server.reply(&request, "!").await.unwrap_err().kind(), ErrorKind::InvalidMessage);
    server.reply(&request.with_reply_to("r"), "!").await.unwrap();
    assert_eq!(answers.next().await.unwrap().unwrap().message().correlation_id(), Some("m-1"));
}
