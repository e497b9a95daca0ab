//! TLS and SASL, on a broker that demands them.

use anymq_core::ErrorKind;
use anymq_integration::{Broker, private::PrivateBroker};
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn each_way_of_logging_in_works_and_each_wrong_one_is_an_auth_error() {
    let broker = PrivateBroker::start_secured(Broker::Kafka).await;
    let secrets = broker.secrets();
    let login = |key: &str, value: Value| {
        let mut table = json!({
            "url": broker.url(), "partitions": 1, "tls": { "ca_file": secrets.ca_file },
            "username": secrets.username, "password": secrets.password,
        });
        table[key] = value;
        table
    };
    let tls =
        json!({ "ca_file": secrets.ca_file, "cert_file": secrets.cert_file, "key_file": secrets.key_file });
    let by_certificate = json!({ "url": broker.client_certificate_url(), "tls": tls });
    let by_password =
        ["plain", "scram-sha-256", "scram-sha-512"].map(|name| login("sasl_mechanism", name.into()));
    for table in by_password.into_iter().chain([by_certificate]) {
        let (kafka, spec) = (Kafka::with(table).await, group("secured"));
        let member = kafka.subscribe(&spec).await;
        kafka.publish(spec.topic(), numbered(0..1)).await;
        assert_eq!(number(&handle(&*member, 1).await[0]), 0);
        member.close().await.unwrap();
        kafka.0.close().await.unwrap();
    }

    for table in [
        login("password", "not-the-password".into()),
        login("tls", json!({ "ca_file": secrets.wrong_ca_file })),
        login("url", broker.wrong_host_url().into()),
        json!({ "url": broker.client_certificate_url(), "tls": { "ca_file": secrets.ca_file } }),
    ] {
        let error = Kafka::connect(&settings(table)).await.err().unwrap();
        let shown = format!("{error:?}");
        assert_eq!(error.kind(), ErrorKind::Auth, "{shown}");
        assert!(!shown.contains(&secrets.password) && !shown.contains("not-the-password"), "{shown}");
    }
}
