use anymq_integration::{Broker, peers, private::PrivateBroker, program::*};
use serde_json::json;

use super::{Refusals, Users, assert_names, run_each_role};

/// The user, the kind of resource, its name, and the operations. A name that ends in `*` is a prefix.
const RIGHTS: [(&str, &str, &str, &str); 13] = [
    ("publisher", "topic", "t", "write"),
    ("consumer", "topic", "t", "read"),
    ("consumer", "group", "t..g", "read"),
    ("consumer", "topic", "t..g.dlq", "write"),
    ("caller", "topic", "c", "write"),
    ("caller", "topic", "c..ctl", "write"),
    ("caller", "topic", "anymq..inbox.*", "create read write delete"),
    ("server", "topic", "c", "read"),
    ("server", "group", "c..default", "read"),
    ("server", "topic", "c..ctl", "read write"),
    ("server", "topic", "anymq..inbox.*", "write"),
    ("reader", "topic", "t*", "read"),
    ("reader", "group", "t*", "read"),
];

#[tokio::test(flavor = "multi_thread")]
async fn each_role_runs_with_the_listed_rights() {
    let names = ["admin", "publisher", "consumer", "caller", "server", "reader"];
    let logins = names.map(|name| format!("user_{name}=\"{name}-secret\"")).join(" ");
    let module = "org.apache.kafka.common.security.plain.PlainLoginModule";
    let broker = PrivateBroker::setup(Broker::Kafka)
        .secured()
        .proxied()
        .setting("listener.name.sasl_ssl.plain.sasl.jaas.config", format!("{module} required {logins};"))
        .setting("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        // The broker is anonymous to its controller, and has a certificate for itself.
        .setting("super.users", "User:admin;User:ANONYMOUS;User:CN=anymq-server")
        .start()
        .await;
    let ca_file = &broker.secrets().ca_file;
    let login = json!({
        "security.protocol": "SASL_SSL", "ssl.ca.location": ca_file,
        "sasl.mechanism": "PLAIN", "sasl.username": "admin", "sasl.password": "admin-secret",
    });
    let arguments = json!({ "login": login, "rights": RIGHTS }).to_string();
    let mut peer = peers::python();
    peer.arg(peers::script("kafka_peer.py")).args([&broker.url(), "grant", &arguments]);
    assert!(peer.status().unwrap().success());

    let [administrator, publisher, consumer, caller, server, reader] = names.map(|name| {
        let login = format!("sasl_mechanism = 'PLAIN'\nusername = '{name}'\npassword = '{name}-secret'\n");
        format!("{}{login}tls.ca_file = {ca_file:?}\n", broker.toml())
    });
    let writer = connect(&publisher).await;
    let outsider = connect(&consumer).await;
    let refusals = Refusals { consuming: &["Read on"], publishing: &["Write", "topic 'other'"] };
    run_each_role(Users { administrator, publisher, consumer, caller, server }, refusals).await;

    let refusal = outsider.subscribe("t", "theirs").start(async |_| Ok(())).await.unwrap_err();
    assert_names(&refusal, &["Read on group 't..theirs'"]);

    // This user may write nowhere, and delete nothing.
    let reader = connect(&reader).await;
    let listener = Reader::start(reader.broadcast("t")).await;
    writer.publish("t", "m").await.unwrap();
    listener.gets(["m"]).await;
    let before = broker.proxy().accepted();
    for _ in 0..20 {
        reader.health().await.unwrap();
    }
    let made = broker.proxy().accepted() - before;
    assert!(made < 20, "looking topics up has made {made} connections");
    let refusal = reader.dead_letters("t", "g").purge().await.unwrap_err();
    assert!(refusal.message().contains("right Delete"), "{refusal}");
}
