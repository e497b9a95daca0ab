//! Joining what exists: namespaces, physical names and partitions.

use anymq_core::{ErrorKind, Inbound, QueueMessage, Resource, Topic, settings::Section};
use anymq_integration::unique;
use serde_json::json;

use super::support::*;

async fn partition(topic: &Topic, count: u32) {
    admin("PUT", &path(topic, "partitions"), &count.to_string()).await;
}

#[tokio::test]
async fn a_topic_and_its_derived_topics_live_under_the_configured_names() {
    let (tenant, clusters) = (unique("tenant"), admin("GET", "clusters", "").await);
    admin("PUT", &format!("tenants/{tenant}"), &json!({"allowedClusters": clusters}).to_string()).await;
    admin("PUT", &format!("namespaces/{tenant}/eu"), "").await;
    let physical = format!("persistent://{tenant}/eu/Orders:v2");
    python(&physical, "receive", json!({"subscription": "legacy.billing", "count": 0})).await;
    python(&physical, "send", json!({"messages": [{"body": "7"}]})).await;

    let table = json!({"namespace": "eu", "topic": "Orders:v2", "groups": {"billing": "legacy.billing"}});
    let settings = settings(json!({"tenant": tenant})).with_topic("orders", Section::new(table));
    let queue = connect_with(settings.with_create_topics(false)).await;
    let spec = group(&Topic::new("orders").unwrap(), "billing");
    assert_eq!(numbers(&take(&*queue.subscribe(&spec).await.unwrap(), 1).await), [7]);
    declare(&queue, &spec.dead_letters().unwrap()).await.unwrap();
    queue.declare(&Resource::Topic(spec.topic().control())).await.unwrap();
    let topics = admin("GET", &format!("persistent/{tenant}/eu"), "").await;
    for suffix in ["..billing.dlq", "..ctl", "..legacy.billing.group"] {
        assert!(topics.as_array().unwrap().contains(&format!("{physical}{suffix}").into()), "{topics}");
    }
}

#[tokio::test]
async fn a_missing_namespace_names_the_keys_to_change() {
    let (queue, spec) = (connect_with(settings(json!({"namespace": unique("none")}))).await, fresh_group());
    let published = try_publish(&queue, spec.topic(), numbered(1)).await.remove(0);
    for error in [failure(queue.subscribe(&spec).await), failure(published)] {
        assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
        assert!(error.message().contains("`namespace`"), "{error}");
    }
}

#[tokio::test]
async fn without_topic_creation_a_topic_is_missing_until_someone_makes_it() {
    let queue = connect_with(settings(json!({})).with_create_topics(false)).await;
    for partitions in [0, 2] {
        let spec = fresh_group();
        let published = try_publish(&queue, spec.topic(), numbered(1)).await.remove(0);
        let declared = queue.declare(&Resource::Topic(spec.topic().clone())).await;
        for error in [failure(published), failure(declared), failure(queue.subscribe(&spec).await)] {
            assert_eq!(error.kind(), ErrorKind::NotFound);
            assert!(error.message().contains("create_topics"), "{error}");
        }
        match partitions {
            0 => _ = admin("PUT", &format!("persistent/public/default/{}", spec.topic()), "").await,
            count => partition(spec.topic(), count).await,
        }
        let consumer = queue.subscribe(&spec).await.unwrap();
        publish(&queue, spec.topic(), numbered(1)).await;
        assert_eq!(numbers(&take(&*consumer, 1).await), [0]);
    }
}

#[tokio::test]
async fn one_key_stays_on_one_partition_in_order_and_other_messages_spread() {
    let (queue, spec) = (connect().await, fresh_group());
    partition(spec.topic(), 4).await;
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(100).map(|message| message.with_key("hello"))).await;
    let taken = take(&*consumer, 100).await;
    assert_eq!(numbers(&taken), Vec::from_iter(0..100));
    ack(&*consumer, taken);
    consumer.close().await.unwrap();

    publish(&queue, spec.topic(), numbered(8)).await;
    let stats = admin("GET", &path(spec.topic(), "partitioned-stats"), "").await;
    let stored = [0, 1, 2, 3].map(|index| {
        &stats["partitions"][format!("persistent://public/default/{}-partition-{index}", spec.topic())]["msgInCounter"]
    });
    assert_eq!(stored, [2, 2, 102, 2]);
    assert_eq!(queue.backlog(&spec).await.unwrap(), 8);
    assert_eq!(take_all(&*queue.browse(&spec).await.unwrap()).await.len(), 8);
    queue.remove(&Resource::Group(spec.clone())).await.unwrap();
    assert_eq!(failure(queue.backlog(&spec).await).kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn added_partitions_make_a_consumer_subscribe_again_and_nothing_is_lost() {
    let (queue, spec) = (connect().await, fresh_group());
    partition(spec.topic(), 2).await;
    let consumer = queue.subscribe(&spec).await.unwrap();
    admin("POST", &path(spec.topic(), "partitions"), "4").await;
    publish(&queue, spec.topic(), [QueueMessage::text("5").with_key("hello")]).await;
    let error = tokio::time::timeout(PATIENCE, consumer.receive(1)).await.unwrap().unwrap_err();
    assert!(error.is_temporary(), "{error}");
    consumer.close().await.unwrap();
    assert_eq!(numbers(&take(&*queue.subscribe(&spec).await.unwrap(), 1).await), [5]);
}

#[tokio::test]
async fn a_partition_that_moves_takes_back_only_its_own_messages() {
    let (queue, spec) = (connect().await, fresh_group());
    partition(spec.topic(), 4).await;
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(8)).await;
    let held: Vec<_> = take(&*consumer, 8).await.into_iter().map(Inbound::into_parts).collect();

    admin("PUT", &format!("persistent/public/default/{}-partition-2/unload", spec.topic()), "").await;
    let mut repeated = numbers(&take(&*consumer, 2).await);
    repeated.sort();
    let lost = held.iter().filter(|(_, token)| token.lease().is_revoked());
    let mut lost: Vec<usize> =
        lost.map(|(message, _)| message.decode_text().unwrap().parse().unwrap()).collect();
    lost.sort();
    assert_eq!(repeated, lost);
    publish(&queue, spec.topic(), numbered(40)).await;
    take(&*consumer, 40).await;
}

#[tokio::test]
async fn a_partition_that_takes_no_messages_fails_only_its_own_keys() {
    let (queue, spec) = (connect().await, fresh_group());
    partition(spec.topic(), 2).await;
    declare(&queue, &spec).await.unwrap();
    admin("POST", &format!("persistent/public/default/{}-partition-1/terminate", spec.topic()), "").await;

    publish(&queue, spec.topic(), numbered(10)).await;
    let keyed = numbered(20).enumerate().map(|(key, message)| message.with_key(key.to_string()));
    let confirmed =
        try_publish(&queue, spec.topic(), keyed).await.iter().filter(|receipt| receipt.is_ok()).count();
    assert_eq!(confirmed, 10);
}
