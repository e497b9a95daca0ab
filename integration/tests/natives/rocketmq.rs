use anymq_integration::{Broker, program::*, unique};
use anymq_testkit::eventually;

use crate::rocketmq::support::Peer;

#[tokio::test]
async fn a_retry_that_a_java_consumer_left_behind_is_counted_and_handled() {
    let (topic, group) = (unique("native"), unique("theirs"));
    let table = format!("[topics.{topic}.rocketmq]\ngroups = {{ g = {group:?} }}");
    let mq = connect(&(Broker::RocketMq.toml() + &table)).await;
    mq.declare(&topic, "g").await.unwrap();
    let sent = mq.publish(&topic, "again").await.unwrap();
    let mut java = Peer::start("put-off", &[&topic, &group]);
    java.next().await;
    java.finish().await;

    eventually("the retry is counted", || async { mq.status(&topic, "g").await.unwrap().backlog() == 1 })
        .await;
    let reader = Reader::start(mq.subscribe(&topic, "g").limit(1)).await;
    assert_eq!(reader.seen.at_least(1).await[0].message_id(), sent.message_id());
    reader.subscription.closed().await.unwrap();
    assert_eq!(mq.status(&topic, "g").await.unwrap().backlog(), 0);
}

#[tokio::test]
async fn in_a_group_with_a_java_consumer_its_retries_are_handled_whoever_owns_their_queue() {
    // Members are ranked by their ids. Java's start with a digit, and anymq's with the application's name.
    let in_group_as = async |app_id: &str| {
        let (topic, group) = (unique("native"), unique("theirs"));
        let table = format!("[topics.{topic}.rocketmq]\ngroups = {{ g = {group:?} }}");
        let mq = connect(&format!("app_id = {app_id:?}\n{}{table}", Broker::RocketMq.toml())).await;
        let reader = Reader::start(mq.subscribe(&topic, "g")).await;
        let mut java = Peer::start("put-off", &[&topic, &group]);
        let publishing = async {
            loop {
                mq.publish(&topic, anymq::QueueMessage::text("x")).await.unwrap();
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        };
        let handling = async {
            let id = java.next().await["properties"]["anymq-id"].as_str().unwrap().to_owned();
            let in_java = async { while java.next().await["properties"]["anymq-id"] != id.as_str() {} };
            let in_anymq =
                reader.seen.until("the retry", |seen| seen.iter().any(|message| message.message_id() == id));
            tokio::select! { () = in_java => {}, _ = in_anymq => {} }
        };
        tokio::select! { () = handling => {}, () = publishing => {} }
    };
    tokio::join!(in_group_as("0"), in_group_as("z"));
}

#[tokio::test]
async fn a_queue_stays_with_an_orderly_java_consumer_while_its_handler_runs() {
    let (topic, group) = (unique("native"), unique("java"));
    let joined = format!("partitions = 2\n[topics.{topic}.rocketmq]\ngroups = {{ g = {group:?} }}");
    let mq = connect(&(Broker::RocketMq.toml() + &joined)).await;
    mq.declare(&topic, "g").await.unwrap();
    // These keys have a queue each.
    for key in ["a", "b"] {
        mq.publish(&topic, anymq::QueueMessage::text(key).with_key(key)).await.unwrap();
    }
    let mut java = Peer::start("hold", &[&topic, &group]);
    java.next().await;
    java.next().await;

    let member = Reader::start(mq.subscribe(&topic, "g")).await;
    let waits = || async { mq.health().await.is_err_and(|error| error.message().contains("another member")) };
    anymq_testkit::eventually("the member is seen to wait", waits).await;
    assert_eq!(member.seen.now(), []);
    java.finish().await;
    mq.publish(&topic, "later").await.unwrap();
    member.gets(["later"]).await;
}
