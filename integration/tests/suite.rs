//! The tests on real brokers. They are one program, because each program has to link all four clients.
//!
//! A test's name holds its broker, so `integration/test kafka` runs those of one. `security.rs` is a program of its
//! own, since it captures the log of its whole process.

mod amqp;
mod cli;
mod clusters;
mod compose;
mod conformance;
mod faults;
mod kafka;
mod natives;
mod operators;
mod programs;
mod pulsar;
mod rocketmq;
mod roles;
mod sql;
