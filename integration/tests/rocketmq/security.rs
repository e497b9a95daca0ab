//! TLS and access control.

use anymq_core::ErrorKind;
use anymq_integration::{Broker, private::PrivateBroker};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_secured_broker_takes_the_right_keys_and_certificates_and_no_others() {
    let broker = PrivateBroker::setup(Broker::RocketMq).mutual_tls().start().await;
    let secrets = broker.secrets();
    let tls =
        json!({ "ca_file": secrets.ca_file, "cert_file": secrets.cert_file, "key_file": secrets.key_file });
    let right = json!({ "url": broker.url(), "username": secrets.username, "password": secrets.password, "tls": tls });

    let (rocket, spec) = (Rocket::connect(&settings(right.clone())).await.unwrap(), group("secure"));
    let consumer = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), numbered(0..9)).await;
    assert_eq!(sorted(numbers(&handle(&*consumer, 9).await)), Vec::from_iter(0..9));
    consumer.close().await.unwrap();
    assert_eq!(rocket.backlog(&spec).await, 0);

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
}
