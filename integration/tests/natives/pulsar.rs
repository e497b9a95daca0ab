use anymq::{ErrorKind, QueueMessage};
use anymq_integration::{Broker, program::*, unique};
use serde_json::json;

use crate::pulsar::support::{admin, python};

#[tokio::test]
async fn a_message_in_chunks_comes_whole_and_is_acked_whole() {
    let (mq, topic) = (connect(&Broker::Pulsar.toml()).await, unique("native"));
    mq.declare(&topic, "g").await.unwrap();
    let messages = json!([{ "body": "abc", "repeat": 4_000_000 }, { "body": "small" }]);
    python(&topic, "send", json!({ "messages": messages, "chunks": true })).await;

    let reader = Reader::start(mq.subscribe(&topic, "g").limit(2)).await;
    reader.subscription.closed().await.unwrap();
    let mut sizes: Vec<_> = reader.seen.now().iter().map(|message| message.body().len()).collect();
    sizes.sort();
    assert_eq!(sizes, [5, 12_000_000]);
    assert!(reader.seen.now().iter().all(|message| message.headers().is_empty()));
    assert_eq!(mq.status(&topic, "g").await.unwrap().backlog(), 0);
}

#[tokio::test]
async fn an_encrypted_message_can_be_decrypted_after_a_retry_and_a_redrive() {
    let (mq, topic) = (connect(&Broker::Pulsar.toml()).await, unique("native"));
    let folder = tempfile::tempdir().unwrap();
    let keys = ["public.pem", "private.pem"].map(|name| folder.path().join(name));
    let openssl = || std::process::Command::new("openssl");
    assert!(openssl().args(["genrsa", "-out"]).arg(&keys[1]).output().unwrap().status.success());
    let public = openssl().args(["rsa", "-pubout", "-in"]).arg(&keys[1]).arg("-out").arg(&keys[0]).output();
    assert!(public.unwrap().status.success());
    mq.declare(&topic, "g").await.unwrap();
    mq.declare(&topic, "theirs").await.unwrap();
    let message = json!({ "body": "sealed", "partition_key": "p", "ordering_key": "o" });
    python(&topic, "send", json!({ "messages": [message], "compression": "LZ4", "keys": keys })).await;

    fail_and_redrive(&mq, &topic, "g").await;
    let seen = python(&topic, "receive", json!({ "subscription": "theirs", "count": 2, "keys": keys })).await;
    for field in ["body", "partition_key", "ordering_key"] {
        assert_eq!(seen[1][field], message[field], "{field}");
    }
}

#[tokio::test]
async fn a_topic_that_enforces_a_json_schema_takes_a_redrive_and_a_publish() {
    let namespace = unique("native");
    let policies = json!({ "schema_validation_enforced": true });
    admin("PUT", &format!("namespaces/public/{namespace}"), &policies.to_string()).await;
    let topic = format!("persistent://public/{namespace}/t");
    python(&topic, "send", json!({ "messages": [], "schema": true })).await;
    let mq = connect(&format!("{}namespace = {namespace:?}", Broker::Pulsar.toml())).await;
    mq.declare("t", "g").await.unwrap();
    mq.declare("t", "theirs").await.unwrap();
    python(&topic, "send", json!({ "messages": [{ "body": "native" }], "schema": true })).await;

    fail_and_redrive(&mq, "t", "g").await;
    mq.publish("t", QueueMessage::json(&json!({ "text": "ours" })).unwrap()).await.unwrap();
    assert_eq!(mq.publish("t", "no JSON").await.unwrap_err().kind(), ErrorKind::InvalidMessage);
    let seen =
        python(&topic, "receive", json!({ "subscription": "theirs", "count": 3, "schema": true })).await;
    let bodies: Vec<_> = seen.as_array().unwrap().iter().map(|message| &message["body"]).collect();
    assert_eq!(bodies, ["native", "native", "ours"]);
}
