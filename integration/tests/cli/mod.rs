//! The `anymq` command on each of the four brokers, and on SQLite.

/// Runs each of these `async fn(&Site)` as a test on every broker and on SQLite.
macro_rules! on_every_broker {
    ($($case:ident),+ $(,)?) => {
        on_every_broker!(@ pulsar, new(anymq_integration::Broker::Pulsar), $($case)+);
        on_every_broker!(@ amqp, new(anymq_integration::Broker::Amqp), $($case)+);
        on_every_broker!(@ rocketmq, new(anymq_integration::Broker::RocketMq), $($case)+);
        on_every_broker!(@ kafka, new(anymq_integration::Broker::Kafka), $($case)+);
        on_every_broker!(@ sqlite, on_sqlite(), $($case)+);
    };
    (@ $module:ident, $make:ident $arguments:tt, $($case:ident)+) => {
        mod $module {$(
            #[tokio::test]
            async fn $case() {
                let site = crate::cli::site::Site::$make $arguments;
                super::$case(&site).await;
                site.remove().await;
            }
        )+}
    };
}

mod calls;
mod exec;
mod failures;
mod leftovers;
mod looking;
mod operations;
mod pipes;
mod runbook;
mod signals;
pub(crate) mod site;
mod sqlite;
mod terminal;
mod top;
