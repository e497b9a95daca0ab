//! Chooses the producer for a batch, and makes sure that its topics exist and that the producer knows them.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anymq_core::{QueueMessage, Result, Topic, TopicKind, now_ms};

use crate::{
    admin::{settings, topics},
    config::Config,
    connection::{Connection, KnownTopic, Partitions, Producer, ProducerKind, Rules, Shared},
    delay,
};

/// More than anymq's own headers take in a record. Escaping less than doubles the others.
const OWN_HEADER_BYTES: usize = 4096;

/// The load from which the bulk producer's wait saves more than it costs.
pub(super) const BULK_LOAD: usize = 128;

const NEW_TOPIC_KNOWN_AFTER: Duration = Duration::from_secs(1);

/// Where the records of a batch go.
pub(super) struct Destination {
    pub(super) producer: Shared<Producer>,
    pub(super) topic: Arc<KnownTopic>,
    /// The name of the delay topic, if any message must wait there.
    pub(super) delay_topic: Option<String>,
    pub(super) rules: Rules,
}

impl Destination {
    /// This asks the broker only if the producer does not know the topics.
    pub(super) async fn find(
        connection: &Arc<Connection>,
        topic: &Topic,
        messages: &[QueueMessage],
        load: usize,
        is_parking: bool,
    ) -> Result<Self> {
        let names = &connection.config.names;
        let now = now_ms();
        let has_delays = topic.kind() == TopicKind::Plain
            && (is_parking || messages.iter().any(|message| delay::tier(message, now).is_some()));
        let delay_topic = has_delays.then(|| names.delay(topic).name);
        let kind = producer_kind(&connection.config, topic, messages, load);

        if let Some(rules) = known_rules(connection, topic)
            && let Some(producer) = connection.existing_producer(under_rules(kind, rules))
            && let Some(known) = producer.topics().get(names.topic(topic))
            && delay_topic.as_ref().is_none_or(|name| producer.topics().get(name).is_some())
        {
            return Ok(Self { producer, topic: known, delay_topic, rules });
        }
        connection.run(LookUp { topic: topic.clone(), kind, has_delays }, look_up).await
    }
}

/// Only a user's topic is likely to have settings of its own.
fn known_rules(connection: &Connection, topic: &Topic) -> Option<Rules> {
    let usual = Rules { max_bytes: connection.cluster.max_message_bytes, ..Rules::default() };
    connection.rules.get(connection.config.names.topic(topic)).or((!topic.is_users()).then_some(usual))
}

fn under_rules(kind: ProducerKind, rules: Rules) -> ProducerKind {
    match kind {
        ProducerKind::Compressed => kind,
        _ if rules.needs_small_batches() => ProducerKind::SmallBatches,
        _ => kind,
    }
}

pub(super) fn producer_kind(
    config: &Config,
    topic: &Topic,
    messages: &[QueueMessage],
    load: usize,
) -> ProducerKind {
    match topic.kind() {
        _ if messages.iter().any(|message| needs_compression(config, message)) => ProducerKind::Compressed,
        TopicKind::Inbox if messages.len() < BULK_LOAD => ProducerKind::Replies,
        TopicKind::Control => ProducerKind::Messages,
        _ if load >= BULK_LOAD => ProducerKind::Bulk,
        _ => ProducerKind::Messages,
    }
}

/// Whether a message that was received and is passed on, such as a dead letter, may be too large as it is.
fn needs_compression(config: &Config, message: &QueueMessage) -> bool {
    let is_passed_on = message.origin().is_some() || message.only_group().is_some();
    is_passed_on
        && message.body().len() + 2 * message.header_bytes() + OWN_HEADER_BYTES > config.max_batch_bytes
}

struct LookUp {
    topic: Topic,
    kind: ProducerKind,
    has_delays: bool,
}

/// Creates what is missing, except an inbox, which only its owner creates. This blocks.
fn look_up(connection: &Connection, LookUp { topic, kind, has_delays }: &LookUp) -> Result<Destination> {
    let config = &connection.config;
    let name = config.names.topic(topic);
    let existing =
        (topic.kind() != TopicKind::Inbox).then(|| topics::ensure(connection, topic)).transpose()?;
    let rules = known_rules(connection, topic).unwrap_or_else(|| settings::rules(connection, name));
    let producer = connection.producer(under_rules(*kind, rules))?;
    let partitions = if let Some(partitions) = existing {
        if producer.topics().last_partitions(name).is_some_and(|before| before != partitions.count) {
            tracing::warn!(%topic, "the topic's partitions have changed, so a key's new messages may overtake its older ones");
        }
        producer.await_leaders(config, name, &partitions);
        partitions
    } else {
        producer.count_inbox();
        find_inbox(connection, &producer, name)?.ok_or_else(|| topic.gone())?
    };
    let mut delay_topic = None;
    if *has_delays {
        let (name, partitions) = delay::ensure_topic(connection, topic)?;
        producer.await_leaders(config, &name, &partitions);
        producer.topics().insert(&name, partitions);
        delay_topic = Some(name);
    }
    Ok(Destination { topic: producer.topics().insert(name, partitions), producer, delay_topic, rules })
}

/// Each broker of a cluster learns of a new topic by itself, so one may not yet know an inbox that another has just made.
fn find_inbox(connection: &Connection, producer: &Producer, name: &str) -> Result<Option<Partitions>> {
    let may_lag =
        connection.cluster.has_several_brokers() && producer.topics().last_partitions(name).is_none();
    let deadline = Instant::now() + NEW_TOPIC_KNOWN_AFTER;
    loop {
        let found = producer.look_up(&connection.config, name)?;
        if found.is_some() || !may_lag || Instant::now() >= deadline {
            return Ok(found);
        }
        thread::sleep(NEW_TOPIC_KNOWN_AFTER / 10);
    }
}
