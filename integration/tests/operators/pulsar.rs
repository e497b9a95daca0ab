use std::time::Duration;

use anymq::{ErrorKind, HandlerError, Mq, QueueMessage};
use anymq_integration::{Broker, private::PrivateBroker, program::*, unique};
use anymq_testkit::eventually;
use serde_json::{Value, json};

use crate::pulsar::support::{admin, admin_url};

/// A connection to a namespace of its own, and the admin path of that.
async fn with_policies(policies: Value) -> (Mq, String) {
    let namespace = unique("operated");
    admin("PUT", &format!("namespaces/public/{namespace}"), &policies.to_string()).await;
    let toml = format!("timeouts.admin = '5s'\n{}namespace = {namespace:?}", Broker::Pulsar.toml());
    (connect(&toml).await, format!("persistent/public/{namespace}"))
}

#[tokio::test]
async fn a_dead_letter_is_kept_although_its_subscription_was_removed() {
    let (mq, topics) = with_policies(json!({})).await;
    let member = mq.subscribe("t", "g").limit(1).start(async |_| Err(HandlerError::permanent("no")));
    let member = member.await.unwrap();
    admin("DELETE", &format!("{topics}/t..g.dlq/subscription/hold"), "").await;

    mq.publish("t", "bad").await.unwrap();
    member.closed().await.unwrap();
    assert_eq!(mq.dead_letters("t", "g").list().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_member_keeps_attaching_to_the_idle_subscriptions_of_its_group() {
    let (mq, topics) = with_policies(json!({})).await;
    let _member = Reader::start(mq.subscribe("t", "g")).await;
    for (topic, subscription) in [("t..g.dlq", "hold"), ("t..g.group", "setting")] {
        admin("DELETE", &format!("{topics}/{topic}/subscription/{subscription}"), "").await;
    }
    for (topic, subscription) in [("t..g.dlq", "hold"), ("t..g.group", "setting")] {
        let path = format!("{topics}/{topic}/subscriptions");
        eventually("it is attached again", || async {
            admin("GET", &path, "").await == json!([subscription])
        })
        .await;
    }
}

#[tokio::test]
async fn a_paused_member_whose_subscription_was_deleted_reports_that_and_reads_what_is_retained() {
    let (mq, topics) = with_policies(json!({})).await;
    mq.declare("t", "other").await.unwrap();
    let member = Reader::start(mq.subscribe("t", "g")).await;
    member.subscription.pause();
    let stats = format!("{topics}/t/stats");
    let has_left =
        || async { admin("GET", &stats, "").await["subscriptions"]["g"]["consumers"] == json!([]) };
    eventually("it has left", has_left).await;

    admin("DELETE", &format!("{topics}/t/subscription/g"), "").await;
    mq.publish("t", "meanwhile").await.unwrap();
    member.subscription.resume();
    member.gets(["meanwhile"]).await;
    member.reports_a_loss().await;
}

#[tokio::test]
async fn a_subscription_that_was_deleted_while_no_member_ran_reads_what_is_retained() {
    let (mq, topics) = with_policies(json!({})).await;
    for group in ["other", "g"] {
        mq.declare("t", group).await.unwrap();
    }
    admin("DELETE", &format!("{topics}/t/subscription/g"), "").await;
    mq.publish("t", "meanwhile").await.unwrap();

    let member = Reader::start(mq.subscribe("t", "g")).await;
    member.gets(["meanwhile"]).await;
    member.reports_a_loss().await;
}

#[tokio::test]
async fn a_topic_that_is_deleted_under_its_readers_is_read_again() {
    let (mq, topics) = with_policies(json!({})).await;
    let member = Reader::start(mq.subscribe("t", "g")).await;
    let listener = Reader::start(mq.broadcast("t")).await;
    admin("DELETE", &format!("{topics}/t?force=true"), "").await;

    mq.publish("t", "at once").await.unwrap();
    member.gets(["at once"]).await;
    listener.reports_a_loss().await;
    eventually("both have subscribed again", || async { mq.health().await.is_ok() }).await;
    mq.publish("t", "later").await.unwrap();
    listener.gets(["later"]).await;
}

#[tokio::test]
async fn a_limit_on_consumers_is_not_taken_for_a_declared_group() {
    let (mq, _) = with_policies(json!({ "max_consumers_per_topic": 1 })).await;
    let _member = Reader::start(mq.subscribe("t", "a")).await;
    let refusal = mq.declare("t", "b").await.unwrap_err();
    assert!(refusal.message().contains("limit"), "{refusal}");
}

#[tokio::test]
async fn a_limit_on_subscriptions_is_not_taken_for_a_missing_topic() {
    let (mq, topics) = with_policies(json!({ "max_subscriptions_per_topic": 1 })).await;
    mq.declare("t", "a").await.unwrap();
    mq.remove_group("t", "a").await.unwrap();
    assert_eq!(admin("GET", &format!("{topics}/t/subscriptions"), "").await, json!([]));
}

#[tokio::test]
async fn what_a_policy_refuses_is_named_at_once() {
    let delays = json!({ "active": true, "tickTime": 1000, "maxDeliveryDelayInMillis": 5000 });
    let (mq, _) = with_policies(json!({ "delayed_delivery_policies": delays })).await;
    let delayed = QueueMessage::text("x").with_delay(Duration::from_secs(60));
    assert_eq!(mq.publish("t", delayed).await.unwrap_err().kind(), ErrorKind::InvalidMessage);

    let (mq, _) = with_policies(json!({ "encryption_required": true })).await;
    let refusal = mq.publish("t", "x").await.unwrap_err();
    assert!(!refusal.may_be_stored() && refusal.message().contains("encrypt"), "{refusal}");
}

#[tokio::test]
async fn a_delay_beyond_the_ttl_is_refused_and_the_policy_is_named() {
    let namespace = unique("operated");
    admin("PUT", &format!("namespaces/public/{namespace}"), r#"{"message_ttl_in_seconds":30}"#).await;
    let mq = connect(&format!(
        "{}namespace = {namespace:?}\nadmin_url = {:?}",
        Broker::Pulsar.toml(),
        admin_url()
    ))
    .await;
    mq.declare("t", "g").await.unwrap();

    let delayed = |seconds| QueueMessage::text("x").with_delay(Duration::from_secs(seconds));
    let refusal = mq.publish("t", delayed(180)).await.unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::InvalidMessage && refusal.message().contains("messageTTL"),
        "{refusal}"
    );
    mq.publish("t", delayed(20)).await.unwrap();
    assert_eq!(mq.status("t", "g").await.unwrap().backlog(), 1);
    assert!(mq.cluster_risks().await.unwrap().concat().contains("after 30s"));
}

#[tokio::test]
async fn a_member_reports_what_the_ttl_took() {
    let broker = PrivateBroker::setup(Broker::Pulsar)
        .setting("ttlDurationDefaultInSeconds", 1)
        .setting("messageExpiryCheckIntervalInMinutes", 1)
        .setting("statsUpdateInitialDelayInSecs", 0)
        .setting("statsUpdateFrequencyInSecs", 21)
        .start()
        .await;
    let mq = connect(&broker.toml()).await;
    let member = Reader::start(mq.subscribe("t", "g")).await;
    mq.publish("t", QueueMessage::text("x").with_delay(Duration::from_secs(3600))).await.unwrap();
    eventually("it has expired", || async { mq.status("t", "g").await.unwrap().backlog() == 0 }).await;
    member.reports_a_loss().await;
}
