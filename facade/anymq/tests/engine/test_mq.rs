//! What a program's own tests are given.

use std::time::Duration;

use anymq::{Delivery, ErrorKind, MessageQueueConfig, MessageQueueFactory, Request, RetryPolicy, TestMq};
use tokio::time::Instant;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn a_delivery_and_a_request_can_be_built_by_hand() {
    let delivery = Delivery::new("x").with_source("t", None);
    assert_eq!((delivery.topic(), delivery.group(), delivery.attempt()), ("t", None, 1));
    assert!(!delivery.message().message_id().is_empty());
    let lost = delivery.clone().into_lost();
    lost.lost().await;
    assert!(lost.is_lost() && !delivery.is_lost());

    let request = Request::new(5).with_id("r1").with_timeout(HOUR).with_header("h", "v");
    assert_eq!((*request.payload(), request.id(), request.remaining()), (5, "r1", Some(HOUR)));
    assert_eq!(request.message().header("h"), Some("v"));
}

#[tokio::test(start_paused = true)]
async fn each_injected_failure_fails_one_publish_to_its_topic_and_stores_nothing() {
    let mq = TestMq::new().await.unwrap();
    mq.declare("t", "g").await.unwrap();
    let kinds = [ErrorKind::Unavailable, ErrorKind::Auth, ErrorKind::Timeout, ErrorKind::QueueFull];
    for kind in kinds {
        mq.fail_next_publish("t", kind).unwrap();
    }
    mq.publish("other", "x").await.unwrap();
    for kind in kinds {
        assert_eq!(mq.publish("t", "lost").await.unwrap_err().kind(), kind);
    }
    mq.connect().await.unwrap().publish("t", "kept").await.unwrap();
    assert_eq!(
        mq.published("t").unwrap().iter().map(|message| message.body()).collect::<Vec<_>>(),
        [b"kept"]
    );
    assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 1);
}

#[tokio::test(start_paused = true)]
async fn idle_leaves_what_is_due_later_and_done_waits_for_it() {
    let mq = TestMq::new().await.unwrap();
    let subscribe = mq.subscribe("t", "g").retry(RetryPolicy::schedule([HOUR, HOUR]));
    let subscription = subscribe.start(async |_| Err("down".into())).await.unwrap();
    let began = Instant::now();
    mq.publish("t", "now").await.unwrap();
    mq.publish("t", "later").delay(HOUR).await.unwrap();

    mq.wait_until_idle("t", "g").await.unwrap();
    assert_eq!((subscription.stats().retried(), began.elapsed().as_secs()), (1, 0));
    mq.wait_until_done("t", "g").await.unwrap();
    assert_eq!((subscription.stats().dead_lettered(), began.elapsed().as_secs() / 60), (2, 180));
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_could_never_end_is_an_error() {
    let mq = TestMq::new().await.unwrap();
    assert_eq!(mq.wait_until_idle("t", "g").await.unwrap_err().kind(), ErrorKind::NotFound);
    drop(mq.subscribe("t", "g").start(async |_| Ok(())).await.unwrap());
    mq.publish("t", "x").await.unwrap();
    assert!(mq.wait_until_idle("t", "g").await.unwrap_err().message().contains("keep the handle"));
}

#[tokio::test(start_paused = true)]
async fn a_member_of_any_process_is_waited_for_while_its_rate_limit_keeps_it_out_of_the_group() {
    let mq = TestMq::new().await.unwrap();
    let subscribe = mq.connect().await.unwrap().subscribe("t", "g").rate_limit(1, HOUR);
    let subscription = subscribe.start(async |_| Ok(())).await.unwrap();
    mq.publish_all("t", ["a", "b", "c"]).await.into_result().unwrap();
    mq.wait_until_idle("t", "g").await.unwrap();
    assert_eq!(subscription.stats().succeeded(), 3);
}

#[tokio::test]
async fn a_programs_own_configuration_runs_on_memory_like_its_backend() {
    let with = async |toml: &str| {
        TestMq::with(MessageQueueFactory::new(), &toml.parse::<MessageQueueConfig>().unwrap()).await
    };
    let kafka = "backend = 'kafka'\ncreate_topics = false\nbackends.kafka.url = '127.0.0.1:1'\ntopics.t.declare.g = {}\n";
    let mq = with(&format!("{kafka}require = ['durability', 'replay']")).await.unwrap();
    mq.connect().await.unwrap().publish("t", "x").await.unwrap();
    assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 1);

    assert_eq!(
        with(&format!("{kafka}require = ['priority']")).await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    let unknown = TestMq::like("kafak").await.unwrap_err();
    assert!(unknown.kind() == ErrorKind::Config && unknown.message().contains("kafka"), "{unknown}");
}
