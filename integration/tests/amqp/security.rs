//! TLS and credentials.

use anymq_core::ErrorKind;
use anymq_integration::{Broker, private::PrivateBroker};
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn a_secured_broker_takes_the_right_secrets_and_each_wrong_one_fails_at_once() {
    let broker = PrivateBroker::setup(Broker::Amqp).mutual_tls().start().await;
    let secrets = broker.secrets();
    let tls =
        json!({ "ca_file": secrets.ca_file, "cert_file": secrets.cert_file, "key_file": secrets.key_file });
    let right = json!({ "url": broker.url(), "username": secrets.username, "password": secrets.password, "tls": tls });

    let (client, spec) = (Client::with(settings(right.clone())).await, group("secure"));
    let consumer = client.subscribe(&spec).await;
    let large = vec![7; 900_000];
    client.send(spec.topic(), [large.clone()]).await;
    assert!(next(&*consumer).await.body() == large);
    client.finish().await;

    for (key, value, kind, why) in [
        ("/password", json!("not-it"), ErrorKind::Auth, "`password`"),
        ("/tls/ca_file", json!(secrets.wrong_ca_file), ErrorKind::Auth, "TLS"),
        ("/tls", json!({ "ca_file": secrets.ca_file }), ErrorKind::Auth, "TLS"),
        ("/url", json!(broker.wrong_host_url()), ErrorKind::Auth, "host name"),
        ("/tls/key_file", json!(secrets.cert_file), ErrorKind::Config, "`tls.key_file`"),
        ("/url", json!(broker.url().replace("%2f", "nowhere")), ErrorKind::Config, "virtual host"),
    ] {
        let mut wrong = right.clone();
        *wrong.pointer_mut(key).unwrap() = value;
        let error = Client::try_with(settings(wrong)).await.err().expect(key);
        let shown = format!("{error:?}");
        assert!(error.kind() == kind && shown.contains(why), "{key}: {shown}");
        assert!(!shown.contains(&secrets.password) && !shown.contains("not-it"), "{shown}");
    }
}
