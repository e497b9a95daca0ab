//! Publishing. Sends are pipelined, and none waits for another to share its entry.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, Outbound, QueueMessage, Receipts, Result, Topic, TopicKind, adapter::RoundRobin, now_ms,
};
use futures::future::try_join_all;
use parking_lot::Mutex;
use prost::Message;
use pulsar::{
    Payload,
    proto::{CommandCloseProducer, CommandProducer},
};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    admin, batch,
    cluster::{Cluster, Role},
    connection::{Connection, Receipt},
    entry, mapping,
    recent::Recent,
    transport::command,
};

/// An open producer keeps the broker from deleting its topic, such as the inbox of a caller that has gone.
const IDLE: Duration = Duration::from_secs(30);
const SWEEP: Duration = Duration::from_secs(10);
const MAX_TOPICS: usize = 1024;

type Routes = Mutex<Recent<Topic, Arc<OnceCell<Route>>>>;

pub(crate) struct Publisher {
    cluster: Arc<Cluster>,
    routes: Arc<Routes>,
    sweeper: AbortOnDropHandle<()>,
}

impl Publisher {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        let routes = Arc::new(Mutex::new(Recent::new(MAX_TOPICS)));
        let sweeper = AbortOnDropHandle::new(tokio::spawn(sweep(cluster.clone(), routes.clone())));
        Self { cluster, routes, sweeper }
    }

    pub(crate) async fn publish(&self, batch: Outbound) -> Receipts {
        let late = || {
            let text =
                format!("Pulsar did not confirm a message to '{}' in time; it may be stored", batch.topic());
            Error::new(ErrorKind::Timeout, text)
        };
        if batch.deadline() <= Instant::now() {
            return batch.fail(&late());
        }
        let mut receipts = vec![None; batch.messages().len()];
        let outcome = timeout_at(batch.deadline(), self.send(&batch, &mut receipts)).await;
        let unsettled = || outcome.as_ref().map_or_else(|_| Err(late()), Clone::clone);
        receipts.into_iter().map(|receipt| receipt.unwrap_or_else(unsettled)).collect()
    }

    /// Fills in every receipt, unless it fails.
    async fn send(&self, batch: &Outbound, receipts: &mut [Option<Result<()>>]) -> Result<()> {
        let slot = {
            let mut routes = self.routes.lock();
            let slot = routes.touch(batch.topic(), Instant::now());
            if slot.get().is_some_and(|route| !route.is_open()) {
                *slot = Arc::default();
            }
            slot.clone()
        };
        let route = slot.get_or_try_init(|| Box::pin(self.open(batch.topic()))).await?;
        let (messages, entries) =
            (batch.messages(), batch::plan(batch.topic(), batch.messages(), batch.load()));
        let (mut sent, mut failed_keys) = (Vec::with_capacity(entries.len()), HashMap::new());
        for places in &entries {
            let keys = || places.iter().filter_map(|&place| messages[place].key());
            let others: Vec<_> = places[1..].iter().map(|&place| &messages[place]).collect();
            let receipt = match keys().find_map(|key| failed_keys.get(key)) {
                Some(error) => Err(Error::clone(error).context("an earlier message of this key failed")),
                None => route.send(&messages[places[0]], &others).await,
            };
            if let Err(error) = &receipt {
                keys().for_each(|key| _ = failed_keys.entry(key).or_insert_with(|| error.clone()));
            }
            sent.push(receipt);
        }
        for (places, receipt) in entries.iter().zip(sent) {
            let receipt = async { receipt?.wait().await }.await;
            places.iter().for_each(|&place| receipts[place] = Some(receipt.clone()));
        }
        Ok(())
    }

    async fn open(&self, topic: &Topic) -> Result<Route> {
        if topic.kind() == TopicKind::Inbox && !admin::topic_exists(&self.cluster, topic).await? {
            return Err(Error::new(ErrorKind::NotFound, format!("the inbox '{topic}' is gone")));
        }
        Route::open(&self.cluster, &admin::usable_topic(&self.cluster, topic).await?).await
    }

    /// Closes a topic's producers, once their sends are over.
    pub(crate) fn forget(&self, topic: &Topic) {
        self.routes.lock().remove(topic);
    }

    pub(crate) fn close(&self) {
        self.sweeper.abort();
    }
}

