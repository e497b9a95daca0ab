//! Publishing in two steps, for an outbox: a message is prepared now, and sent later, perhaps by another process.

use std::pin::pin;

use anymq_core::{Error, QueueMessage, Result, Topic};
use foldhash::HashMap;
use futures::future::join_all;

use super::{
    publisher::{MAX_BATCH_BYTES, MAX_BATCH_MESSAGES, Publisher, WhenFull},
    receipt::{Published, Receipt},
};

/// A message that has passed the checks of a publish, and has not been sent. It has its id and absolute times.
#[derive(Clone, Debug)]
pub struct Prepared {
    topic: Topic,
    message: QueueMessage,
}

impl Prepared {
    /// The message as it will be sent.
    pub fn message(&self) -> &QueueMessage {
        &self.message
    }

    pub(crate) async fn new(publisher: &Publisher, topic: Topic, message: QueueMessage) -> Result<Self> {
        Ok(Self { message: publisher.prepare_ahead(&topic, message).await?, topic })
    }

    pub(crate) fn restore(
        publisher: &Publisher,
        topic: Topic,
        message: QueueMessage,
        written_ms: u64,
    ) -> Result<Self> {
        Ok(Self { message: publisher.prepare_as_of(written_ms, message)?, topic })
    }
}

/// Sends to all topics at once, and to each in order.
pub(crate) async fn publish_prepared(publisher: &Publisher, all: &[Prepared]) -> Published {
    let mut by_topic: HashMap<&Topic, Vec<Indexed<'_>>> = HashMap::default();
    for (index, prepared) in all.iter().enumerate() {
        by_topic.entry(&prepared.topic).or_default().push((index, &prepared.message));
    }
    let sending = by_topic.into_iter().map(|(topic, messages)| publish_to(publisher, topic, messages));
    let mut results: Vec<_> = all.iter().map(|prepared| Ok(Receipt(prepared.message.clone()))).collect();
    for (index, error) in join_all(sending).await.into_iter().flatten() {
        results[index] = Err(publisher.locate(error, &all[index].topic));
    }
    Published(results)
}

/// A message with its place among all that are sent.
type Indexed<'a> = (usize, &'a QueueMessage);

/// Gives the failures.
async fn publish_to(publisher: &Publisher, topic: &Topic, messages: Vec<Indexed<'_>>) -> Vec<(usize, Error)> {
    if let Err(error) = publisher.check_groups(topic, None, publisher.default_timeout()).await {
        return messages.into_iter().map(|(index, _)| (index, error.clone())).collect();
    }
    let span = publisher.begin_span(topic, messages.len());
    let rounds = if publisher.refuses_singly() { one_of_each_key(messages) } else { vec![messages] };
    let batches = rounds.iter().flat_map(|round| batches_of(round)).collect();
    let failures = span.around(pin!(send_in_turn(publisher, topic, batches))).await;
    match failures.first() {
        Some((_, first)) => span.fail_some(failures.len(), first),
        None => span.succeed(),
    }
    failures
}

async fn send_in_turn(
    publisher: &Publisher,
    topic: &Topic,
    batches: Vec<&[Indexed<'_>]>,
) -> Vec<(usize, Error)> {
    let mut failures: Vec<(usize, Error)> = Vec::new();
    let mut batches = batches.into_iter();
    while failures.is_empty()
        && let Some(batch) = batches.next()
    {
        let messages = batch.iter().map(|(_, message)| QueueMessage::clone(message)).collect();
        let receipts =
            publisher.send_batch(topic, messages, publisher.default_timeout(), WhenFull::Wait).await;
        failures.extend(
            batch.iter().zip(receipts).filter_map(|((index, _), receipt)| Some((*index, receipt.err()?))),
        );
    }
    if let Some((_, first)) = failures.first() {
        let not_sent = first.clone().context("not sent, as an earlier message failed");
        failures.extend(batches.flatten().map(|(index, _)| (*index, not_sent.clone())));
    }
    failures
}

/// The first message of each key, then the second of each, and so on.
fn one_of_each_key(messages: Vec<Indexed<'_>>) -> Vec<Vec<Indexed<'_>>> {
    let mut rounds: Vec<Vec<_>> = Vec::new();
    let mut counts: HashMap<&str, usize> = HashMap::default();
    for (index, message) in messages {
        let round =
            message.key().map_or(0, |key| *counts.entry(key).and_modify(|count| *count += 1).or_default());
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push((index, message));
    }
    rounds
}

fn batches_of<'a, 'm>(mut rest: &'a [Indexed<'m>]) -> Vec<&'a [Indexed<'m>]> {
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let mut bytes = 0;
        let fits = |(_, message): &&Indexed<'_>| {
            let has_room = bytes < MAX_BATCH_BYTES;
            bytes += message.body().len();
            has_room
        };
        let count = rest.iter().take(MAX_BATCH_MESSAGES).take_while(fits).count();
        batches.push(&rest[..count]);
        rest = &rest[count..];
    }
    batches
}
