//! Sends one batch, and gets a result for each message.
//!
//! A producer trusts what it knows of a topic for a while, so the topic may have been deleted meanwhile. The messages
//! that fail for that reason get a second round, which looks the topic up again and so may create it. So do those
//! whose batch was refused, perhaps over another message in it.

use std::{iter, sync::Arc};

use anymq_core::{
    Confirmations, Error, ErrorKind, QueueMessage, Receipts, Result, Topic, adapter::BatchResults, now_ms,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::oneshot;

use super::destination::Destination;
use crate::{
    connection::{Connection, Failure, PendingBatch, RecordRef, Rules},
    delay, error, mapping,
    protocol::threads,
};

/// `load` is how many publishes are in flight, these among them. With a `tier`, all go to that one of the delay topic.
pub(super) async fn send(
    connection: &Arc<Connection>,
    topic: &Topic,
    messages: &[QueueMessage],
    load: usize,
    confirmations: &Confirmations,
    tier: Option<i32>,
) -> Receipts {
    let results = BatchResults::new(messages);
    let mut batch =
        Batch { connection, topic, messages, load, confirmations, tier, results, was_invalid: false };
    let mut outcome = batch.send_pending(Round::First).await;
    let may_pass = |error: &Error| {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::TooLarge | ErrorKind::InvalidMessage)
    };
    if outcome.is_ok() && batch.results.retry(may_pass) {
        outcome = batch.send_pending(Round::Second).await;
    }
    // Messages are left pending only by a round that failed as a whole.
    let round_error = outcome.err();
    batch.results.finish(|| round_error.clone().unwrap_or_else(threads::ended_unexpectedly))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    First,
    Second,
}

struct Batch<'a> {
    connection: &'a Arc<Connection>,
    topic: &'a Topic,
    messages: &'a [QueueMessage],
    load: usize,
    confirmations: &'a Confirmations,
    tier: Option<i32>,
    results: BatchResults<'a>,
    /// Whether the broker has refused a record as invalid, as a compacted topic does those without a key.
    was_invalid: bool,
}

impl Batch<'_> {
    /// Sends the messages that have no result, and gives each one.
    async fn send_pending(&mut self, round: Round) -> Result<()> {
        let destination =
            Destination::find(self.connection, self.topic, self.messages, self.load, self.tier.is_some())
                .await?;
        let report = self.enqueue_pending(&destination, round);
        let failures = report.await.map_err(|_| threads::ended_unexpectedly())?;
        let is_gone = failures.iter().any(|failure| error::is_destination_gone(failure.code));
        let rules = &self.connection.rules;
        if failures.iter().any(|failure| error::is_too_large(failure.code)) {
            rules.insert(self.topic_name(), Rules { has_refused_a_size: true, ..destination.rules });
        }
        if failures.iter().any(|failure| failure.code == Code::InvalidRecord) {
            rules.forget(self.topic_name());
            self.was_invalid = true;
        }
        for Failure { index, code } in failures {
            let mut failure = self.explain(code, round);
            if error::may_be_stored(code) {
                failure = failure.with_may_be_stored();
            }
            self.results.fail(index, failure);
        }
        for index in self.results.pending() {
            self.results.confirm(index);
        }
        if self.results.has_failures() {
            let known = destination.producer.topics();
            for name in iter::once(self.topic_name()).chain(destination.delay_topic.as_deref()) {
                if is_gone { known.forget(name) } else { known.doubt(name) }
            }
        }
        Ok(())
    }

    /// Hands the records to the client. The receiver gets its report on those that it took.
    fn enqueue_pending(
        &mut self,
        destination: &Destination,
        round: Round,
    ) -> oneshot::Receiver<Vec<Failure>> {
        let (batch, report) = PendingBatch::new(self.confirmations.clone());
        let topic_name = self.connection.config.names.topic(self.topic);
        let now = now_ms();
        let mut unkeyed_partitions = destination.topic.assign_partitions(self.messages.len(), self.load);

        // All are made before the first is queued, so that they are queued in time to leave together.
        let pending = self.results.pending();
        let mut records = Vec::with_capacity(pending.len());
        for index in pending {
            let message = &self.messages[index];
            let tier = self.tier.or_else(|| delay::tier(message, now));
            if let Some(code) = self.broken_rule(destination.rules, message, tier.is_some()) {
                self.results.fail(index, self.explain(code, round));
                continue;
            }
            let (name, partition) = match (&destination.delay_topic, tier) {
                (Some(delay_topic), Some(tier)) => (delay_topic.as_str(), Some(tier)),
                // The client chooses the partition by the key.
                _ if message.key().is_some() => (topic_name, None),
                _ => (topic_name, unkeyed_partitions.next()),
            };
            let reference = RecordRef { batch: batch.clone(), index };
            records.push(mapping::to_record(name, partition, message, reference));
        }
        for record in records {
            let index = record.reference.index;
            if !self.results.skip_if_blocked(index)
                && let Err(code) = destination.producer.enqueue(record)
            {
                self.results.fail(index, self.explain(code, round));
            }
        }
        report
    }

    /// The delay topic would take a message that its own topic never will.
    fn broken_rule(&self, rules: Rules, message: &QueueMessage, is_delayed: bool) -> Option<Code> {
        if self.tier.is_some() {
            None
        } else if (rules.needs_keys || self.was_invalid) && message.key().is_none() {
            Some(Code::InvalidRecord)
        } else if is_delayed
            && rules.max_bytes.is_some_and(|limit| message.body().len() + message.header_bytes() > limit)
        {
            Some(Code::MessageSizeTooLarge)
        } else {
            None
        }
    }

    fn topic_name(&self) -> &str {
        self.connection.config.names.topic(self.topic)
    }

    fn explain(&self, code: Code, round: Round) -> Error {
        let name = self.topic_name();
        if round == Round::First && error::is_destination_gone(code) {
            // No other code gives this kind. It selects the message for the second round, and no caller sees it.
            return Error::new(ErrorKind::NotFound, format!("topic '{name}' was deleted"));
        }
        self.connection
            .config
            .explain_for_topic(code, "Write", name)
            .context(format_args!("writing to '{name}'"))
    }
}
