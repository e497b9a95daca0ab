//! Kafka's cluster.

use std::{collections::BTreeSet, time::Duration};

use anymq::QueueMessage;
use anymq_integration::{Broker, driver::PATIENCE, private::Cluster};
use futures::StreamExt;
use tokio::time::timeout;

use super::{assert_some_keys_go_on, connect, distinct, numbers, serve_echo, works};

#[tokio::test]
async fn derived_topics_are_as_durable_as_theirs_and_a_partition_without_a_leader_stops_no_other() {
    let cluster = Cluster::start_with(Broker::Kafka, "default.replication.factor=1").await;
    let toml = cluster.toml().await;
    let mq = connect(&toml).await;
    assert!(mq.cluster_risks().await.unwrap().concat().contains("`backends.kafka.replication = 3`"));

    // Another makes these with three replicas. All that `mq` derives from them must survive a broker too.
    let careful = connect(&format!("{toml}replication = 3\n")).await;
    assert_eq!(careful.cluster_risks().await.unwrap(), [""; 0]);
    careful.declare("orders", "audit").await.unwrap();
    careful.declare("echo", "default").await.unwrap();
    mq.declare("orders", "billing").await.unwrap();
    let _server = serve_echo(&mq).await;
    works(&mq).await;
    // These wait in three tiers, which with one replica each would be on three brokers.
    let delayed = [1, 2, 5]
        .map(|seconds| QueueMessage::text(format!("in {seconds}")).with_delay(Duration::from_secs(seconds)));
    mq.publish_all("orders", delayed).await.into_result().unwrap();
    mq.subscribe("fragile", "readers").start(async |_| Ok(())).await.unwrap().close().await.unwrap();
    assert!(careful.cluster_risks().await.unwrap().concat().contains("'fragile' has one replica"));

    mq.publish_all("keyed", numbers(32)).await.into_result().unwrap();

    cluster.run(&["stop", "kafka1"]).await;
    works(&mq).await;
    assert_some_keys_go_on(&mq, "keyed").await;
    assert_eq!(distinct(&mq, "orders", "billing", 3).await.len(), 3);
    assert_eq!(mq.status("orders", "billing").await.unwrap().dead_letters(), 0);

    let newcomer = connect(&toml).await;
    newcomer.publish_all("fragile", numbers(20)).await.into_result().unwrap();
    assert_eq!(distinct(&newcomer, "fragile", "readers", 20).await, numbers(20).collect());
}

#[tokio::test]
#[ignore = "it takes a cluster of its own; run `integration/soak clusters`"]
async fn after_an_unclean_election_a_new_member_skips_nothing_that_replaced_what_was_read() {
    let settings = "unclean.leader.election.enable=true\nunclean.leader.election.interval.ms=1000\nmin.insync.replicas=1";
    let cluster = Cluster::start_with(Broker::Kafka, settings).await;
    // Six partitions of two replicas each cover every pair of the three brokers.
    let toml = format!("{}replication = 2\npartitions = 6\n", cluster.toml().await);
    let mq = connect(&toml).await;
    let publish = async |era: &str, count| {
        let texts: BTreeSet<_> = numbers(count).map(|number| format!("{era} {number}")).collect();
        let messages = texts.iter().map(|text| QueueMessage::text(text).with_key(text));
        mq.publish_all("orders", messages).await.into_result().unwrap();
        texts
    };
    // Each call is a new member, which leaves once it has acked these.
    let read = async |mut wanted: BTreeSet<String>| {
        let member = connect(&toml).await;
        let mut deliveries = member.subscribe("orders", "billing").start_stream().await.unwrap();
        while !wanted.is_empty() {
            let Ok(delivery) = timeout(PATIENCE, deliveries.next()).await else {
                panic!("skipped: {wanted:?}")
            };
            let delivery = delivery.unwrap().unwrap();
            wanted.remove(delivery.message().decode_text().unwrap());
            delivery.ack();
        }
        drop(deliveries);
        member.shutdown().await.unwrap();
    };
    mq.declare("orders", "billing").await.unwrap();
    read(publish("first", 60).await).await;

    // What kafka1 then has alone is lost when kafka2 takes over from it.
    cluster.run(&["stop", "kafka2"]).await;
    read(publish("doomed", 60).await).await;
    cluster.run(&["kill", "kafka1"]).await;
    cluster.run(&["start", "kafka2"]).await;
    read(publish("last", 300).await).await;
}
