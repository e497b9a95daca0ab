//! Kafka's cluster.

use std::{collections::BTreeSet, time::Duration};

use anymq::{Mq, QueueMessage};
use anymq_integration::{Broker, driver::PATIENCE, private::Cluster};
use futures::StreamExt;
use tokio::{sync::watch, time::timeout};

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

/// A cluster that elects a leader which lacks records when it has no other, and the settings for it.
async fn unclean_cluster() -> (Cluster, String) {
    let settings = "unclean.leader.election.enable=true\nunclean.leader.election.interval.ms=1000\nmin.insync.replicas=1";
    let cluster = Cluster::start_with(Broker::Kafka, settings).await;
    // Six partitions of two replicas each cover every pair of the three brokers.
    let toml = format!("{}replication = 2\npartitions = 6\n", cluster.toml().await);
    (cluster, toml)
}

async fn publish_orders(mq: &Mq, era: &str, count: usize) -> BTreeSet<String> {
    let texts: BTreeSet<_> = numbers(count).map(|number| format!("{era} {number}")).collect();
    let messages = texts.iter().map(|text| QueueMessage::text(text).with_key(text));
    mq.publish_all("orders", messages).await.into_result().unwrap();
    texts
}

#[tokio::test]
#[ignore = "it takes a cluster of its own; run `integration/soak clusters`"]
async fn after_an_unclean_election_a_new_member_skips_nothing_that_replaced_what_was_read() {
    let (cluster, toml) = unclean_cluster().await;
    let mq = connect(&toml).await;
    let publish = async |era, count| publish_orders(&mq, era, count).await;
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

#[tokio::test]
#[ignore = "it takes a cluster of its own; run `integration/soak clusters`"]
async fn a_member_that_is_behind_at_an_unclean_election_skips_nothing_that_the_log_has_kept() {
    let (cluster, toml) = unclean_cluster().await;
    // A member that lost its session would start over from its commit, and so hide the fault.
    let mq = connect(&format!("{toml}session_timeout = '3m'\n")).await;
    let (gate, _) = watch::channel(false);
    // Its handlers wait for the gate. It gives the texts that they have started on, and those that they have finished.
    let join = async |group, concurrency| {
        let (started, finished) = (watch::Sender::new(BTreeSet::new()), watch::Sender::new(BTreeSet::new()));
        let seen = (started.subscribe(), finished.subscribe());
        let gate = gate.clone();
        let member = mq.subscribe("orders", group).concurrency(concurrency).start(move |delivery| {
            let (mut gate, finished) = (gate.subscribe(), finished.clone());
            let text = delivery.message().decode_text().unwrap().to_owned();
            started.send_modify(|texts| _ = texts.insert(text.clone()));
            async move {
                gate.wait_for(|&is_open| is_open).await.unwrap();
                if delivery.is_lost() {
                    return Err("it will come again".into());
                }
                finished.send_modify(|texts| _ = texts.insert(text));
                Ok(())
            }
        });
        (member.await.unwrap(), seen)
    };
    // The first leaves the records in its client's queue, and the second holds them all unacked.
    let (_slow, (_, mut slow_finished)) = join("slow", 1).await;
    let (_wide, (mut wide_started, mut wide_finished)) = join("wide", 500).await;
    let mut kept = publish_orders(&mq, "first", 60).await;

    // What kafka1 then has alone is lost when kafka2 takes over from it.
    cluster.run(&["stop", "kafka2"]).await;
    wait_for_texts(&mut wide_started, &publish_orders(&mq, "doomed", 60).await).await;
    cluster.run(&["kill", "kafka1"]).await;
    cluster.run(&["start", "kafka2"]).await;
    let last = publish_orders(&mq, "last", 120).await;
    wait_for_texts(&mut wide_started, &last).await;

    gate.send_replace(true);
    kept.extend(last);
    tokio::join!(wait_for_texts(&mut slow_finished, &kept), wait_for_texts(&mut wide_finished, &kept));
}

async fn wait_for_texts(seen: &mut watch::Receiver<BTreeSet<String>>, wanted: &BTreeSet<String>) {
    if timeout(PATIENCE, seen.wait_for(|seen| seen.is_superset(wanted))).await.is_err() {
        panic!("skipped: {:?}", wanted - &seen.borrow());
    }
}
