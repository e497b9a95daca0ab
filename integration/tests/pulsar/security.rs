//! TLS and tokens, on a broker of the test's own.

use anymq_core::{Backend, ErrorKind};
use anymq_integration::{Broker, private::PrivateBroker};
use anymq_pulsar::PulsarBackend;
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn a_secured_broker_serves_the_right_credentials_and_all_others_are_an_auth_error() {
    let broker = PrivateBroker::setup(Broker::Pulsar).mutual_tls().start().await;
    let secrets = broker.secrets();
    let tls =
        |ca_file| json!({"ca_file": ca_file, "cert_file": secrets.cert_file, "key_file": secrets.key_file});
    let right = json!({"url": broker.url(), "token": secrets.token, "tls": tls(&secrets.ca_file)});

    let (queue, spec) = (connect_with(settings(right.clone())).await, fresh_group());
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(500)).await;
    assert_eq!(take(&*consumer, 500).await.len(), 500);

    let mut with_admin = right.clone();
    with_admin["admin_url"] = json!(broker.admin_url());
    assert!(connect_with(settings(with_admin.clone())).await.cluster_risks().await.unwrap().is_empty());
    with_admin["admin_tls"] = tls(&secrets.wrong_ca_file);
    let error = connect_with(settings(with_admin)).await.cluster_risks().await.unwrap_err();
    assert!(error.message().contains("certificate"), "{error}");

    for (key, value, says) in [
        ("token", json!("not-the-s3cret"), "`token`"),
        ("token", json!(null), "`token`"),
        ("tls", tls(&secrets.wrong_ca_file), "`tls.ca_file`"),
        ("tls", json!({"ca_file": secrets.ca_file}), "`tls.cert_file`"),
        ("url", json!(broker.wrong_host_url()), "the host in `url`"),
    ] {
        let mut wrong = right.clone();
        wrong[key] = value;
        let error = failure(PulsarBackend::default().connect(&settings(wrong)).await);
        assert_eq!(error.kind(), ErrorKind::Auth, "{error}");
        assert!(error.message().contains(says) && !format!("{error:?}").contains("s3cret"), "{error}");
    }
}
