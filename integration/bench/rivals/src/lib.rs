//! The raw clients and the peers that anymq is measured against, and what they share with it.
//!
//! They take minutes to compile. In a crate of their own, a change to anymq leaves them built. The futures that leave
//! it are boxed, or their code would be compiled in the caller's crate.

// The RocketMQ client's futures are this deep.
#![recursion_limit = "256"]

mod amqp;
pub mod client;
mod kafka;
mod kafka_stripped;
pub mod message;
pub mod plan;
pub mod process;
mod pulsar;
mod rocketmq;
mod ruststream;
mod shove;

use anyhow::{Result, bail};
use futures::future::BoxFuture;

use crate::{
    client::Client,
    plan::{
        Backend,
        Contender::{Like, Raw, Ruststream, Shove, Stripped, Tuned},
        Run,
    },
};

/// A client that publishes to `topic`.
pub fn connect<'a>(run: &'a Run, topic: &'a str) -> BoxFuture<'a, Result<Box<dyn Client>>> {
    Box::pin(async move {
        match (run.contender, run.backend) {
            (Ruststream, _) => ruststream::connect(run, topic).await,
            (Shove, _) => shove::connect(run, topic).await,
            (Raw | Tuned | Like | Stripped, Backend::Pulsar) => pulsar::connect(run, topic).await,
            (Raw | Tuned | Like | Stripped, Backend::Amqp) => amqp::connect(run, topic).await,
            (Raw | Tuned | Like | Stripped, Backend::Rocketmq) => rocketmq::connect(run, topic).await,
            (Raw | Tuned | Like | Stripped, Backend::Kafka) => kafka::connect(run, topic),
            (contender, backend) => bail!("{contender} has no Rust client for {backend}"),
        }
    })
}

/// Declares a plain durable queue on RabbitMQ.
pub fn declare_queue(topic: &str) -> BoxFuture<'_, Result<()>> {
    Box::pin(amqp::declare(topic))
}
