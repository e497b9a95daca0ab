//! Kafka's cluster.

use std::time::Duration;

use anymq::QueueMessage;
use anymq_integration::{Broker, private::Cluster};

use super::{connect, distinct, numbers, serve_echo, works};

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
    mq.declare("fragile", "readers").await.unwrap();

    cluster.run(&["stop", "kafka1"]).await;
    works(&mq).await;
    assert_eq!(distinct(&mq, "orders", "billing", 3).await.len(), 3);
    assert_eq!(mq.status("orders", "billing").await.unwrap().dead_letters(), 0);

    let newcomer = connect(&toml).await;
    newcomer.publish_all("fragile", numbers(20)).await.into_result().unwrap();
    assert_eq!(distinct(&newcomer, "fragile", "readers", 20).await, numbers(20).collect());
}
