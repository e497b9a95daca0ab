//! From PostgreSQL through each real broker.

use std::time::Duration;

use anymq::{Mq, QueueMessage};
use anymq_integration::{
    Broker,
    program::{Reader, connect},
    sqlite_toml, unique,
};
use anymq_sql::{Dedup, Outbox};
use anymq_testkit::eventually;
use serde_json::json;

use super::{dedup::note, support::*};
use crate::{amqp::virtual_host::VirtualHost, kafka::support::peer, pulsar::support::python};

async fn order_delay_and_expiry_work(toml: &str) {
    let (db, mq, topic) = (Db::postgres().await, connect(toml).await, unique("outbox"));
    let (outbox, reader) = (Outbox::new(&mq), Reader::start(mq.subscribe(&topic, "g").ordered(true)).await);
    let short_lived = keyed("k", "expired").with_expires_at_ms(anymq_core::now_ms() - 1);
    db.commit(&outbox, &topic, [short_lived].into_iter().chain((0..100).map(|number| keyed("k", number))))
        .await;
    let _relay = db.relay(&outbox).await;
    let due = anymq_core::now_ms() + 2000;
    db.commit(&outbox, &topic, [QueueMessage::text("delayed").with_delay(Duration::from_secs(2))]).await;

    reader.gets(["delayed"]).await;
    assert!(anymq_core::now_ms() >= due);
    assert_eq!(first_arrivals(&reader.seen.at_least(101).await, "k"), Vec::from_iter(0..100));
    db.settles_at(0, 0).await;
    db.remove().await;
}

/// SQLite's backend and sqlx's SQLite are in this one program.
#[tokio::test]
async fn order_delay_and_expiry_work_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    order_delay_and_expiry_work(&sqlite_toml(folder.path())).await;
}

async fn a_missing_topic_parks_its_rows_until_it_is_there(broker: Broker) {
    let (db, missing, present) = (Db::postgres().await, unique("missing"), unique("present"));
    let admin = connect(&broker.toml()).await;
    let strict = connect(&format!("create_topics = false\n{}", broker.toml())).await;
    let other = Reader::start(admin.subscribe(&present, "g")).await;
    db.insert([(&*missing, row("k", 0)), (&missing, row("k", 1)), (&present, row("k", "passes"))]).await;
    let _relay = db.relay(&Outbox::new(&strict)).await;
    db.settles_at(1, 1).await;
    other.gets(["passes"]).await;

    let reader = Reader::start(admin.subscribe(&missing, "g").ordered(true)).await;
    db.store.retry_all().await.unwrap();
    assert_eq!(first_arrivals(&reader.seen.at_least(2).await, "k"), [0, 1]);
    db.remove().await;
}

macro_rules! on_brokers {
    ($($name:ident $broker:ident),*) => {$(
        mod $name {
            use super::Broker;

            #[tokio::test]
            async fn order_delay_and_expiry_work() {
                super::order_delay_and_expiry_work(&Broker::$broker.toml()).await;
            }

            #[tokio::test]
            async fn a_missing_topic_parks_its_rows_until_it_is_there() {
                super::a_missing_topic_parks_its_rows_until_it_is_there(Broker::$broker).await;
            }
        }
    )*};
}
on_brokers!(pulsar Pulsar, amqp Amqp, rocketmq RocketMq, kafka Kafka);

/// The queue `q` refuses what would take it beyond this many messages. The topic `t` leads to it.
async fn with_a_short_queue(host: &VirtualHost, length: u32) -> Mq {
    let arguments = json!({ "x-max-length": length, "x-overflow": "reject-publish" });
    host.pika(json!([["queue_declare", { "queue": "q", "durable": true, "arguments": arguments }]])).await;
    let table =
        "[timeouts]\npublish = '3s'\n[topics.t.amqp]\nexchange = ''\nrouting_key = 'q'\nqueues = { g = 'q' }";
    connect(&(host.toml() + table)).await
}

#[tokio::test]
async fn a_full_queue_of_amqp_holds_up_no_other_topic_and_its_key_keeps_its_order() {
    let (db, host) = (Db::postgres().await, VirtualHost::create());
    let mq = with_a_short_queue(&host, 20).await;
    let other = Reader::start(mq.subscribe("other", "g")).await;
    db.insert((0..300).map(|number| ("t", row("k", number)))).await;
    let _relay = db.relay(&Outbox::new(&mq)).await;
    db.settles_at(1, 279).await;
    db.insert([("t", row("new key", 0)), ("other", row("k", "passes"))]).await;
    other.gets(["passes"]).await;
    db.settles_at(2, 279).await;

    // The queue goes on refusing now and then while this reads it.
    let reader = Reader::start(mq.subscribe("t", "g").ordered(true).prefetch(2)).await;
    let has_all = || async { db.store.retry_all().await.unwrap() == 0 && reader.seen.now().len() > 300 };
    eventually("all have come", has_all).await;
    assert_eq!(first_arrivals(&reader.seen.now(), "k"), Vec::from_iter(0..300));
    db.remove().await;
}

/// The group has two copies of a native message whose body is 1.
async fn copies_without_an_id_are_refused_until_there_is_a_key_function(mq: &Mq, topic: &str) {
    let db = Db::postgres().await;
    let dedup = Dedup::new(db.pool.clone());
    let letters = mq.dead_letters(topic, "g");
    // A redriven letter still has no id of its own.
    for _ in 0..2 {
        let refusing =
            mq.subscribe(topic, "g").limit(2).start(dedup.handler(note::<sqlx::Postgres>)).await.unwrap();
        refusing.closed().await.unwrap();
        let refused = letters.list().await.unwrap();
        assert!(refused.len() == 2 && refused[0].error_msg().contains("`Dedup::key`"), "{refused:?}");
        assert!(refused[0].header("anymq-stand-in-id").is_none());
        letters.redrive().await.unwrap();
    }
    let by_body = dedup.key(|delivery| Ok(delivery.message().decode_text()?.into()));
    let subscription = mq.subscribe(topic, "g").start(by_body.handler(note::<sqlx::Postgres>)).await.unwrap();
    eventually("both are acked", || async { subscription.stats().succeeded() == 2 }).await;
    assert_eq!(db.effects().await, [1]);
    db.remove().await;
}

#[tokio::test]
async fn native_messages_of_kafka_need_a_key_function() {
    let (mq, topic) = (connect(&Broker::Kafka.toml()).await, unique("native"));
    mq.declare(&topic, "g").await.unwrap();
    let records = json!([{ "value": "1" }, { "value": "1" }]);
    peer("produce", json!({ "topic": topic, "batches": [{ "records": records, "options": {} }] })).await;
    copies_without_an_id_are_refused_until_there_is_a_key_function(&mq, &topic).await;
}

#[tokio::test]
async fn native_messages_of_pulsar_need_a_key_function() {
    let (mq, topic) = (connect(&Broker::Pulsar.toml()).await, unique("native"));
    mq.declare(&topic, "g").await.unwrap();
    python(&topic, "send", json!({ "messages": [{ "body": "1" }, { "body": "1" }] })).await;
    copies_without_an_id_are_refused_until_there_is_a_key_function(&mq, &topic).await;
}

#[tokio::test]
async fn native_messages_of_amqp_need_a_key_function() {
    let host = VirtualHost::create();
    let mq = connect(&host.toml()).await;
    mq.declare("t", "g").await.unwrap();
    let publish = json!(["publish", { "exchange": "anymq", "routing_key": "t", "body": "1" }]);
    host.pika(json!([publish, publish])).await;
    copies_without_an_id_are_refused_until_there_is_a_key_function(&mq, "t").await;
}
