//! The memory backend with another backend's limits.

use std::time::Duration;

use anymq::{
    Delivery, ErrorKind, HandlerError, MessageQueueConfig, MessageQueueFactory, Position, RetryPolicy, Start,
    TestMq,
};
use futures::StreamExt;
use tokio::sync::mpsc;

async fn backlog(mq: &TestMq, group: &str) -> Vec<String> {
    let messages = mq.peek("t", group, 10).await.unwrap();
    messages.iter().map(|message| message.decode_text().unwrap().into()).collect()
}

#[tokio::test(start_paused = true)]
async fn priority_reorders_only_where_the_broker_has_it() {
    for (like, first) in [("memory", "high"), ("RabbitMQ", "high"), ("kafka", "low"), ("pulsar", "low")] {
        let mq = TestMq::like(like).await.unwrap();
        mq.declare("t", "g").await.unwrap();
        mq.publish("t", "low").await.unwrap();
        mq.publish("t", "high").edit(|message| message.with_priority(9)).await.unwrap();
        let mut deliveries = mq.subscribe("t", "g").start_stream().await.unwrap();
        assert_eq!(deliveries.next().await.unwrap().unwrap().message().body(), first.as_bytes(), "{like}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_offset_does_not_pass_an_unfinished_message() {
    for (like, left) in [("kafka", &["b", "c"][..]), ("rocketmq", &["b", "c"]), ("pulsar", &["b"])] {
        let mq = TestMq::like(like).await.unwrap();
        let all_but_b = async |delivery: Delivery| match delivery.message().body() {
            b"b" => Err(HandlerError::retry_after(Duration::from_secs(60), "later")),
            _ => Ok(()),
        };
        let subscription = mq.subscribe("t", "g").start(all_but_b).await.unwrap();
        mq.publish_all("t", ["a", "b", "c"]).await.into_result().unwrap();
        while subscription.stats().succeeded() < 2 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        subscription.close().await.unwrap();
        assert_eq!(backlog(&mq, "g").await, left, "{like}");
        assert_eq!(mq.status("t", "g").await.unwrap().backlog(), left.len() as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn history_is_replayed_only_where_the_broker_keeps_it() {
    let mq = TestMq::like("kafka").await.unwrap();
    mq.publish("t", "old").await.unwrap();
    tokio::time::advance(Duration::from_secs(1)).await;
    let new_ms = mq.publish("t", "new").await.unwrap().message().timestamp_ms().unwrap();
    mq.declare("t", "g").start_at(Start::Earliest).await.unwrap();
    assert_eq!(backlog(&mq, "g").await, ["old", "new"]);
    mq.seek("t", "g", Position::At(new_ms)).await.unwrap();
    assert_eq!(backlog(&mq, "g").await, ["new"]);

    let mq = TestMq::like("amqp").await.unwrap();
    assert_eq!(
        mq.declare("t", "g").start_at(Start::Earliest).await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[tokio::test(start_paused = true)]
async fn what_a_broker_refuses_is_refused() {
    let an_hour_in_place = RetryPolicy::attempts(2).backoff(Duration::from_secs(3600));
    for like in ["amqp", "kafka", "memory"] {
        let mq = TestMq::like(like).await.unwrap();
        let holding = mq.subscribe("t", "g").retry(an_hour_in_place.clone()).start_stream().await;
        assert_eq!(holding.err().map(|error| error.kind()), (like == "amqp").then_some(ErrorKind::Config));

        mq.publish("a.b", "x").await.unwrap();
        let twin = mq.publish("a_b", "x").await;
        assert_eq!(twin.err().map(|error| error.kind()), (like == "kafka").then_some(ErrorKind::Conflict));

        let toml = format!("backends.memory.like = '{like}'\nlimits.payload = '2MiB'");
        let large = MessageQueueFactory::new()
            .create(&MessageQueueConfig::memory().with_overrides(&toml).unwrap())
            .await;
        assert_eq!(large.err().map(|error| error.kind()), (like == "kafka").then_some(ErrorKind::Config));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_names_the_backend_that_lacks_the_feature() {
    let config: MessageQueueConfig = "backend = 'kafka'\nrequire = ['priority']".parse().unwrap();
    let error = TestMq::with(MessageQueueFactory::new(), &config).await.unwrap_err();
    assert!(error.to_string().contains("the kafka backend has no `priority`"), "{error}");

    for like in ["amqp", "memory"] {
        let mq = TestMq::like(like).await.unwrap();
        let error = mq.declare("t", "g").start_at(Start::Earliest).await.unwrap_err();
        assert!(error.to_string().contains(&format!("the {like} backend has no `replay`")), "{error}");
    }
}

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn rabbitmq_takes_back_a_message_that_a_handler_holds_for_too_long() {
    for like in ["amqp", "kafka"] {
        let mq = TestMq::like(like).await.unwrap();
        let (report, mut was_lost) = mpsc::unbounded_channel();
        let slow = async |report: mpsc::UnboundedSender<bool>, delivery: Delivery| {
            tokio::time::sleep(50 * MINUTE).await;
            Ok(report.send(delivery.is_lost())?)
        };
        let _subscription = mq.subscribe("t", "g").state(report).start(slow).await.unwrap();
        mq.publish("t", "job").await.unwrap();

        let waited = mq.wait_until_done("t", "g").await;
        if like == "amqp" {
            let error = waited.unwrap_err();
            assert!(error.message().contains("`consumer_timeout`"), "{error}");
            assert_eq!([was_lost.recv().await, was_lost.recv().await], [Some(true); 2]);
        } else {
            waited.unwrap();
            assert_eq!(was_lost.recv().await, Some(false));
        }
    }
}

/// The second job waits for the first, and RabbitMQ counts that time too.
#[tokio::test(start_paused = true)]
async fn only_jobs_within_half_of_rabbitmqs_limit_are_safe_from_it() {
    for (minutes, is_safe) in [(["14", "14", "14"], true), (["14", "20", "1"], false)] {
        let mq = TestMq::like("amqp").await.unwrap();
        let work = async |minutes: u32, _| {
            tokio::time::sleep(minutes * MINUTE).await;
            Ok(())
        };
        let _subscription = mq.subscribe("t", "g").start_json(work).await.unwrap();
        mq.publish_all("t", minutes).await.into_result().unwrap();
        assert_eq!(mq.wait_until_done("t", "g").await.is_ok(), is_safe, "{minutes:?}");
    }
}
