//! Sending batches.

use std::{collections::HashMap, sync::Arc};

use anymq_core::{Error, ErrorKind, Outbound, QueueMessage, Receipts, Result, Topic, TopicKind, now_ms};
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::{
    admin,
    connection::{Connection, Lane, Shared},
    delay,
    error::is_gone,
    mapping,
    producer::{Failures, Flight, Known, Producer},
    threads,
};

pub(crate) async fn publish(connection: &Arc<Connection>, batch: Outbound) -> Receipts {
    let sending = send_under(connection, batch.topic(), batch.messages(), batch.load());
    tokio::time::timeout_at(batch.deadline(), sending).await.unwrap_or_else(|_| {
        let text = format!(
            "Kafka at {} did not confirm in time, so the message may or may not be stored; check the broker",
            connection.config.address
        );
        batch.fail(&Error::new(ErrorKind::Timeout, text))
    })
}

/// Sends messages and waits for the broker's word on each. It needs no runtime.
pub(crate) async fn send(connection: &Arc<Connection>, topic: &Topic, messages: &[QueueMessage]) -> Receipts {
    send_under(connection, topic, messages, messages.len()).await
}

async fn send_under(
    connection: &Arc<Connection>,
    topic: &Topic,
    messages: &[QueueMessage],
    load: usize,
) -> Receipts {
    let mut receipts = vec![Ok(()); messages.len()];
    let mut pending: Vec<usize> = (0..messages.len()).collect();
    // The second round is for a topic that was deleted since it was last looked up.
    for is_first in [true, false] {
        let failures = match attempt(connection, topic, messages, &pending, load).await {
            Ok(failures) => failures,
            Err(error) => {
                pending.into_iter().for_each(|index| receipts[index] = Err(error.clone()));
                break;
            }
        };
        pending.clear();
        for (index, code) in failures {
            // The client also says "destroyed" of the records in a partition that has vanished.
            if is_first && (is_gone(code) || code == Code::BrokerDestroy) {
                pending.push(index);
            } else {
                let (config, name) = (&connection.config, connection.config.names.topic(topic));
                receipts[index] = Err(config.explain_code(code).context(format_args!("writing to '{name}'")));
            }
        }
        if pending.is_empty() {
            break;
        }
        pending.sort_unstable();
    }
    receipts
}

async fn attempt(
    connection: &Arc<Connection>,
    topic: &Topic,
    messages: &[QueueMessage],
    indexes: &[usize],
    load: usize,
) -> Result<Failures> {
    let names = &connection.config.names;
    let (name, now) = (names.topic(topic), now_ms());
    let delays = topic.kind() == TopicKind::Plain
        && messages.iter().any(|message| delay::tier(message, now).is_some());
    let delay_topic = delays.then(|| names.delay(topic).name);

    let lane = Lane::of(&connection.config, topic, messages, load);
    let ready = connection.current(lane).and_then(|producer| {
        let known = producer.known(name)?;
        delay_topic.iter().all(|name| producer.known(name).is_some()).then_some((producer, known))
    });
    let (producer, known) = match ready {
        Some(ready) => ready,
        None => connection.run((topic.clone(), lane, delays), prepare).await?,
    };

    let (flight, report) = Flight::new();
    {
        let (now, mut dealt, mut failed_keys) = (now_ms(), known.deal(load), HashMap::new());
        // All are made before the first is queued, so that they are queued in time to leave together.
        let records: Vec<_> = (indexes.iter().map(|&index| (index, &messages[index])))
            .map(|(index, message)| {
                let (name, partition) = match delay_topic.as_deref().zip(delay::tier(message, now)) {
                    Some((delay_topic, tier)) => (delay_topic, Some(tier)),
                    None => (name, message.key().is_none().then(|| dealt.next()).flatten()),
                };
                mapping::to_record(name, partition, message, Box::new((flight.clone(), index)))
            })
            .collect();
        for record in records {
            let (key, index) = (record.key, record.delivery_opaque.1);
            let earlier = key.and_then(|key| failed_keys.get(key)).copied();
            if let Err(code) = earlier.map_or_else(|| producer.enqueue(record), Err) {
                flight.fail(index, code);
                failed_keys.extend(key.map(|key| (key, code)));
            }
        }
    }
    drop(flight);

    let failures = report.await.map_err(|_| threads::vanished())?;
    if !failures.is_empty() {
        delay_topic.as_deref().into_iter().chain([name]).for_each(|name| producer.forget(name));
    }
    Ok(failures)
}

/// Makes sure that the topic exists, and its delay topic if asked, and that the producer knows it.
fn prepare(
    connection: &Connection,
    (topic, lane, delays): &(Topic, Lane, bool),
) -> Result<(Shared<Producer>, Arc<Known>)> {
    let (config, producer) = (&connection.config, connection.producer(*lane)?);
    let name = config.names.topic(topic);
    let partitions = if topic.kind() == TopicKind::Inbox {
        producer.count_inbox();
        let gone = || Error::new(ErrorKind::NotFound, format!("the inbox '{name}' is gone, as is its owner"));
        producer.look_up(config, name)?.ok_or_else(gone)?
    } else {
        let partitions = admin::open(connection, topic)?;
        producer.await_leaders(config, name, partitions);
        partitions
    };
    if *delays {
        let layout = delay::open(connection, topic)?;
        producer.await_leaders(config, &layout.name, layout.partitions);
        producer.remember(&layout.name, layout.partitions);
    }
    let known = producer.remember(name, partitions);
    Ok((producer, known))
}
