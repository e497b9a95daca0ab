//! Reading the first records that groups have left.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anymq_core::{GroupSpec, QueueMessage, Result, adapter::Progress};
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use crate::{
    admin::groups::{self, Unread},
    connection::{Connection, GroupClient, LogOnly, TopicGroup, new_instance_id},
    mapping,
    protocol::fetched::Fetched,
};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Where a group stands in a partition that it has not finished.
#[derive(Clone)]
pub(super) struct Head {
    pub(super) topic: String,
    pub(super) partition: i32,
    start: Progress,
    end: u64,
}

impl Head {
    pub(super) fn of_each(topic: &str, unread: Vec<Unread>) -> impl Iterator<Item = Self> {
        let behind = (0..).zip(unread).filter(|(_, unread)| unread.count() > 0);
        behind.map(move |(partition, Unread { start, end })| Self {
            topic: topic.into(),
            partition,
            start,
            end,
        })
    }

    pub(super) fn place(&self) -> (&str, i32, u64) {
        (&self.topic, self.partition, self.start.position())
    }
}

pub(super) fn peek(connection: &Connection, spec: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
    let partitions = groups::partitions(connection, spec)?;
    let reader = Reader::new(connection, spec, &[])?;
    let unread = groups::unread(&reader.0, spec, partitions)?;
    let heads: Vec<_> = Head::of_each(&reader.0.names.topic, unread).collect();
    let mut partitions: Vec<_> =
        reader.read(&heads, count)?.into_iter().map(|records| records.into_iter().peekable()).collect();
    // A producer sets the times, so a sort could swap two records of one partition.
    let next_oldest = || {
        let timed = partitions.iter_mut().filter_map(|records| Some((records.peek()?.0, records)));
        timed.min_by_key(|(time, _)| *time)?.1.next()
    };
    Ok(std::iter::from_fn(next_oldest).take(count).map(|(_, message)| message).collect())
}

/// A client that is assigned its partitions, and so joins no group. It commits nothing.
pub(super) struct Reader<'a>(GroupClient<'a, LogOnly>);

impl<'a> Reader<'a> {
    fn new(connection: &'a Connection, spec: &GroupSpec, tuning: &[(&str, &str)]) -> Result<Self> {
        let config = &connection.config;
        let tuning = [
            &[("enable.partition.eof", "true"), ("fetch.wait.max.ms", "10"), ("queued.min.messages", "100")],
            tuning,
        ]
        .concat();
        GroupClient::new(config, TopicGroup::of(config, spec), &new_instance_id(), &tuning, LogOnly).map(Self)
    }

    /// It fetches little more than one record of each partition.
    pub(super) fn for_ages(connection: &'a Connection, any: &GroupSpec) -> Result<Self> {
        Self::new(connection, any, &[("max.partition.fetch.bytes", "4096")])
    }

    /// Up to `count` unfinished records from each head on, with their times. The heads must be in different partitions.
    pub(super) fn read(&self, heads: &[Head], count: usize) -> Result<Vec<Vec<(u64, QueueMessage)>>> {
        let client = &self.0;
        let mut found = vec![Vec::new(); heads.len()];
        let mut open: HashMap<_, _> = heads
            .iter()
            .enumerate()
            .map(|(index, head)| ((head.topic.clone(), head.partition), index))
            .collect();
        client.explain(client.consumer.assign(&client.explain(starts(heads))?))?;
        let mut deadline = Instant::now() + client.config.timeout;
        while !open.is_empty() {
            let record = match client.consumer.poll(POLL_INTERVAL) {
                Some(Ok(record)) => record,
                // That names no topic. What is left of a partition may be only the markers of transactions.
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    let positions = client.explain(client.consumer.position())?;
                    for entry in positions.elements() {
                        let key = (entry.topic().to_owned(), entry.partition());
                        let is_at_end =
                            |&index: &usize| entry.offset().to_raw() >= Some(heads[index].end as i64);
                        if open.get(&key).is_some_and(is_at_end) {
                            open.remove(&key);
                        }
                    }
                    continue;
                }
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed) => {
                    return client.explain(Err(error));
                }
                _ if Instant::now() < deadline => continue,
                _ => return Err(client.explain_code(Code::OperationTimedOut)),
            };
            let key = (record.topic().to_owned(), record.partition());
            let Some(&index) = open.get(&key) else { continue };
            let offset = record.offset() as u64;
            if !heads[index].start.is_finished(offset) {
                let record = Fetched::from(&record);
                found[index].push((record.timestamp_ms().unwrap_or(0), mapping::from_record(record)));
            }
            if found[index].len() == count || offset + 1 >= heads[index].end {
                open.remove(&key);
                client.explain(
                    client.consumer.incremental_unassign(&client.explain(starts(&heads[index..=index]))?),
                )?;
            }
            deadline = Instant::now() + client.config.timeout;
        }
        Ok(found)
    }
}

fn starts(heads: &[Head]) -> rdkafka::error::KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for head in heads {
        list.add_partition(&head.topic, head.partition)
            .set_offset(Offset::Offset(head.start.position() as i64))?;
    }
    Ok(list)
}
