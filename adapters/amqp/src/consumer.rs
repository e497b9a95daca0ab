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
    StreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};
use lapin::{
    Channel,
    message::Delivery,
    options::BasicAckOptions,
    protocol::constants::REPLY_SUCCESS,
    types::{FieldTable, ShortString},
};
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinHandle,
    time::{Instant, sleep},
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
    let consuming =
        channel.basic_consume(name.clone(), "anymq".into(), Default::default(), FieldTable::default());
    let cancelled =
        Error::new(ErrorKind::Unavailable, format!("the queue of {spec} was deleted, or has moved"));
    let consumer = consuming.await.map_err(error::interrupted)?;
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

enum Command {
    Ack(u64),
    Close,
}

pub(crate) struct AmqpConsumer {
    received: Mutex<mpsc::Receiver<Inbound>>,
    /// Dropping this closes the consumer too.
    commands: mpsc::UnboundedSender<Command>,
    failure: Arc<OnceLock<Error>>,
    task: parking_lot::Mutex<Option<JoinHandle<Result<()>>>>,
}

impl AmqpConsumer {
    pub(crate) fn start(source: Source, prefetch: usize) -> Self {
        // With one place to spare, the task goes on reading at the limit, and so learns of a lost channel.
        let (output, received) = mpsc::channel(prefetch + 1);
        let (commands, orders) = mpsc::unbounded_channel();
        let failure = Arc::<OnceLock<Error>>::default();
        let pump =
            Pump { source, lease: Lease::new(), acks: Acks::default(), ack_batch: (prefetch / 4).max(1) };
        let task = tokio::spawn(pump.run(output, orders, failure.clone()));
        Self { received: Mutex::new(received), commands, failure, task: Some(task).into() }
    }
}

#[async_trait]
impl Consumer for AmqpConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let mut batch = Vec::new();
        self.received.lock().await.recv_many(&mut batch, max.max(1)).await;
        self.failure.get().map_or(Ok(batch), |error| Err(error.clone()))
    }

    fn ack(&self, token: Token) {
        // If the task has ended, the broker has taken the message back.
        _ = self.commands.send(Command::Ack(token.position()));
    }

    async fn close(&self) -> Result<()> {
        _ = self.commands.send(Command::Close);
        let Some(task) = self.task.lock().take() else { return Ok(()) };
        task.await
            .map_err(|error| Error::new(ErrorKind::Closed, "the consumer was stopped").with_source(error))?
    }
}

struct Pump {
    source: Source,
    lease: Lease,
    acks: Acks,
    /// This many acks go out at once, so that the broker's window never runs dry.
    ack_batch: usize,
}

impl Pump {
    async fn run(
        mut self,
        output: mpsc::Sender<Inbound>,
        mut commands: mpsc::UnboundedReceiver<Command>,
        failure: Arc<OnceLock<Error>>,
    ) -> Result<()> {
        let mut output = Some(output);
        let outcome = self.serve(&mut output, &mut commands).await;
        self.lease.revoke();
        let closed = Error::new(ErrorKind::Closed, "the consumer is closed");
        _ = failure.set(outcome.clone().err().unwrap_or(closed));
        drop(output);
        let left = self.leave(outcome.is_ok()).await;
        outcome.and(left)
    }

    async fn serve(
        &mut self,
        output: &mut Option<mpsc::Sender<Inbound>>,
        commands: &mut mpsc::UnboundedReceiver<Command>,
    ) -> Result<()> {
        let mut linger = pin!(sleep(Duration::ZERO));
        loop {
            let is_lingering = self.acks.unsent() > 0;
            tokio::select! {
                biased;
                command = commands.recv() => {
                    let Some(Command::Ack(tag)) = command else { return self.flush().await };
                    self.acks.finish(tag);
                    if self.acks.unsent() >= self.ack_batch && commands.is_empty() {
                        self.flush().await?;
                    } else if !is_lingering {
                        linger.as_mut().reset(Instant::now() + ACK_LINGER);
                    }
                }
                () = &mut linger, if is_lingering => self.flush().await?,
                Some(more) = self.forward(output.as_ref()) => {
                    if !more? {
                        *output = None;
                    }
                }
            }
        }
    }

    /// Passes one delivery on, and says whether there may be more. Dropping this future loses nothing.
    async fn forward(&mut self, output: Option<&mpsc::Sender<Inbound>>) -> Option<Result<bool>> {
        let place = output?.reserve().await.ok()?;
        let next = self.source.deliveries.next().await.transpose();
        Some(next.map(|delivery| {
            let Some(Delivery { delivery_tag, properties, data, .. }) = delivery else { return false };
            self.acks.deliver(delivery_tag);
            let message = mapping::from_native(&properties, data, now_ms());
            place.send(Inbound::new(message, self.lease.token(delivery_tag)));
            true
        }))
    }

    async fn flush(&mut self) -> Result<()> {
        let channel = &self.source.channel;
        let frames = (self.acks.take().into_iter())
            .map(|ack| channel.basic_ack(ack.tag, BasicAckOptions { multiple: ack.multiple }));
        try_join_all(frames).await.map(drop).map_err(error::interrupted)
    }

    /// Closing the channel gives the unacked messages back and ends the membership in one step. Cancelling the consumer
    /// first would let the next member of an ordered group overtake those messages.
    async fn leave(mut self, is_sound: bool) -> Result<()> {
        let settled = match self.source.quorum.take().filter(|_| is_sound) {
            Some(reader) => reader.settle(&mut self.source, self.acks.unfinished()).await,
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
