//! What the docs and the example configurations claim about the backends.

use anymq::{Feature, MessageQueueConfig, MessageQueueFactory, Mq, TestMq};
use anymq_integration::{Broker, sqlite_toml};

use super::support::{connect, in_repository};

#[tokio::test(flavor = "multi_thread")]
async fn the_table_of_backends_and_features_is_true() {
    let mut rows: Vec<_> = Feature::all().map(|feature| format!("| `{feature}` |")).collect();
    let folder = tempfile::tempdir().unwrap();
    let without_server = [sqlite_toml(folder.path()), "backend = 'memory'".into()];
    for toml in Broker::ALL.map(Broker::toml).into_iter().chain(without_server) {
        let mq = connect(&toml).await;
        for (row, feature) in rows.iter_mut().zip(Feature::all()) {
            row.push_str(&format!(" {} |", mq.capabilities().support(feature)));
        }
        mq.shutdown().await.unwrap();
    }
    let header =
        "| Feature | Pulsar | RabbitMQ | RocketMQ | Kafka | SQLite | Memory |\n|---|---|---|---|---|---|---|";
    let table = format!("{header}\n{}\n\n", rows.join("\n"));
    assert!(
        std::fs::read_to_string(in_repository("docs/backends.md")).unwrap().contains(&table),
        "it should be:\n{table}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn memory_takes_on_the_limits_that_each_backend_has() {
    let limits = |mq: &Mq| {
        let can = mq.capabilities();
        (can.has(Feature::Priority), can.has(Feature::Replay), can.sparse_acks(), can.max_hold())
    };
    let folder = tempfile::tempdir().unwrap();
    for toml in Broker::ALL.map(Broker::toml).into_iter().chain([sqlite_toml(folder.path())]) {
        let real = connect(&toml).await;
        let like = TestMq::with(MessageQueueFactory::new(), real.config()).await.unwrap();
        assert_eq!(limits(&like), limits(&real), "{toml}");
        real.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn sqlite_accepts_its_example_configuration() {
    let folder = tempfile::tempdir().unwrap();
    let example = MessageQueueConfig::from_file(in_repository("config-examples/sqlite.toml")).unwrap();
    let config = example.with_overrides(&sqlite_toml(folder.path())).unwrap();
    MessageQueueFactory::new().create(&config).await.unwrap().shutdown().await.unwrap();
}

/// The example with TLS names files and variables of the user's own, so it reaches no broker.
#[tokio::test(flavor = "multi_thread")]
async fn every_backend_accepts_its_tables_in_the_example_configurations() {
    for entry in std::fs::read_dir(in_repository("config-examples")).unwrap() {
        let path = entry.unwrap().path();
        let (text, example) =
            (std::fs::read_to_string(&path).unwrap(), MessageQueueConfig::from_file(&path).unwrap());
        for broker in
            Broker::ALL.into_iter().filter(|broker| text.contains(broker.name()) && !text.contains("ca_file"))
        {
            let config = example.with_overrides(&broker.toml()).unwrap();
            let mq = MessageQueueFactory::new()
                .create(&config)
                .await
                .unwrap_or_else(|error| panic!("{path:?}: {error}"));
            mq.shutdown().await.unwrap();
        }
    }
}
