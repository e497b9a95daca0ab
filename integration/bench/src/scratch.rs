//! A run's topics on the broker. The driver makes and removes them, so that a failed run leaves none behind.
//!
//! Every contender uses the names that anymq would. So anymq can give them all the same partitions, and count what
//! they left unacked.

use anyhow::{Result, ensure};
use anymq::Mq;
use futures::{StreamExt, stream};

use crate::{
    ours::factory,
    plan::{Backend, Contender, GROUP, Run, Workload},
};

pub struct Scratch<'a> {
    run: &'a Run,
    mq: Mq,
    topics: Vec<String>,
}

impl<'a> Scratch<'a> {
    pub async fn connect(run: &'a Run) -> Result<Self> {
        let (backend, mut toml, mut topics) = (run.backend, run.backend.toml(), run.topics());
        // On RabbitMQ an inbox is an exclusive queue, which comes and goes with its reader.
        if run.shape().workload == Workload::Calls
            && run.contender != Contender::Anymq
            && backend != Backend::Amqp
        {
            topics.push(run.inbox());
            if matches!(backend, Backend::Kafka | Backend::Rocketmq) {
                // As anymq's inbox has.
                toml += &format!("topics.{}.{backend}.partitions = 1\n", run.inbox());
            }
        }
        Ok(Self { run, mq: factory().create(&toml.parse()?).await?, topics })
    }

    pub async fn create(&self) -> Result<()> {
        for topic in &self.topics {
            match (self.run.contender, self.run.backend) {
                (Contender::Anymq, _) => {}
                // Its reader makes it, with a subscription that is not durable.
                (_, Backend::Pulsar) if self.run.is_light_inbox(topic) => {}
                // A plain queue is faster than anymq's, which has priorities and dead letters.
                (_, Backend::Amqp) if !self.run.is_like_anymq() => rivals::declare_queue(topic).await?,
                _ => self.mq.declare(topic, GROUP).await?,
            }
        }
        Ok(())
    }

    pub async fn check_acked(&self) -> Result<()> {
        if self.run.shape().workload == Workload::Backlog {
            let left = self.mq.status(&self.run.topic, GROUP).await?.backlog();
            ensure!(left == 0, "the broker has no ack for {left} messages");
        }
        Ok(())
    }

    pub async fn remove(self) -> Result<()> {
        let removals = stream::iter(&self.topics).map(async |topic| {
            // The topic holds the data, so it goes even if the group will not.
            self.mq.remove_group(topic, GROUP).await.and(self.mq.remove_topic(topic).await)
        });
        let removed: Vec<_> = removals.buffer_unordered(20).collect().await;
        self.mq.shutdown().await?;
        Ok(removed.into_iter().collect::<anymq::Result<()>>()?)
    }
}
