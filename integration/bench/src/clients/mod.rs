//! The contenders, each behind the same two operations.

pub mod amqp;
pub mod anymq;
mod kafka;
mod pulsar;
mod rocketmq;
mod ruststream;
mod shove;

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures::{
    StreamExt, TryStreamExt,
    future::{BoxFuture, try_join_all},
    stream::BoxStream,
};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    message::{self, Message},
    plan::{Backend, Contender, Run},
    process,
};

pub type Messages<'a> = BoxStream<'a, Message>;

/// Takes a message's id and body.
pub type Handler = Arc<dyn Fn(Option<&[u8]>, &[u8]) + Send + Sync>;

/// Consumes until it is told to stop, and ends once the broker has all its acks.
pub type Consuming = BoxFuture<'static, Result<()>>;

#[async_trait]
pub trait Client: Send + Sync {
    /// Publishes them as persistent, with at most `window` unconfirmed, and ends when all are confirmed.
    async fn publish(&self, messages: Messages<'_>, window: usize) -> Result<()>;

    /// Joins the topic's group. Each message is acked after the handler has had it.
    async fn consume(&self, topic: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming>;

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// A client that publishes to `topic`.
pub async fn connect(run: &Run, topic: &str) -> Result<Box<dyn Client>> {
    match (run.contender, run.backend) {
        (Contender::Anymq, _) => anymq::connect(run).await,
        (Contender::Ruststream, _) => ruststream::connect(run, topic).await,
        (Contender::Shove, _) => shove::connect(run, topic).await,
        (Contender::Raw | Contender::Tuned, Backend::Pulsar) => pulsar::connect(run, topic).await,
        (Contender::Raw | Contender::Tuned, Backend::Amqp) => amqp::connect(run, topic).await,
        (Contender::Raw | Contender::Tuned, Backend::Rocketmq) => rocketmq::connect(run, topic).await,
        (Contender::Raw | Contender::Tuned, Backend::Kafka) => kafka::connect(run, topic),
        (contender, backend) => bail!("{contender} has no Rust client for {backend}"),
    }
}

/// Publishes each message by a future of its own.
async fn each<F>(mut messages: Messages<'_>, window: usize, publish: impl Fn(Message) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    if window > 1 {
        return messages.map(publish).buffer_unordered(window).try_collect().await;
    }
    while let Some(message) = messages.next().await {
        publish(message).await?;
    }
    Ok(())
}

/// A running consumer for each topic.
pub struct Consumers {
    tasks: Vec<JoinHandle<()>>,
    stop: CancellationToken,
}

impl Consumers {
    pub async fn start(
        client: &dyn Client,
        topics: &[String],
        handler: impl Fn(u64, &[u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let handler: Handler = Arc::new(move |id, body| {
            process::or_exit(message::parse_id(id).and_then(|id| handler(id, body)))
        });
        let (mut tasks, stop) = (Vec::new(), CancellationToken::new());
        for topics in topics.chunks(20) {
            let joining: Vec<_> =
                topics.iter().map(|topic| client.consume(topic, handler.clone(), stop.clone())).collect();
            for consuming in try_join_all(joining).await? {
                tasks.push(tokio::spawn(async { process::or_exit(consuming.await) }));
            }
        }
        Ok(Self { tasks, stop })
    }

    pub async fn stop(self) -> Result<()> {
        self.stop.cancel();
        Ok(try_join_all(self.tasks).await.map(drop)?)
    }
}
