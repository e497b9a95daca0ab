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
    plan::{Run, Shape, Workload},
    process::Stopwatch,
    record::Figures,
    tally::Tally,
};

/// Publishes a backlog, and then consumes it. Each phase is timed after a warm-up, which for consuming is the first tenth.
pub async fn backlog(run: &Run) -> Result<Figures> {
    let (traffic, mut figures) = (Traffic::connect(run).await?, Figures::default());
    traffic.warm_up(run).await?;

    let watch = Stopwatch::start();
    let published = traffic.publish(run.duration(), run.backlog, u64::MAX).await?;
    figures.rate("publish", published, watch.wall(), watch.cpu());

    let sent = traffic.sent.load(Relaxed);
    let warm = traffic.tally.start_watch_at(sent.div_ceil(10));
    let consumers = traffic.consume(run).await?;
    let watch = warm.await?;
    traffic.tally.complete(sent).await?;
    let wall = watch.wall();
    // Acks that are still to be sent cost CPU too.
    consumers.stop().await?;
    figures.rate("consume", sent - sent.div_ceil(10), wall, watch.cpu());
    traffic.client.close().await?;
    Ok(figures)
}

/// Publishes to running consumers, and is timed until they have handled the last message.
pub async fn relay(run: &Run) -> Result<Figures> {
    let (traffic, mut figures) = (Traffic::connect(run).await?, Figures::default());
    let consumers = traffic.consume(run).await?;
    let early = traffic.warm_up(run).await?;
    traffic.tally.complete(early).await?;

    // Some queues have no bound of their own, and would only measure the allocator.
    let lead = if run.shape().in_flight == 1 { 1000 } else { 8000 };
    let watch = Stopwatch::start();
    let sent = traffic.publish(run.duration(), 0, lead).await?;
    traffic.tally.complete(early + sent).await?;
    figures.rate("relay", sent, watch.wall(), watch.cpu());
    consumers.stop().await?;
    traffic.client.close().await?;
    Ok(figures)
}

/// Times consumers that get no message.
pub async fn idle(run: &Run) -> Result<Figures> {
    let (traffic, mut figures) = (Traffic::connect(run).await?, Figures::default());
    let consumers = traffic.consume(run).await?;
    sleep(run.duration() / 10).await;
    let watch = Stopwatch::start();
    sleep(run.duration()).await;
    figures.set("idle_percent", 100.0 * watch.cpu().div_duration_f64(watch.wall()));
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

    /// Has the client open its connections and producers, and fill its window.
    async fn warm_up(&self, run: &Run) -> Result<u64> {
        let first = self.publish(Duration::ZERO, self.shape.in_flight.max(20) as u64, u64::MAX).await?;
        let lead = if self.shape.workload == Workload::Relay { 8000 } else { u64::MAX };
        Ok(first + self.publish(run.duration() / 10, 0, lead).await?)
    }

    /// Publishes for this long and at least `least` messages, never more than `lead` ahead of the consumers.
    async fn publish(&self, time: Duration, least: u64, lead: u64) -> Result<u64> {
        let (began, first) = (Instant::now(), self.sent.load(Relaxed));
        let messages = stream::unfold((first, lead), move |(id, mut allowed)| async move {
            if id - first >= least.max(1) && began.elapsed() >= time {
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
