//! Brokers that are missing, cut off, silent or killed.

use std::time::Duration;

use anymq_core::{ErrorKind, GroupSpec, Topic};
use anymq_integration::{
    Broker,
    private::{PrivateBroker, Proxy},
    program,
};
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn an_unreachable_name_server_is_named_and_another_stands_in() {
    let proxy = Proxy::start(&Broker::RocketMq.url()).await;
    let address = proxy.address().to_string();
    for fault in [Proxy::cut, Proxy::stall] {
        fault(&proxy);
        let alone = settings(json!({ "url": address })).with_connect_timeout(Duration::from_secs(2));
        let error = Rocket::refusal(&alone).await;
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.message().contains(&address) && error.message().contains("rocketmq.url"), "{error}");
    }
    proxy.cut();
    let rocket =
        Rocket::connect(&settings(json!({ "url": [address, Broker::RocketMq.url()] }))).await.unwrap();
    rocket.0.ping().await.unwrap();
}

/// One test for all three, since a broker takes long to start.
#[tokio::test]
async fn every_kind_of_outage_is_noticed_and_survived() {
    // This broker never writes its offsets to disk, and creates nothing unasked.
    let setup =
        PrivateBroker::setup(Broker::RocketMq).proxied().setting("flushConsumerOffsetInterval", 3_600_000);
    let broker = setup
        .setting("autoCreateSubscriptionGroup", false)
        .setting("autoCreateTopicEnable", false)
        .start()
        .await;
    let settings = settings(json!({ "url": broker.url(), "partitions": 1 }));
    let rocket = Rocket::connect(&settings).await.unwrap();
    let (spec, inbox) = (group("outage"), GroupSpec::broadcast(Topic::inbox(None, "outage").unwrap()));

    for (round, fault) in ["cut", "stall", "kill"].into_iter().enumerate() {
        let consumers = [rocket.subscribe(&spec).await, rocket.subscribe(&inbox).await];
        let mut held = Vec::new();
        for (consumer, topic) in consumers.iter().zip([spec.topic(), inbox.topic()]) {
            rocket.publish(topic, numbered(2 * round + 1..2 * round + 3)).await;
            // Nothing that was acked before an outage comes again, and what was held does.
            let expected = Vec::from_iter((2 * round).max(1)..2 * round + 3);
            let (messages, mut tokens) = take(&**consumer, expected.len()).await;
            assert_eq!(numbers(&messages), expected, "before the {fault}");
            held.extend(tokens.pop());
            tokens.into_iter().for_each(|token| consumer.ack(token));
        }
        match fault {
            "cut" => broker.proxy().cut(),
            "stall" => broker.proxy().stall(),
            _ => broker.kill().await,
        }
        for consumer in consumers {
            assert_eq!(failure(&*consumer).await.kind(), ErrorKind::Unavailable, "{fault}");
            // Whether the last acks arrived is left to chance.
            let _ = consumer.close().await;
        }
        assert!(held.iter().all(|token| token.lease().is_revoked()));
        // More failed connects than the client crate allows before it shuns an address for 30 s.
        for _ in 0..if fault == "stall" { 0 } else { 8 } {
            assert!(
                rocket.try_publish(spec.topic(), numbered(0..1)).await[0]
                    .as_ref()
                    .unwrap_err()
                    .is_temporary()
            );
            assert!(rocket.0.ping().await.unwrap_err().is_temporary());
        }
        match fault {
            "kill" => broker.restart().await,
            _ => broker.proxy().resume(),
        }
        rocket.0.ping().await.unwrap();
    }
    let consumer = rocket.subscribe(&spec).await;
    assert_eq!(numbers(&handle(&*consumer, 1).await), [6]);
    consumer.close().await.unwrap();
    eventually(async || broker.proxy().connections() <= 2).await;
    rocket.0.close().await.unwrap();
    eventually(async || broker.proxy().connections() == 0).await;
}

#[tokio::test]
async fn a_publish_that_gives_up_leaves_the_others_on_its_socket_alone() {
    let broker = PrivateBroker::setup(Broker::RocketMq).proxied().start().await;
    let mq = program::connect(&broker.toml()).await;
    for topic in ["patient", "hasty"] {
        mq.declare(topic, "g").await.unwrap();
        mq.publish(topic, "first").await.unwrap();
    }

    broker.proxy().stall();
    let patient = tokio::spawn(mq.publish("patient", "second").into_future());
    let given_up = mq.publish("hasty", "second").timeout(Duration::from_secs(4)).await.unwrap_err();
    assert_eq!(given_up.kind(), ErrorKind::Timeout, "{given_up}");
    broker.proxy().resume();
    patient.await.unwrap().unwrap();
    assert_eq!(mq.status("patient", "g").await.unwrap().backlog(), 2, "it was sent twice");
}

#[tokio::test]
async fn a_member_keeps_its_queues_while_the_broker_sheds_its_requests() {
    let broker = PrivateBroker::setup(Broker::RocketMq)
        .setting("pullMessageThreadPoolNums", 1)
        .setting("waitTimeMillsInPullQueue", 0)
        .proxied()
        .start()
        .await;
    let mq = program::connect(&(broker.toml() + "partitions = 64")).await;
    mq.declare("t", "g").await.unwrap();
    let bodies = program::bodies("m", 2000);
    mq.publish_all("t", bodies.clone()).await.into_result().unwrap();

    let member = program::Reader::start(mq.subscribe("t", "g")).await;
    member.seen.at_least(1).await;
    let connections = broker.proxy().accepted();
    member.seen.at_least(bodies.len()).await;
    assert_eq!(broker.proxy().accepted(), connections, "it has joined again");
}

#[tokio::test]
async fn a_commit_that_meets_a_dead_broker_is_settled_by_the_check() {
    use anymq_integration::program::{Reader, connect};
    let broker = PrivateBroker::start(Broker::RocketMq).await;
    let mq = connect(&broker.toml()).await;
    let reader = Reader::start(mq.subscribe("t", "g")).await;
    let (producer, _asked) = super::transactions::settling(&mq, "producers").await;
    let half = producer.begin("t", "yes").await.unwrap();
    broker.kill().await;
    let error = half.commit().await.unwrap_err();
    assert!(error.is_temporary() && error.message().contains("left to the broker's check"), "{error}");
    broker.restart().await;
    reader.gets(["yes"]).await;
}
