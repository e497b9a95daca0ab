//! One member of a group: a channel, and a task that reads its deliveries and writes its acks.

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anymq_core::{
    Consumer, Error, ErrorKind, GroupSpec, Inbound, Lease, Result, Token, TopicKind, async_trait, now_ms,
};
use futures::{
    StreamExt, TryStreamExt,
    future::{Either, select, try_join_all},
    stream::{self, BoxStream},
};
use lapin::{
    Channel,
    message::Delivery,
    options::{BasicAckOptions, BasicConsumeOptions},
    protocol::constants::REPLY_SUCCESS,
    types::{FieldTable, ShortString},
};
use tokio::{
    sync::{Mutex, Notify, mpsc, oneshot},
    task::JoinHandle,
    time::timeout,
};

use crate::{
    AmqpQueue, acks::Acks, admin, config::QueueType, connection::Link, error, mapping, names, quorum::Reader,
};

/// How long an ack waits for others to share its frame.
const ACK_LINGER: Duration = Duration::from_millis(2);

pub(crate) async fn subscribe(queue: &AmqpQueue, spec: &GroupSpec) -> Result<AmqpConsumer> {
    let (topic, mut admin) = (spec.topic(), queue.admin().await?);
    admin.declare_group(spec).await?;
    let link = admin.link.clone();
    let channel = link.channel().await?;
    let route = queue.config.route(topic)?;
    let name = match spec.group() {
        Some(group) => {
            let found = queue.config.queue(topic, group)?;
            if found.foreign && spec.ordered() {
                tracing::warn!(queue = %found.name, "order holds only if this queue has a single active consumer");
            }
            if !found.foreign && !spec.dead_letter_expired() && topic.kind() == TopicKind::Plain {
                admin.drop_expired(spec, group).await?;
            }
            found.name
        }
        None if topic.kind() == TopicKind::Inbox => route.key.clone(),
        None => admin::check_bindable(topic, &route).and_then(|()| names::broadcast_queue(topic))?,
    };
    let mut exclusive = None;
    if spec.group().is_none() {
        admin::declare_exclusive(&channel, &name).await?;
        exclusive = Some((admin.channel().await?.clone(), name.clone()));
    }
    // The client buffers without limit, so this is the only bound.
    let prefetch = spec.prefetch().try_into().unwrap_or(u16::MAX);
    channel.basic_qos(prefetch, Default::default()).await.map_err(error::failed)?;
    let consumer = consume(&channel, &name, BasicConsumeOptions::default()).await?;
    let cancelled =
        Error::new(ErrorKind::Unavailable, format!("the queue of {spec} was deleted, or has moved"));
    let deliveries = (consumer.clone())
        .map(|delivery| delivery.map_err(error::interrupted))
        .chain(stream::iter([Err(cancelled)]))
        .boxed();
    let is_quorum = spec.group().is_some() && queue.config.queue_type == QueueType::Quorum;
    let quorum = is_quorum.then(|| Reader::Member(name.clone()));
    let member = AmqpConsumer::start(
        Source { link, channel, deliveries, consumer, exclusive, quorum },
        spec.prefetch(),
    );
    // Last, because only a queue that has had a consumer deletes itself. It must not fill up if this is given up.
    if spec.group().is_none() && !route.exchange.is_empty() {
        admin.bind(name, route.exchange, route.key).await?;
    }
    Ok(member)
}

/// The client keeps a consumer, and its channel, for ever if nobody awaits the broker's answer. So a task does that.
pub(crate) async fn consume(
    channel: &Channel,
    queue: &ShortString,
    options: BasicConsumeOptions,
) -> Result<lapin::Consumer> {
    let (channel, queue) = (channel.clone(), queue.clone());
    let asking =
        async move { channel.basic_consume(queue, "anymq".into(), options, FieldTable::default()).await };
    let stopped = |error| Error::new(ErrorKind::Closed, "the runtime has stopped").with_source(error);
    tokio::spawn(asking).await.map_err(stopped)?.map_err(error::interrupted)
}

/// Where a consumer's messages come from.
pub(crate) struct Source {
    pub(crate) link: Arc<Link>,
    pub(crate) channel: Channel,
    /// It ends without an error only when browsing.
    pub(crate) deliveries: BoxStream<'static, Result<Delivery>>,
    /// Dropping this cancels it on the broker, so it is kept until the end.
    pub(crate) consumer: lapin::Consumer,
    /// A queue to delete at the end, and another channel to do that on.
    pub(crate) exclusive: Option<(Channel, ShortString)>,
    pub(crate) quorum: Option<Reader>,
}

/// What the consumer shares with its task.
struct Shared {
    acks: parking_lot::Mutex<Acks>,
    /// There is a first ack to send, or a whole batch of them.
    acked: Notify,
    /// This many acks go out at once, so that the broker's window never runs dry.
    ack_batch: usize,
    failure: OnceLock<Error>,
}

