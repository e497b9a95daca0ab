//! The RabbitMQ adapter on a real broker: what is particular to AMQP, beyond the conformance suite.

mod consuming;
mod delay;
mod faults;
mod interop;
mod publishing;
mod security;
mod support;
mod topology;
