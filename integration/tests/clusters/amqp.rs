//! RabbitMQ's cluster.

use std::time::Duration;

use anymq::{ErrorKind, QueueMessage};
use anymq_integration::{Broker, driver::eventually, private::Cluster};

use super::{connect, distinct, serve_echo, works};

#[tokio::test]
async fn work_goes_on_while_nodes_are_down_and_a_queue_without_a_leader_is_not_taken_for_empty() {
    let cluster = Cluster::start(Broker::Amqp).await;
    let toml = cluster.toml().await;
    let mq = connect(&toml).await;
    assert_eq!(mq.cluster_risks().await.unwrap(), [""; 0]);
    // One host does not show that there is a cluster, but the admin API does.
    let classic =
        connect(&toml.replace("quorum", "classic").replace(",127.0.0.2:5682,127.0.0.2:5683", "")).await;
    assert!(classic.cluster_risks().await.unwrap().concat().contains("`backends.amqp.queue_type"));

    classic.declare("legacy", "g").await.unwrap();
    eventually(async || mq.cluster_risks().await.unwrap().concat().contains(r#"groups of "legacy..g""#))
        .await;

    // Both connect to the first node, which so gets the inbox, the broadcast and the leaders of the ladder.
    let _server = serve_echo(&mq).await;
    let _broadcast = mq.broadcast("orders").start(async |_| Ok(())).await.unwrap();
    mq.declare("orders", "billing").await.unwrap();
    works(&mq).await;
    let delayed = QueueMessage::text("delayed").with_delay(Duration::from_secs(5));
    classic.publish("orders", delayed).await.unwrap();
    cluster.run(&["kill", "rabbit1"]).await;

    works(&mq).await;
    mq.publish("orders", "meanwhile").await.unwrap();
    assert_eq!(distinct(&mq, "orders", "billing", 2).await, ["delayed".into(), "meanwhile".into()].into());

    let impatient = connect(&format!("{toml}[timeouts]\nadmin = \"3s\"\n")).await;
    mq.declare("audit", "all").await.unwrap();
    mq.publish("audit", "waiting").await.unwrap();
    eventually(async || impatient.status("audit", "all").await.is_ok_and(|status| status.backlog() == 1))
        .await;
    cluster.run(&["kill", "rabbit3"]).await;
    eventually(async || match impatient.status("audit", "all").await {
        Ok(status) => {
            assert_eq!(status.backlog(), 1);
            false
        }
        Err(error) => matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout),
    })
    .await;
}

#[tokio::test]
#[ignore = "it takes a cluster of its own; run `integration/soak clusters`"]
async fn queues_that_have_lost_a_replica_are_named_until_they_have_it_back() {
    let cluster = Cluster::start(Broker::Amqp).await;
    let mq = connect(&cluster.toml().await).await;
    mq.declare("orders", "billing").await.unwrap();
    cluster.run(&["drain", "rabbit3"]).await;
    eventually(async || mq.cluster_risks().await.unwrap().concat().contains(r#"give "orders..billing""#))
        .await;
    cluster.run(&["add", "rabbit3"]).await;
    eventually(async || mq.cluster_risks().await.unwrap().is_empty()).await;
}
