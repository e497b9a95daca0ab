//! Names, and topics that are missing or come and go.

use anymq_core::{ErrorKind, Group, GroupSpec, Resource, Start, Topic, settings::Section};
use anymq_integration::unique;
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn the_longest_names_and_those_that_rocketmq_reserves_work() {
    let rocket = Rocket::single().await;
    for name in [unique(&"n".repeat(187)), unique("rmq_sys_x"), "TBW102".into()] {
        let spec =
            GroupSpec::durable(Topic::new(&name).unwrap(), Group::new(&unique(&"g".repeat(19))).unwrap());
        for spec in [spec.dead_letters().unwrap(), spec] {
            let consumer = rocket.subscribe(&spec).await;
            rocket.publish(spec.topic(), numbered(0..1)).await;
            assert_eq!(numbers(&handle(&*consumer, 1).await), [0]);
        }
    }
}

#[tokio::test]
async fn without_create_topics_a_missing_topic_is_an_error_and_stays_missing() {
    let strict = Rocket::connect(&settings(json!({})).with_create_topics(false)).await.unwrap();
    let (rocket, spec) = (Rocket::new().await, group("strict"));
    let is_refused = async || {
        let error = strict.try_publish(spec.topic(), numbered(0..1)).await.remove(0).unwrap_err();
        assert!(error.message().contains("create_topics"), "{error}");
        assert_eq!(strict.0.subscribe(&spec).await.err().unwrap().kind(), ErrorKind::NotFound);
    };
    is_refused().await;
    strict.declare(&spec.dead_letters().unwrap()).await.unwrap();

    rocket.0.declare(&Resource::Topic(spec.topic().clone())).await.unwrap();
    let consumer = strict.subscribe(&spec).await;
    strict.publish(spec.topic(), numbered(0..1)).await;
    handle(&*consumer, 1).await;
    consumer.close().await.unwrap();

    // The publisher still knows the route, and the broker would create the topic by itself.
    rocket.remove_topic(spec.topic()).await;
    is_refused().await;
}

#[tokio::test]
async fn a_topic_that_another_process_removed_is_made_again_by_the_next_publish() {
    let (rocket, other, spec) = (Rocket::new().await, Rocket::new().await, group("again"));
    rocket.publish(spec.topic(), numbered(0..4)).await;
    other.remove_topic(spec.topic()).await;
    rocket.publish(spec.topic(), numbered(4..8)).await;
    let consumer = other.subscribe(&spec.with_start(Start::Earliest)).await;
    assert_eq!(sorted(numbers(&handle(&*consumer, 4).await)), [4, 5, 6, 7]);
}

#[tokio::test]
async fn one_foreign_group_on_two_topics_is_refused_and_a_group_for_each_reads_every_queue() {
    let specs = [group("orders"), group("refunds")];
    let mapped = |groups: [&str; 2]| {
        specs.iter().zip(groups).fold(settings(json!({})), |settings, (spec, theirs)| {
            settings.with_topic(spec.topic().as_str(), Section::new(json!({ "groups": { "g": theirs } })))
        })
    };
    let (first, second) = (unique("GID"), unique("GID"));
    let error = Rocket::refusal(&mapped([&first, &first])).await;
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(specs.iter().all(|spec| error.message().contains(spec.topic().as_str())), "{error}");

    let rocket = Rocket::connect(&mapped([&first, &second])).await.unwrap();
    let members = [rocket.subscribe(&specs[0]).await, rocket.subscribe(&specs[1]).await];
    for (spec, member) in specs.iter().zip(&members) {
        rocket.publish(spec.topic(), numbered(0..8)).await;
        assert_eq!(sorted(numbers(&handle(&**member, 8).await)), Vec::from_iter(0..8));
    }
}

#[tokio::test]
async fn one_member_reads_all_of_the_most_queues_that_a_topic_may_have() {
    let (rocket, spec) = (Rocket::with(json!({ "partitions": 256 })).await, group("wide"));
    let member = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), numbered(0..256)).await;
    assert_eq!(sorted(numbers(&handle(&*member, 256).await)), Vec::from_iter(0..256));
    member.close().await.unwrap();
    rocket.remove_topic(spec.topic()).await;
}

#[tokio::test]
async fn only_the_brokers_of_the_configured_cluster_count() {
    let connect = async |cluster| {
        let backend = anymq_rocketmq::RocketMqBackend::default();
        anymq_core::Backend::connect(&backend, &settings(serde_json::json!({ "cluster": cluster }))).await
    };
    connect("DefaultCluster").await.unwrap().close().await.unwrap();
    let error = connect("Other").await.err().unwrap();
    assert!(error.message().contains("`backends.rocketmq.cluster`"), "{error}");
}
