//! TLS and access control.

use std::fs;

use anymq_core::{ErrorKind, QueueMessage};
use anymq_integration::{Broker, private::PrivateBroker};
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn a_secured_broker_takes_the_right_keys_and_certificates_and_no_others() {
    let broker = PrivateBroker::setup(Broker::RocketMq).mutual_tls().start().await;
    let secrets = broker.secrets();
    let ca_file = broker.folder().join("client-ca.pem");
    fs::copy(&secrets.ca_file, &ca_file).unwrap();
    let tls = json!({ "ca_file": ca_file, "cert_file": secrets.cert_file, "key_file": secrets.key_file });
    let right = json!({ "url": broker.url(), "username": secrets.username, "password": secrets.password, "tls": tls });

    let (rocket, spec) = (Rocket::connect(&settings(right.clone())).await.unwrap(), group("secure"));
    let consumer = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), numbered(0..9)).await;
    assert_eq!(sorted(numbers(&handle(&*consumer, 9).await)), Vec::from_iter(0..9));
    consumer.close().await.unwrap();
    assert_eq!(rocket.backlog(&spec).await, 0);

    // Frames of many TLS records go both ways.
    let large = |number: usize| QueueMessage::text(number.to_string()).with_header("pad", "x".repeat(30_000));
    let consumer = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), (0..100).map(large).collect()).await;
    assert_eq!(sorted(numbers(&handle(&*consumer, 100).await)), Vec::from_iter(0..100));
    consumer.close().await.unwrap();

    let mistakes = [
        ("/password", json!("not-the-secret-key")),
        ("/username", json!("nobody")),
        ("/tls/ca_file", json!(secrets.wrong_ca_file)),
        ("/url", json!(broker.wrong_host_url())),
    ];
    for (key, value) in mistakes {
        let mut table: Value = right.clone();
        *table.pointer_mut(key).unwrap() = value;
        let error = Rocket::refusal(&settings(table)).await;
        let shown = format!("{error:?}");
        assert_eq!(error.kind(), ErrorKind::Auth, "{key}: {shown}");
        assert!(!shown.contains(&secrets.password) && !shown.contains("not-the-secret-key"), "{shown}");
    }

    // Each new socket reads the files again, and a consumer has sockets of its own.
    fs::copy(&secrets.wrong_ca_file, &ca_file).unwrap();
    assert_eq!(rocket.0.subscribe(&spec).await.err().map(|error| error.kind()), Some(ErrorKind::Auth));
    fs::copy(&secrets.ca_file, &ca_file).unwrap();
    let consumer = rocket.subscribe(&spec).await;

    broker.kill().await;
    assert_eq!(failure(&*consumer).await.kind(), ErrorKind::Unavailable);
    let error = rocket.try_publish(spec.topic(), numbered(0..1)).await.remove(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
}
