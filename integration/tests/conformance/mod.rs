//! The conformance suite on the four real brokers.

macro_rules! on {
    ($($module:ident: $broker:ident, $backend:expr;)*) => {$(
        mod $module {
            fn target() -> anymq_testkit::Target {
                anymq_testkit::Target::new($backend, anymq_integration::Broker::$broker.toml().parse().unwrap())
            }

            anymq_testkit::conformance!(target());
        }
    )*};
}

on! {
    pulsar: Pulsar, anymq_pulsar::PulsarBackend::default();
    amqp: Amqp, anymq_amqp::AmqpBackend::default();
    rocketmq: RocketMq, anymq_rocketmq::RocketMqBackend::default();
    kafka: Kafka, anymq_kafka::KafkaBackend::default();
}
