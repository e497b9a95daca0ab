//! Noticing what an operator does to the topic of a running reader. librdkafka would go on at its old offsets in a topic that was
//! deleted and made again, and tells of retention only in its log.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anymq_core::{Error, ErrorKind, GroupSpec, Result};
use rdkafka::consumer::Consumer;

use super::member::Member;
use crate::{
    connection::Connection,
    protocol::ffi::{TopicDescription, TopicQuestion},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// How long a reader that is starting or closing waits for the answer.
const ANSWER_WAIT: Duration = Duration::from_millis(500);

pub(super) struct TopicWatch<'a> {
    connection: &'a Connection,
    member: &'a Member<'a>,
    spec: &'a GroupSpec,
    id: Option<u128>,
    question: Option<TopicQuestion<'a>>,
    asked_at: Instant,
    /// For each partition, the offset up to which its deleted records were reported.
    reported: HashMap<i32, i64>,
}

impl<'a> TopicWatch<'a> {
    pub(super) fn start(connection: &'a Connection, member: &'a Member<'a>, spec: &'a GroupSpec) -> Self {
        let mut watch = Self {
            connection,
            member,
            spec,
            id: None,
            question: None,
            asked_at: Instant::now(),
            reported: HashMap::new(),
        };
        watch.id = watch.describe_now().map(|description| description.id);
        watch
    }

    /// Takes the next step without waiting. It fails if the topic is another than it was.
    pub(super) fn check(&mut self) -> Result<()> {
        self.report_resets();
        if self.question.is_none() && self.asked_at.elapsed() >= CHECK_INTERVAL {
            self.ask();
        }
        match self.answer() {
            Some(description) => self.follow(&description),
            None => Ok(()),
        }
    }

    /// Makes sure that the last commit holds no offsets of an earlier topic.
    pub(super) fn check_before_closing(mut self) {
        self.report_resets();
        if let Some(description) = self.describe_now() {
            _ = self.follow(&description);
        }
    }

    /// With the reader's own client, the question would wait behind a fetch that the broker holds open.
    fn describe_now(&self) -> Option<TopicDescription> {
        self.connection.asker().ok()?.describe(&self.member.client.names.topic, ANSWER_WAIT)
    }

    fn ask(&mut self) {
        let client = &self.member.client;
        self.question = TopicQuestion::ask(client.consumer.client(), &client.names.topic);
        self.asked_at = Instant::now();
    }

    fn answer(&mut self) -> Option<TopicDescription> {
        let answer = self.question.as_ref()?.answer(Duration::ZERO)?;
        self.question = None;
        answer
    }

    fn follow(&mut self, description: &TopicDescription) -> Result<()> {
        let was_made_again = self.id.replace(description.id).is_some_and(|known| known != description.id);
        if !was_made_again {
            return if self.spec.group().is_none() {
                self.member.assign_new_partitions(description.partitions)
            } else {
                Ok(())
            };
        }
        let cause = format!("topic '{}' was deleted and made again", self.member.client.names.topic);
        if self.spec.group().is_some() {
            self.spec.report_loss(None, &cause);
            self.member.offsets().rewind();
        }
        Err(Error::new(ErrorKind::Unavailable, cause))
    }

    /// The client has gone to the oldest record of each partition whose log lacks the offset that it had.
    ///
    /// A seek that checks the gap has it do so again, and each record is reported once.
    fn report_resets(&mut self) {
        let client = &self.member.client;
        let topic = &client.names.topic;
        for (partition, offset) in self.member.take_resets() {
            let watermarks = client.consumer.fetch_watermarks(topic, partition, ANSWER_WAIT * 4);
            let cause = format!(
                "Kafka has deleted records of partition {partition} before they were read; check its retention"
            );
            match watermarks {
                Ok((first, _)) if first > offset => {
                    let reported = self.reported.insert(partition, first).unwrap_or(0);
                    if let missed @ 1.. = first - offset.max(reported) {
                        self.spec.report_loss(Some(missed.unsigned_abs()), &cause);
                    }
                }
                Ok(_) => tracing::warn!(
                    topic,
                    partition,
                    offset,
                    "a position lies beyond the log; reading that from its start"
                ),
                Err(_) => self.spec.report_loss(None, &cause),
            }
        }
    }
}
