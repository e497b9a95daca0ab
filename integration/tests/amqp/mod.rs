//! The RabbitMQ adapter on a real broker: what is particular to AMQP, beyond the conformance suite.

mod consuming;
mod delay;
mod faults;
mod interop;
mod io_thread;
mod one_group;
mod publishing;
mod security;
pub(crate) mod support;
mod topology;
pub(crate) mod virtual_host;
mod window;

/// The conformance suite again, since quorum queues differ from classic ones in order, acks and dead-lettering.
mod quorum {
    fn target() -> anymq_testkit::Target {
        let toml = anymq_integration::Broker::Amqp.toml() + "queue_type = \"quorum\"\n";
        anymq_testkit::Target::new(anymq_amqp::AmqpBackend::default(), toml.parse().unwrap())
    }

    anymq_testkit::conformance!(target());
}
