//! Pulsar's cluster.

use anymq_integration::{Broker, private::Cluster};

use super::{assert_some_keys_go_on, connect, numbers};

#[tokio::test]
#[ignore = "the cluster takes minutes on two cores; run `integration/soak clusters`"]
async fn too_few_bookies_are_named_and_a_silent_broker_stops_no_other() {
    let cluster = Cluster::start(Broker::Pulsar).await;
    let mq = connect(&cluster.toml().await).await;
    assert_eq!(mq.cluster_risks().await.unwrap(), [""; 0]);
    cluster.run(&["ctl", "PUT", "persistent/public/default/keyed/partitions", "16"]).await;
    mq.publish_all("keyed", numbers(32)).await.into_result().unwrap();
    // Only its clients miss it, so it keeps its partitions.
    cluster.proxy("broker2").unwrap().stall();
    assert_some_keys_go_on(&mq, "keyed").await;

    for (ensemble, ack_quorum, says) in [(2, 1, "only one bookie"), (3, 2, "all of its 3 bookies")] {
        let policy = serde_json::json!({
            "bookkeeperEnsemble": ensemble, "bookkeeperWriteQuorum": 2, "bookkeeperAckQuorum": ack_quorum,
        });
        cluster.run(&["ctl", "POST", "namespaces/public/default/persistence", &policy.to_string()]).await;
        assert!(mq.cluster_risks().await.unwrap().concat().contains(says));
    }
}
