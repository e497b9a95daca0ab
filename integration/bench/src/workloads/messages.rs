//! Publishing and consuming.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, stream};
use rivals::client::Client;
use tokio::time::sleep;

use crate::{
    clients::{self, Consumers},
    message::{Message, Payload},
    plan::{Backend, Measure, Run, Shape},
    process::Stopwatch,
    record::Figures,
    tally::Tally,
};

/// Publishes a backlog, and then consumes it. Consuming is timed from the first message to the last.
pub async fn backlog(run: &Run) -> Result<Figures> {
    let (traffic, mut figures) = (Traffic::connect(run).await?, Figures::default());
    // RocketMQ frees its disk by age, not when a topic is removed.
    let disk: f64 = if run.backend == Backend::Rocketmq { 400e6 } else { 800e6 };
    let most = (disk * run.shape().share) as u64 / run.shape().bytes as u64;
    traffic.warm_up(most / 10).await?;

    let watch = Stopwatch::start();
    let published = traffic.publish(run.duration(), most, u64::MAX).await?;
    figures.rate("publish", published, watch.wall(), watch.cpu());

    let (watch, sent) = (Stopwatch::start(), traffic.sent.load(Relaxed));
    let consumers = traffic.consume(run).await?;
    let wall = traffic.tally.complete(sent).await?.elapsed();
    // Acks that are still to be sent cost CPU too.
    consumers.stop().await?;
    figures.rate("consume", sent, wall, watch.cpu());
    traffic.client.close().await?;
    Ok(figures)
}

/// Publishes to running consumers, and is timed until they have handled the last message.
pub async fn relay(run: &Run) -> Result<Figures> {
    let (traffic, mut figures) = (Traffic::connect(run).await?, Figures::default());
    let consumers = traffic.consume(run).await?;
    if run.measure == Measure::TopicsMany {
        sleep(run.duration() / 3).await;
        let watch = Stopwatch::start();
        // At the default length, this takes in heartbeats that come every 5 s.
        sleep(run.duration() * 2).await;
        figures.set("idle_percent", 100.0 * watch.cpu().div_duration_f64(watch.wall()));
    }
    let early = traffic.warm_up(u64::MAX).await?;
    traffic.tally.complete(early).await?;

    // Some queues have no bound of their own, and would only measure the allocator.
    let lead = if run.shape().in_flight == 1 { 1000 } else { 8000 };
    let watch = Stopwatch::start();
    let sent = traffic.publish(run.duration(), u64::MAX, lead).await?;
    traffic.tally.complete(early + sent).await?;
    figures.rate("relay", sent, watch.wall(), watch.cpu());
    consumers.stop().await?;
    traffic.client.close().await?;
    Ok(figures)
}

struct Traffic {
    client: Box<dyn Client>,
    shape: Shape,
    payload: Arc<Payload>,
    sent: AtomicU64,
    tally: Arc<Tally>,
}

impl Traffic {
    async fn connect(run: &Run) -> Result<Self> {
        let (client, shape) = (clients::connect(run, &run.topic).await?, run.shape());
        let payload = Arc::new(Payload::new(shape.bytes));
        Ok(Self { client, shape, payload, sent: AtomicU64::new(0), tally: Arc::default() })
    }

    /// Has the client open its connections and producers.
    async fn warm_up(&self, most: u64) -> Result<u64> {
        self.publish(Duration::MAX, most.min(self.shape.in_flight.max(20) as u64), u64::MAX).await
    }

    /// Publishes at least one message and at most `most`, never more than `lead` ahead of the consumers.
    async fn publish(&self, time: Duration, most: u64, lead: u64) -> Result<u64> {
        let (began, first) = (Instant::now(), self.sent.load(Relaxed));
        let messages = stream::unfold((first, lead), move |(id, mut allowed)| async move {
            if id > first && (id - first >= most || began.elapsed() >= time) {
                self.sent.store(id, Relaxed);
                return None;
            }
            if id >= allowed {
                allowed = self.tally.reach(id - lead / 2).await + lead;
            }
            let key = id.checked_rem(self.shape.keys as u64).map(|key| format!("key-{key}"));
            Some((Message { id, key, body: self.payload.body(id) }, (id + 1, allowed)))
        });
        self.client.publish(messages.boxed(), self.shape.in_flight).await?;
        Ok(self.sent.load(Relaxed) - first)
    }

    async fn consume(&self, run: &Run) -> Result<Consumers> {
        let (payload, tally) = (self.payload.clone(), self.tally.clone());
        let handler = move |id, body: &[u8]| payload.check(id, body).map(|()| tally.add(id));
        Consumers::start(&*self.client, &run.topics(), handler).await
    }
}
