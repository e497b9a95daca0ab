//! `rocketmq-client-rust`, with its producer and its LitePull consumer.
//!
//! Tuned, each queue has one batch in flight, which takes what queued up meanwhile. It does not compress, and pulls
//! 32 messages at a time, which is the most that the broker gives. A reply's confirmation does not wait for the store.
//!
//! Like anymq, it also has anymq's four properties in place of its own id.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::{StreamExt, channel::mpsc, future::try_join_all};
use rocketmq_client_rust::{
    ClientRuntime, DefaultLitePullConsumerBuilder, DefaultMQProducer, SendResult, SendStatus, TelemetryHandle,
};
use rocketmq_model::common::message::{message_queue::MessageQueue, message_single::Message as Native};
use rocketmq_runtime::{RuntimeConfig, RuntimeOwner};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Consuming, Handler, Messages, each},
    message::{ANYMQ_APP_ID, ANYMQ_PRODUCER, ANYMQ_TIMESTAMP, Message, now_ms},
    plan::{Run, group_name},
};

/// The crate refuses more than 512 open requests.
const MAX_REQUESTS: usize = 500;
/// The pulls of 100 topics take 400 of those requests, and their consumers need some more.
const MAX_BATCHES: usize = 40;
const BATCH_BYTES: usize = 1 << 20;

struct Raw {
    run: Run,
    topics: Vec<String>,
    headers: Vec<(&'static str, &'static str)>,
    waits_for_store: bool,
    producer: DefaultMQProducer,
    /// Those of each topic in turn.
    queues: Vec<MessageQueue>,
    open_batches: Semaphore,
    runtime: Arc<ClientRuntime>,
    _owner: RuntimeOwner,
}

pub async fn connect(run: &Run, topic: &str) -> Result<Box<dyn Client>> {
    let owner = RuntimeOwner::plan(RuntimeConfig::for_parallelism("rocketmq", 2))?.build()?;
    let context = owner.root_context().component("client");
    let runtime = ClientRuntime::try_new(context, Default::default(), TelemetryHandle::noop())?;
    let mut producer =
        DefaultMQProducer::builder(runtime.clone()).producer_group(topic).name_server_addr(run.backend.url());
    if run.is_tuned() {
        producer = producer.compress_msg_body_over_howmuch(u32::MAX);
    }
    let mut producer = producer.build();
    producer.start().await?;
    let (topics, mut queues) = (run.topics_from(topic), Vec::new());
    for topic in &topics {
        queues.extend(producer.fetch_publish_message_queues(topic.as_str()).await?);
    }
    let headers = run.headers_to(topic);
    let open_batches = Semaphore::new(MAX_BATCHES);
    Ok(Box::new(Raw {
        run: run.clone(),
        topics,
        headers,
        waits_for_store: !run.is_light_inbox(topic),
        producer,
        queues,
        open_batches,
        runtime,
        _owner: owner,
    }))
}

fn stored(result: Option<SendResult>) -> Result<()> {
    let status = result.context("RocketMQ gave no receipt")?.send_status;
    ensure!(status == SendStatus::SendOk, "RocketMQ answered a publish with {status:?}");
    Ok(())
}

impl Raw {
    fn native(&self, Message { id, key, body }: Message) -> Result<Native> {
        let mut message = Native::builder()
            .topic(self.topics[id as usize % self.topics.len()].as_str())
            .body(body)
            .wait_store_msg_ok(self.waits_for_store)
            .raw_property(self.run.id_header(), id.to_string())?;
        if self.run.is_like_anymq() {
            for (name, value) in [ANYMQ_APP_ID, ANYMQ_PRODUCER] {
                message = message.raw_property(name, value)?;
            }
            message = message.raw_property(ANYMQ_TIMESTAMP, now_ms().to_string())?;
        }
        for &(name, value) in &self.headers {
            message = message.raw_property(name, value)?;
        }
        if let Some(key) = key {
            message = message.sharding_key(key);
        }
        Ok(message.build()?)
    }

    async fn send(&self, message: Message) -> Result<()> {
        stored(self.producer.send(self.native(message)?).await?)
    }

    async fn lane(
        &self,
        queue: &MessageQueue,
        messages: mpsc::UnboundedReceiver<Message>,
        room: &Semaphore,
    ) -> Result<()> {
        let mut batches = messages.ready_chunks((BATCH_BYTES / self.run.shape().bytes).min(250));
        while let Some(batch) = batches.next().await {
            let batch = batch.into_iter().map(|message| self.native(message)).collect::<Result<Vec<_>>>()?;
            let size = batch.len();
            let _open = self.open_batches.acquire().await?;
            stored(Some(self.producer.send_batch_to_queue(batch, queue.clone()).await?))?;
            room.add_permits(size);
        }
        Ok(())
    }
}

#[async_trait]
impl Client for Raw {
    async fn publish(&self, mut messages: Messages<'_>, window: usize) -> Result<()> {
        if !self.run.is_tuned() || self.run.shape().in_flight == 1 {
            return each(messages, window.min(MAX_REQUESTS), |message| self.send(message)).await;
        }
        let (room, mut entrances, mut lanes) = (&Semaphore::new(window), Vec::new(), Vec::new());
        for queue in &self.queues {
            let (entrance, messages) = mpsc::unbounded();
            entrances.push(entrance);
            lanes.push(self.lane(queue, messages, room));
        }
        // Runs of messages make full batches. A key is the id modulo a multiple of the number of queues, or a call's own, so
        // dealing one by one keeps it to one queue.
        let (topics, queues) = (self.topics.len(), entrances.len() / self.topics.len());
        let dealing = async move {
            while let Some(message) = messages.next().await {
                room.acquire().await?.forget();
                let id = message.id as usize;
                let run = if message.key.is_none() { window.div_ceil(queues) } else { 1 };
                entrances[id % topics * queues + id / run % queues].unbounded_send(message)?;
            }
            anyhow::Ok(())
        };
        // Tokio's budget would end the dealing, and so each batch, after 128 messages.
        tokio::try_join!(biased; tokio::task::unconstrained(dealing), try_join_all(lanes)).map(drop)
    }

    async fn consume(&self, topic: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming> {
        let mut consumer = DefaultLitePullConsumerBuilder::new(self.runtime.clone())
            .name_server_addr(self.run.backend.url())
            .consumer_group(group_name(self.run.backend, topic));
        if self.run.is_tuned() {
            consumer = consumer.pull_batch_size(32).pull_time_delay_millis_when_cache_flow_control(1);
        }
        let consumer = consumer.build()?;
        consumer.subscribe(topic).await?;
        consumer.start().await?;
        let queues = consumer.fetch_message_queues(topic).await?;
        let id_header = self.run.id_header();
        Ok(Box::pin(async move {
            let mut handled = HashMap::new();
            // A poll commits what the polls before it gave, every 5 s.
            while let Some(messages) = stop.run_until_cancelled(consumer.poll_zero_copy()).await {
                for message in messages {
                    let inner = message.message_inner();
                    handler(inner.property(id_header).map(str::as_bytes), inner.body_slice());
                    handled.insert(message.queue_id(), message.queue_offset() + 1);
                }
            }
            let store = consumer.offset_store().await.context("the consumer has no offset store")?;
            for queue in &queues {
                if let Some(&offset) = handled.get(&queue.queue_id()) {
                    store.update_consume_offset_to_broker(queue, offset, false).await?;
                }
            }
            Ok(())
        }))
    }
}
