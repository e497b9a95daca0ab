//! Transactional messages, beside the Java client's.

use std::time::Duration;

use anymq::{ErrorKind, Mq, QueueMessage, Resolution, Transactions};
use anymq_integration::{
    Broker,
    program::{Reader, connect},
    unique,
};
use anymq_testkit::Seen;

use super::support::Peer;

/// A producer that commits only the body `yes`, and the messages that it is asked about.
pub(super) async fn settling(mq: &Mq, group: &str) -> (Transactions, Seen<QueueMessage>) {
    let asked = Seen::default();
    let noted = asked.clone();
    let check = move |message: QueueMessage| {
        let resolution = if message.body() == b"yes" { Resolution::Commit } else { Resolution::RollBack };
        noted.push(message);
        async move { Ok(resolution) }
    };
    (mq.transactions(group, check).await.unwrap(), asked)
}

fn has(messages: &[QueueMessage], body: &str) -> bool {
    messages.iter().any(|message| message.body() == body.as_bytes())
}

#[tokio::test]
async fn what_a_java_producer_left_open_when_it_died_is_settled() {
    let (mq, topic, group) = (connect(&Broker::RocketMq.toml()).await, unique("half"), unique("producers"));
    let reader = Reader::start(mq.subscribe(&topic, "g")).await;
    let mut java = Peer::start("abandon", &[&topic, &group]);
    let ids = java.next().await;
    java.finish().await;

    let (_producer, asked) = settling(&mq, &group).await;
    let asked = asked.until("both checks", |asked| has(asked, "yes") && has(asked, "no")).await;
    for message in asked.iter().chain(&reader.seen.at_least(1).await) {
        assert_eq!(message.transaction_id(), ids[message.decode_text().unwrap()].as_str());
        assert!(message.headers().is_empty(), "{message:?}");
    }
    assert!(!has(&reader.seen.now(), "no"));
}

#[tokio::test]
async fn a_java_producer_settles_ours_and_a_java_consumer_sees_the_transaction() {
    let (mq, topic, group) = (connect(&Broker::RocketMq.toml()).await, unique("half"), unique("producers"));
    let producer = mq.transactions(&group, async |_| Ok(Resolution::Unknown)).await.unwrap();
    let mut ids = serde_json::Map::new();
    for body in ["no", "yes", "direct"] {
        let half = producer.begin(&topic, body).await.unwrap();
        ids.insert(body.into(), half.transaction_id().into());
        if body == "direct" {
            half.commit().await.unwrap();
        }
    }
    producer.close().await.unwrap();

    let mut settler = Peer::start("settle", &[&topic, &group]);
    let check = settler.next().await;
    assert_eq!(check["transaction"], ids[check["body"].as_str().unwrap()]);
    let mut consumer = Peer::start("consume", &[&topic, &unique("java")]);
    let mut missing = vec!["yes", "direct"];
    while !missing.is_empty() {
        let message = consumer.next().await;
        let body = message["body"].as_str().unwrap();
        assert!(body == "settling" || (body != "no" && message["id"] == ids[body]), "{message}");
        assert!(body == "settling" || message["properties"]["PGROUP"] == *group, "{message}");
        missing.retain(|&wanted| wanted != body);
    }
}

#[tokio::test]
async fn work_that_still_runs_here_is_not_checked_and_a_failed_check_comes_again() {
    let (mq, topic) = (connect(&Broker::RocketMq.toml()).await, unique("half"));
    let reader = Reader::start(mq.subscribe(&topic, "g")).await;
    let asked = Seen::default();
    let noted = asked.clone();
    let check = move |message: QueueMessage| {
        noted.push(message);
        let count = noted.now().len();
        async move {
            match count {
                1 => panic!("a planned panic"),
                2 => Err("a planned failure".into()),
                3 => Ok(Resolution::Unknown),
                _ => Ok(Resolution::Commit),
            }
        }
    };
    let producer = mq.transactions(&unique("producers"), check).await.unwrap();
    let running = producer.begin(&topic, "running").await.unwrap();
    drop(producer.begin(&topic, "dropped").await.unwrap());

    reader.gets(["dropped"]).await;
    assert!(asked.now().len() >= 4 && !has(&asked.now(), "running") && !has(&reader.seen.now(), "running"));
    running.commit().await.unwrap();
    reader.gets(["running"]).await;
}

#[tokio::test]
async fn a_delay_or_a_bad_name_is_refused_before_anything_is_sent() {
    let mq = connect(&Broker::RocketMq.toml()).await;
    let bad_name = mq.transactions("no spaces", async |_| Ok(Resolution::Unknown)).await;
    assert_eq!(bad_name.unwrap_err().kind(), ErrorKind::InvalidName);
    let (producer, _) = settling(&mq, &unique("producers")).await;
    let delayed =
        producer.begin(&unique("half"), QueueMessage::text("x").with_delay(Duration::from_secs(60))).await;
    assert!(
        delayed
            .is_err_and(|error| error.kind() == ErrorKind::Unsupported && error.message().contains("outbox"))
    );
}