/// Forgets routes that are idle, or whose topic has gained partitions.
async fn sweep(cluster: Arc<Cluster>, routes: Arc<Routes>) {
    loop {
        sleep(SWEEP).await;
        let partitioned: Vec<_> = {
            let mut routes = routes.lock();
            routes.expire(IDLE, Instant::now());
            let open = routes.iter().filter_map(|(topic, slot)| Some((topic, slot.get()?)));
            open.filter(|(_, route)| route.partitioned)
                .map(|(topic, route)| (topic.clone(), route.producers.len()))
                .collect()
        };
        for (topic, known) in partitioned {
            if cluster.has_grown(&cluster.config.names.topic(&topic), known).await {
                routes.lock().remove(&topic);
            }
        }
    }
}

/// A producer for each partition of one topic.
pub(crate) struct Route {
    producers: Vec<Producer>,
    partitioned: bool,
    turns: RoundRobin,
}

impl Route {
    pub(crate) async fn open(cluster: &Cluster, topic: &str) -> Result<Self> {
        let partitions = cluster.partitions(topic).await?;
        let producers = try_join_all(partitions.iter().map(|partition| Producer::open(cluster, partition)))
            .await
            .map_err(|error| error.context(format_args!("cannot publish to {topic}")))?;
        Ok(Self { producers, partitioned: partitions != [topic], turns: RoundRobin::default() })
    }

    fn is_open(&self) -> bool {
        self.producers.iter().all(|producer| producer.connection.has_producer(producer.id))
    }

    /// Sends a message, and `others` in the same entry.
    pub(crate) async fn send(&self, message: &QueueMessage, others: &[&QueueMessage]) -> Result<Receipt> {
        let count = self.producers.len();
        let index = match message.key() {
            Some(key) => mapping::partition_of(key, count),
            None => self.turns.next(count),
        };
        let Producer { connection, id, name } = &self.producers[index];
        let mut payload = batch::pack(message, others, now_ms());
        payload.metadata.producer_name.clone_from(name);
        let size_of = |payload: &Payload| payload.metadata.encoded_len() + payload.data.len();
        let (mut size, most) = (size_of(&payload), connection.max_message_bytes());
        // A message that is passed on may have fitted its topic only because its producer compressed it.
        if size > most && (message.origin().is_some() || message.only_group().is_some()) {
            entry::compress(&mut payload);
            size = size_of(&payload);
        }
        // The broker would answer an oversized frame by hanging up on every producer.
        if size > most {
            let text =
                format!("the message has {size} bytes with its headers, and Pulsar takes {most}; shorten it");
            return Err(Error::new(ErrorKind::TooLarge, text));
        }
        connection.send(*id, payload, size).await
    }
}

struct Producer {
    connection: Arc<Connection>,
    id: u64,
    name: String,
}

impl Producer {
    async fn open(cluster: &Cluster, partition: &str) -> Result<Self> {
        let connection = cluster.owner(partition, Role::Produce).await?;
        let id = connection.new_id();
        connection.add_producer(id)?;
        let mut producer = Self { connection, id, name: String::new() };
        let create = |request_id| {
            command!(Producer, producer: CommandProducer {
                topic: partition.into(),
                producer_id: id,
                request_id,
                user_provided_producer_name: Some(false),
                ..Default::default()
            })
        };
        producer.name =
            producer.connection.request(create, |answer| answer.producer_success).await?.producer_name;
        Ok(producer)
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.connection.remove(self.id);
        let close = CommandCloseProducer { producer_id: self.id, request_id: self.connection.new_id() };
        self.connection.tell(command!(CloseProducer, close_producer: close));
    }
}
