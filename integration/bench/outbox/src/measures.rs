//! One timed run of each contender. Each has a new topic with one group.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use anymq::{Mq, QueueMessage};
use anymq_sql::Outbox;
use tokio::{sync::mpsc, time::sleep};

use crate::database::{Database, KEYS};

/// As many as the relay takes at once.
const BATCH: i64 = 1000;

const GROUP: &str = "bench";
const LATENCY_SAMPLES: u64 = 300;

pub struct Subject<'a> {
    pub mq: &'a Mq,
    pub database: &'a Database,
}

impl Subject<'_> {
    /// Rows a second, for the first `timed` of so many.
    pub async fn relay(&self, rows: usize, timed: usize, bytes: usize) -> Result<f64> {
        let topic = self.new_topic().await?;
        self.database.fill(&topic, rows, bytes).await?;
        let began = Instant::now();
        let relay = Outbox::new(self.mq).relay(self.database.pool.clone()).start().await?;
        while self.database.has_row(timed).await? {
            sleep(Duration::from_millis(20)).await;
        }
        let rate = timed as f64 / began.elapsed().as_secs_f64();
        relay.close().await?;
        self.remove(&topic).await?;
        Ok(rate)
    }

    /// Rows a second for reading a batch and deleting it, with no broker and no JSON.
    pub async fn bare_drain(&self, rows: usize, bytes: usize) -> Result<f64> {
        self.database.fill("bench-outbox-1234567890", rows, bytes).await?;
        let mut connection = self.database.pool.acquire().await?;
        let began = Instant::now();
        loop {
            let select = sqlx::query_as("SELECT id, topic, message FROM anymq_outbox ORDER BY id LIMIT $1");
            let batch: Vec<(i64, String, String)> =
                select.bind(BATCH).persistent(false).fetch_all(&mut *connection).await?;
            if batch.is_empty() {
                return Ok(rows as f64 / began.elapsed().as_secs_f64());
            }
            let ids = Vec::from_iter(batch.iter().map(|row| row.0));
            let delete = sqlx::query("DELETE FROM anymq_outbox WHERE id = ANY($1)");
            delete.bind(ids).persistent(false).execute(&mut *connection).await?;
        }
    }

    /// Messages a second through `publish_all`, with the same keys.
    pub async fn bulk_publish(&self, rows: usize, bytes: usize) -> Result<f64> {
        let topic = self.new_topic().await?;
        let message =
            |number: usize| QueueMessage::text("x".repeat(bytes)).with_key((number % KEYS).to_string());
        let messages = Vec::from_iter((0..rows).map(message));
        let began = Instant::now();
        let receipts = self.mq.publish_all(&topic, messages).await.into_result()?;
        let rate = receipts.len() as f64 / began.elapsed().as_secs_f64();
        self.remove(&topic).await?;
        Ok(rate)
    }

    /// Milliseconds until the handler starts: from a direct publish, and from the start of a commit. They take turns. The
    /// transaction works for 2 ms more after its message.
    pub async fn latencies(&self) -> Result<[Vec<f64>; 2]> {
        let topic = self.new_topic().await?;
        self.database.fill(&topic, 0, 0).await?;
        let (arrive, mut arrivals) = mpsc::unbounded_channel();
        let handler = move |_| {
            _ = arrive.send(Instant::now());
            async { Ok(()) }
        };
        let subscription = self.mq.subscribe(&topic, GROUP).start(handler).await?;
        while arrivals.try_recv().is_err() {
            sleep(Duration::from_millis(10)).await;
        }
        let outbox = Outbox::new(self.mq);
        let relay = outbox.relay(self.database.pool.clone()).start().await?;
        let message = QueueMessage::text("x".repeat(1024));
        let (mut direct, mut relayed) = (Vec::new(), Vec::new());
        let mut millis_since = async |began: Instant| {
            anyhow::Ok(
                (arrivals.recv().await.context("the subscription has ended")? - began).as_secs_f64() * 1000.0,
            )
        };
        for sample in 0..LATENCY_SAMPLES {
            sleep(Duration::from_millis(50 + sample % 20)).await;
            let began = Instant::now();
            self.mq.publish(&topic, message.clone()).await?;
            direct.push(millis_since(began).await?);

            sleep(Duration::from_millis(50)).await;
            let mut tx = self.database.pool.begin().await?;
            outbox.publish(&mut tx, &topic, message.clone()).await?;
            sqlx::query("SELECT pg_sleep(0.002)").execute(&mut *tx).await?;
            let began = Instant::now();
            tx.commit().await?;
            relayed.push(millis_since(began).await?);
        }
        relay.close().await?;
        subscription.close().await?;
        self.remove(&topic).await?;
        Ok([direct, relayed])
    }

    /// One message has been published to it, so that no run pays for finding the topic.
    async fn new_topic(&self) -> Result<String> {
        let topic = format!("bench-outbox-{}", SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis());
        self.mq.declare(&topic, GROUP).await?;
        self.mq.publish(&topic, "first").await?;
        Ok(topic)
    }

    async fn remove(&self, topic: &str) -> Result<()> {
        self.mq.remove_group(topic, GROUP).await?;
        Ok(self.mq.remove_topic(topic).await?)
    }
}
