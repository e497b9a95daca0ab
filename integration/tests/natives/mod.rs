//! Topics and groups that a program shares with a broker's own clients.

mod amqp;
mod kafka;
mod pulsar;
mod rocketmq;
