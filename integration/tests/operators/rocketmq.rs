use anymq::ErrorKind;
use anymq_integration::{Broker, program::*, unique};
use anymq_testkit::eventually;

use crate::rocketmq::support::Peer;

#[tokio::test]
async fn a_topic_that_is_made_again_is_read_from_its_start() {
    let (toml, topic) = (Broker::RocketMq.toml() + "partitions = 1", unique("operated"));
    let mq = connect(&toml).await;
    let member = Reader::start(mq.subscribe(&topic, "g")).await;
    let listener = Reader::start(mq.broadcast(&topic)).await;
    publish_all(&mq, &topic, &bodies("old", 10)).await;
    member.gets(bodies("old", 10)).await;
    listener.gets(bodies("old", 10)).await;

    let operator = connect(&toml).await;
    operator.remove_topic(&topic).await.unwrap();
    publish_all(&operator, &topic, &bodies("new", 30)).await;
    member.gets(bodies("new", 30)).await;
    member.reports_a_loss().await;
    listener.reports_a_loss().await;
}

#[tokio::test]
async fn a_member_outlasts_a_time_in_which_its_group_may_not_consume() {
    let (mq, topic) = (connect(&Broker::RocketMq.toml()).await, unique("operated"));
    let member = Reader::start(mq.subscribe(&topic, "g")).await;

    let mut operator = Peer::start("suspend", &[&format!("{topic}||g")]);
    operator.next().await;
    publish_all(&mq, &topic, &bodies("m", 8)).await;
    let names_the_cause =
        || async { mq.health().await.is_err_and(|error| error.message().contains("consumeEnable")) };
    eventually("health names the cause", names_the_cause).await;
    operator.finish().await;
    member.gets(bodies("m", 8)).await;
    eventually("it is healthy", || async { mq.health().await.is_ok() }).await;
}

#[tokio::test]
async fn a_group_that_was_deleted_while_no_member_ran_skips_nothing() {
    let (mq, topic) = (connect(&Broker::RocketMq.toml()).await, unique("operated"));
    mq.declare(&topic, "g").await.unwrap();
    publish_all(&mq, &topic, &bodies("m", 6)).await;
    Peer::start("delete", &[&format!("{topic}||g")]).finish().await;

    let later = connect(&Broker::RocketMq.toml()).await;
    let member = Reader::start(later.subscribe(&topic, "g")).await;
    member.gets(bodies("m", 6)).await;
    member.reports_a_loss().await;
}

#[tokio::test]
async fn a_group_whose_settings_were_replaced_is_still_known() {
    let (mq, topic) = (connect(&Broker::RocketMq.toml()).await, unique("operated"));
    mq.declare(&topic, "g").ordered(true).await.unwrap();
    Peer::start("reset", &[&format!("{topic}||g")]).finish().await;
    assert_eq!(mq.declare(&topic, "g").await.unwrap_err().kind(), ErrorKind::Conflict);
}