impl Shared {
    /// Sends the acks as they come, and the last ones once the consumer is closed.
    async fn keep_acking(&self, channel: &Channel, mut closed: oneshot::Receiver<()>) -> Result<()> {
        loop {
            let due = async {
                while self.acks.lock().unsent() == 0 {
                    self.acked.notified().await;
                }
                let full = async {
                    while self.acks.lock().unsent() < self.ack_batch {
                        self.acked.notified().await;
                    }
                };
                _ = timeout(ACK_LINGER, full).await;
            };
            let is_last = tokio::select! {
                biased;
                _ = &mut closed => true,
                () = due => false,
            };
            let acks = self.acks.lock().take();
            let frames =
                acks.iter().map(|ack| channel.basic_ack(ack.tag, BasicAckOptions { multiple: ack.multiple }));
            try_join_all(frames).await.map_err(error::interrupted)?;
            if is_last {
                return Ok(());
            }
        }
    }
}

/// A pump's task. Dropping the sender closes the consumer.
type Running = (oneshot::Sender<()>, JoinHandle<Result<()>>);

pub(crate) struct AmqpConsumer {
    received: Mutex<mpsc::Receiver<Inbound>>,
    shared: Arc<Shared>,
    task: parking_lot::Mutex<Option<Running>>,
}

impl AmqpConsumer {
    pub(crate) fn start(source: Source, prefetch: usize) -> Self {
        // With one place to spare, the task goes on reading at the limit, and so learns of a lost channel.
        let ((output, received), (open, closed)) = (mpsc::channel(prefetch + 1), oneshot::channel());
        let shared = Arc::new(Shared {
            acks: Acks::default().into(),
            acked: Notify::new(),
            ack_batch: (prefetch / 4).max(1),
            failure: OnceLock::new(),
        });
        let pump = Pump { source, lease: Lease::new(), shared: shared.clone() };
        let task = tokio::spawn(pump.run(output, closed));
        Self { received: Mutex::new(received), shared, task: Some((open, task)).into() }
    }
}

#[async_trait]
impl Consumer for AmqpConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let mut batch = Vec::new();
        self.received.lock().await.recv_many(&mut batch, max.max(1)).await;
        self.shared.failure.get().map_or(Ok(batch), |error| Err(error.clone()))
    }

    fn ack(&self, token: Token) {
        let mut acks = self.shared.acks.lock();
        acks.finish(token.position());
        if [1, self.shared.ack_batch].contains(&acks.unsent()) {
            self.shared.acked.notify_one();
        }
    }

    async fn close(&self) -> Result<()> {
        let Some((open, task)) = self.task.lock().take() else { return Ok(()) };
        drop(open);
        task.await
            .map_err(|error| Error::new(ErrorKind::Closed, "the consumer was stopped").with_source(error))?
    }
}

struct Pump {
    source: Source,
    lease: Lease,
    shared: Arc<Shared>,
}

impl Pump {
    async fn run(mut self, output: mpsc::Sender<Inbound>, closed: oneshot::Receiver<()>) -> Result<()> {
        let mut output = Some(output);
        let outcome = self.serve(&mut output, closed).await;
        self.lease.revoke();
        let closed = Error::new(ErrorKind::Closed, "the consumer is closed");
        _ = self.shared.failure.set(outcome.clone().err().unwrap_or(closed));
        drop(output);
        let left = self.leave(outcome.is_ok()).await;
        outcome.and(left)
    }

    async fn serve(
        &mut self,
        output: &mut Option<mpsc::Sender<Inbound>>,
        closed: oneshot::Receiver<()>,
    ) -> Result<()> {
        let (shared, channel) = (self.shared.clone(), self.source.channel.clone());
        let forwarding = async {
            if let Some(sender) = output {
                self.forward(sender).await?;
            }
            *output = None;
            Ok(())
        };
        let acking = shared.keep_acking(&channel, closed);
        // Acks are not given up half written.
        match select(pin!(acking), pin!(forwarding)).await {
            Either::Left((acked, _)) => acked,
            Either::Right((Ok(()), acking)) => acking.await,
            Either::Right((failed, _)) => failed,
        }
    }

    /// Passes deliveries on until there are no more. Dropping this future loses nothing.
    async fn forward(&mut self, output: &mpsc::Sender<Inbound>) -> Result<()> {
        while let Ok(place) = output.reserve().await
            && let Some(Delivery { delivery_tag, properties, data, .. }) =
                self.source.deliveries.try_next().await?
        {
            self.shared.acks.lock().deliver(delivery_tag);
            let message = mapping::from_native(&properties, data, now_ms());
            place.send(Inbound::new(message, self.lease.token(delivery_tag)));
        }
        Ok(())
    }

    /// Closing the channel gives the unacked messages back and ends the membership in one step. Cancelling the consumer
    /// first would let the next member of an ordered group overtake those messages.
    async fn leave(mut self, is_sound: bool) -> Result<()> {
        let held = self.shared.acks.lock().unfinished();
        let settled = match self.source.quorum.take().filter(|_| is_sound) {
            Some(reader) => reader.settle(&mut self.source, held).await,
            None => Ok(None),
        };
        let Source { link, channel, consumer, exclusive, .. } = self.source;
        let closed = channel.close(REPLY_SUCCESS, "OK".into()).await.map_err(error::interrupted);
        // An exclusive queue also goes by itself, but a moment later, and its name may be wanted again at once.
        if let Some((channel, name)) = exclusive {
            _ = channel.queue_delete(name, Default::default()).await;
        }
        drop((consumer, link));
        settled.and(closed)
    }
}
