//! `lapin`, on a plain durable classic queue, with confirms.
//!
//! At its defaults it has no prefetch limit, and awaits each publish and each ack before the next. Tuned, publishes
//! overlap, the prefetch is 1,000, and one ack covers 100 messages of a backlog, or all the calls that have come. Replies
//! are not acked.
//!
//! Like anymq, its queue is one that anymq has declared, with priorities and dead letters, and it sends anymq's properties.
//! Stripped, it publishes to anymq's exchange, since a topic may have many groups. Its sockets have a thread of their own, so that a
//! handler which blocks stops no heartbeat. It consumes on a second connection, since an alarm on the broker blocks one that
//! publishes. It holds no more unacked messages than `limits.prefetch` allows, and like anymq it
//! pauses for a millisecond when it has caught up with the deliveries of a backlog.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures::StreamExt;
use lapin::{
    BasicProperties, Channel, Connection, PublisherConfirm,
    options::{BasicAckOptions, BasicConsumeOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use tokio::{runtime, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Consuming, Handler, Messages, each},
    message::{
        ANYMQ_APP_ID, ANYMQ_CONTENT_TYPE, ANYMQ_EXPIRES_AT, ANYMQ_PRODUCER, ANYMQ_TIMESTAMP, Message, now_ms,
    },
    plan::{Backend, Contender, Run, Workload, group_name},
};

const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

struct Raw {
    run: Run,
    consuming: Arc<Connection>,
    /// That of `channel`. It is kept so that it stays open.
    _publishing: Arc<Connection>,
    channel: Channel,
    exchange: ShortString,
    routing_keys: Vec<ShortString>,
    headers: Vec<(&'static str, &'static str)>,
    /// Those that all its messages have.
    properties: BasicProperties,
}

async fn open() -> Result<Arc<Connection>> {
    Ok(Arc::new(Connection::connect(&Backend::Amqp.url(), Default::default()).await?))
}

/// lapin uses the runtime in which it connects. This one lasts as long as the process.
async fn open_two_on_own_thread() -> Result<(Arc<Connection>, Arc<Connection>)> {
    let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let runtime = Box::leak(Box::new(runtime));
    Ok((runtime.spawn(open()).await??, runtime.spawn(open()).await??))
}

fn queue(topic: &str) -> ShortString {
    group_name(Backend::Amqp, topic).into()
}

pub async fn declare(topic: &str) -> Result<()> {
    let connection = open().await?;
    let channel = connection.create_channel().await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(queue(topic), durable, Default::default()).await?;
    Ok(connection.close(200, "declared".into()).await?)
}

pub async fn connect(run: &Run, topic: &str) -> Result<Box<dyn Client>> {
    let is_stripped = run.contender == Contender::Stripped;
    let (publishing, consuming) = if is_stripped {
        open_two_on_own_thread().await?
    } else {
        let connection = open().await?;
        (connection.clone(), connection)
    };
    let channel = publishing.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    let is_reply = topic == run.inbox();
    let topics = run.topics_from(topic);
    let (exchange, routing_keys) = if is_stripped && !is_reply {
        ("anymq".into(), topics.into_iter().map(Into::into).collect())
    } else {
        ("".into(), topics.iter().map(|topic| queue(topic)).collect())
    };
    let mut headers = run.headers_to(topic);
    let mut properties =
        BasicProperties::default().with_delivery_mode(if is_reply { TRANSIENT } else { PERSISTENT });
    if headers.contains(&ANYMQ_CONTENT_TYPE) {
        headers.retain(|header| *header != ANYMQ_CONTENT_TYPE);
        properties = properties.with_content_type(ANYMQ_CONTENT_TYPE.1.into());
    }
    if headers.contains(&ANYMQ_EXPIRES_AT) {
        properties = properties.with_expiration("30000".into());
    }
    Ok(Box::new(Raw {
        run: run.clone(),
        consuming,
        _publishing: publishing,
        channel,
        exchange,
        routing_keys,
        headers,
        properties,
    }))
}

impl Raw {
    async fn send_and_confirm(&self, message: Message) -> Result<()> {
        let sent = self.send(&message).await?;
        drop(message);
        confirmed(sent).await
    }

    async fn send(&self, Message { id, key, body }: &Message) -> Result<PublisherConfirm> {
        let mut headers = FieldTable::default();
        let mut put = |(name, value): (&str, &str)| {
            _ = headers.insert(name.into(), AMQPValue::LongString(value.into()))
        };
        self.headers.iter().copied().chain(key.as_deref().map(|key| ("anymq-key", key))).for_each(&mut put);
        let mut properties = self.properties.clone().with_message_id(id.to_string().into());
        if self.run.is_like_anymq() {
            let now_ms = now_ms();
            put(ANYMQ_PRODUCER);
            put((ANYMQ_TIMESTAMP, &now_ms.to_string()));
            properties = properties.with_app_id(ANYMQ_APP_ID.1.into()).with_timestamp(now_ms / 1000);
        }
        let properties = properties.with_headers(headers);
        let routing_key = self.routing_keys[*id as usize % self.routing_keys.len()].clone();
        Ok(self
            .channel
            .basic_publish(self.exchange.clone(), routing_key, Default::default(), body, properties)
            .await?)
    }
}

async fn confirmed(sent: PublisherConfirm) -> Result<()> {
    ensure!(sent.await?.is_ack(), "RabbitMQ refused a message");
    Ok(())
}

#[async_trait]
impl Client for Raw {
    async fn publish(&self, mut messages: Messages<'_>, window: usize) -> Result<()> {
        if self.run.is_tuned() {
            return each(messages, window, |message| self.send_and_confirm(message)).await;
        }
        let mut confirms = VecDeque::new();
        while let Some(message) = messages.next().await {
            confirms.push_back(self.send(&message).await?);
            if confirms.len() == window
                && let Some(oldest) = confirms.pop_front()
            {
                confirmed(oldest).await?;
            }
        }
        for confirm in confirms {
            confirmed(confirm).await?;
        }
        Ok(())
    }

    async fn consume(&self, topic: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming> {
        let (channel, tuned) = (self.consuming.create_channel().await?, self.run.is_tuned());
        if topic == self.run.inbox() {
            let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
            channel.queue_declare(queue(topic), exclusive, Default::default()).await?;
        }
        let is_stripped = self.run.contender == Contender::Stripped;
        if tuned {
            let prefetch = if is_stripped { 500 } else { 1000 };
            channel.basic_qos(prefetch, Default::default()).await?;
        }
        let no_ack = self.run.is_light_inbox(topic);
        let options = BasicConsumeOptions { no_ack, ..Default::default() };
        let consumer = channel.basic_consume(queue(topic), "".into(), options, Default::default()).await?;
        let is_backlog = self.run.shape().workload == Workload::Backlog;
        let at_once = if tuned { 100 } else { 1 };
        let ack_after = if is_backlog { at_once } else { 1 };
        let ack = BasicAckOptions { multiple: tuned };
        Ok(Box::pin(async move {
            let mut arrivals = pin!(consumer.ready_chunks(at_once as usize).take_until(stop.cancelled()));
            let (mut handled, mut acked) = (0, 0_u64);
            while let Some(deliveries) = arrivals.next().await {
                let has_caught_up = deliveries.len() < at_once as usize;
                for delivery in deliveries {
                    let delivery = delivery?;
                    let id = delivery.properties.message_id().as_ref();
                    handler(id.map(|id| id.as_str().as_bytes()), &delivery.data);
                    if !no_ack {
                        handled = delivery.delivery_tag;
                    }
                }
                if handled - acked >= ack_after {
                    channel.basic_ack(handled, ack).await?;
                    acked = handled;
                }
                if is_stripped && is_backlog && has_caught_up {
                    sleep(Duration::from_millis(1)).await;
                }
            }
            if handled > acked {
                channel.basic_ack(handled, ack).await?;
            }
            Ok(channel.close(200, "done".into()).await?)
        }))
    }
}
