//! What operators do to a broker under a program: deleting, making again, expiring and restricting.

mod amqp;
mod kafka;
mod pulsar;
mod rocketmq;
