//! The `anymq` command on each of the four brokers.

/// Runs each of these `async fn(&Site)` as a test on every broker.
macro_rules! on_every_broker {
    ($($case:ident),+ $(,)?) => {
        on_every_broker!(@ pulsar, Pulsar, $($case)+);
        on_every_broker!(@ amqp, Amqp, $($case)+);
        on_every_broker!(@ rocketmq, RocketMq, $($case)+);
        on_every_broker!(@ kafka, Kafka, $($case)+);
    };
    (@ $module:ident, $broker:ident, $($case:ident)+) => {
        mod $module {$(
            #[tokio::test]
            async fn $case() {
                let site = crate::cli::site::Site::new(anymq_integration::Broker::$broker);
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
mod operations;
mod pipes;
mod signals;
mod site;
