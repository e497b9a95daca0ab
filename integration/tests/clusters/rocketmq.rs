//! RocketMQ's cluster.

use std::sync::Arc;

use anymq::Delivery;
use anymq_integration::{Broker, driver::eventually, private::Cluster};
use parking_lot::Mutex;

use super::{connect, distinct, numbers, serve_echo, works};

#[tokio::test]
#[ignore = "the cluster takes minutes on two cores; run `integration/soak clusters`"]
async fn a_silent_replica_group_stops_no_other_and_a_drained_one_gets_nothing() {
    let cluster = Cluster::start(Broker::RocketMq).await;
    let toml = cluster.toml().await;
    let mq = connect(&toml).await;
    assert_eq!(mq.cluster_risks().await.unwrap(), [""; 0]);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    let note = move |delivery: Delivery| {
        record.lock().push(delivery.into_message());
        async { Ok(()) }
    };
    let _billing = mq.subscribe("orders", "billing").start(note).await.unwrap();
    mq.declare("orders", "audit").await.unwrap();
    mq.declare("drained", "readers").await.unwrap();
    let _server = serve_echo(&mq).await;
    works(&mq).await;

    cluster.run(&["ctl", "wipeWritePerm", "-b", "broker-b"]).await;
    connect(&toml).await.publish_all("drained", numbers(40)).await.into_result().unwrap();
    cluster.run(&["ctl", "addWritePerm", "-b", "broker-b"]).await;

    for node in ["b1", "b2"] {
        cluster.run(&["freeze", node]).await;
    }
    let newcomer = connect(&toml).await;
    assert_eq!(distinct(&newcomer, "drained", "readers", 40).await, numbers(40).collect());
    for publisher in [&mq, &newcomer] {
        publisher.publish_all("orders", numbers(20)).await.into_result().unwrap();
    }
    eventually(async || seen.lock().len() >= 40).await;
    assert_eq!(distinct(&newcomer, "orders", "audit", 20).await, numbers(20).collect());
    newcomer.publish("new", "x").await.unwrap();
    newcomer.health().await.unwrap();
}
