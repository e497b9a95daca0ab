//! What the tests of whole programs share.

use std::path::{Path, PathBuf};

pub(super) use anymq_integration::program::connect;
use tempfile::NamedTempFile;

/// Makes one test per broker of an `async fn(Broker)`.
macro_rules! on_each_broker {
    ($test:ident) => {
        mod $test {
            crate::programs::support::on_each_broker!($test: pulsar Pulsar, amqp Amqp, rocketmq RocketMq, kafka Kafka);
        }
    };
    ($test:ident: $($name:ident $broker:ident),*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $name() {
            super::$test(anymq_integration::Broker::$broker).await;
        }
    )*};
}
pub(super) use on_each_broker;

/// The same configuration with a prefix of its own, so that fixed topic names meet no other run.
pub(super) fn isolated(toml: &str) -> String {
    format!("prefix = {:?}\n{toml}", anymq_integration::unique("run"))
}

pub(super) fn file_with(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

pub(super) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
