//! Creating and deleting groups, and finding where one stands.
//!
//! A group exists on the broker by its commits. A consumer that is starting asks through its own client, which spares
//! it a second one, so these functions take any [`GroupClient`].

use std::{ops::Range, time::Duration};

use anymq_core::{GroupSpec, Result, Start, TopicKind};
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use super::{request, topics};
use crate::{
    connection::{Connection, GroupClient, TopicGroup},
    names,
    protocol::threads::retry,
};

/// Whether this is the group that holds dead letters.
///
/// Kafka drops the offsets of a group that has been without members for a week, and this one never has any. So it
/// counts as existing while its topic does, and starts at the oldest record; finished records are deleted.
pub(crate) fn holds_dead_letters(spec: &GroupSpec) -> bool {
    spec.topic().kind() == TopicKind::DeadLetters
}

/// Commits the start of a new group, and checks the `ordered` setting of one that exists.
pub(crate) fn ensure(
    client: &GroupClient<'_, impl ConsumerContext>,
    spec: &GroupSpec,
    partitions: i32,
) -> Result<()> {
    let from_earliest = spec.start() == Start::Earliest || holds_dead_letters(spec);
    // The start is read before the commits. Should another process declare the group at the same moment, this start
    // then lies before anything that was published after its call returned.
    let starts = watermarks(client, partitions, if from_earliest { Offset::Beginning } else { Offset::End })?;
    let starts: Vec<_> = (0..).zip(starts).collect();
    let starts = client.explain(client.names.position_list(&starts))?;
    retry(client.config.timeout, |_| {
        let commits = StoredCommits::read(client, partitions)?;
        if commits.ordered == Some(!spec.ordered()) {
            return Err(spec.conflict());
        }
        if commits.exist() {
            return Ok(());
        }
        match client.consumer.commit(&starts, CommitMode::Sync) {
            // The group has members, so it is not new. A partition without a commit is read from its start.
            Err(KafkaError::ConsumerCommit(Code::UnknownMemberId)) => Ok(()),
            outcome => client.explain(outcome),
        }
    })
}

/// Deletes a group. While the broker refuses, as it does for a group with members, this tries again until `timeout`.
pub(super) fn delete(connection: &Connection, name: &str, timeout: Duration) -> Result<()> {
    let config = &connection.config;
    let options = request::options(config.timeout);
    let mut last_refusal = None;
    let outcome = retry(timeout, |_| {
        let answer = connection.admin_request(async |admin| admin.delete_groups(&[name], &options).await)?;
        last_refusal = request::error_code(answer);
        match last_refusal {
            None | Some(Code::GroupIdNotFound) => Ok(()),
            Some(_) => Err(config.explain_code(Code::InProgress)),
        }
    });
    outcome.map_err(|error| last_refusal.map_or(error, |code| config.explain_code(code)))
}

pub(crate) fn backlog(connection: &Connection, spec: &GroupSpec) -> Result<u64> {
    let config = &connection.config;
    let client = GroupClient::for_queries(config, TopicGroup::of(config, spec))?;
    let ranges = unread(connection, &client, spec)?;
    Ok(ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum())
}

/// The offsets that the group has still to read, for each partition.
pub(crate) fn unread(
    connection: &Connection,
    client: &GroupClient<'_, impl ConsumerContext>,
    spec: &GroupSpec,
) -> Result<Vec<Range<u64>>> {
    let partitions = topics::look_up(connection, &client.names.topic)?.ok_or_else(|| spec.not_found())?;
    let firsts = watermarks(client, partitions, Offset::Beginning)?;
    let commits = StoredCommits::read(client, partitions)?;
    if !commits.exist() && !holds_dead_letters(spec) {
        return Err(spec.not_found());
    }
    let ends = watermarks(client, partitions, Offset::End)?;
    let mut ranges = Vec::new();
    for ((first, end), commit) in firsts.into_iter().zip(ends).zip(commits.offsets) {
        // A member whose commit lies outside the log starts at the first record too.
        let start = commit.filter(|commit| (first..=end).contains(commit)).unwrap_or(first);
        ranges.push(start..end);
    }
    Ok(ranges)
}

/// Fails if the group has members. While it has, the broker takes commits only from them.
pub(crate) fn check_no_members(
    client: &GroupClient<'_, impl ConsumerContext>,
    spec: &GroupSpec,
) -> Result<()> {
    let groups = client.consumer.fetch_group_list(Some(&client.names.group), client.config.timeout);
    if client.explain(groups)?.groups().iter().any(|group| !group.members().is_empty()) {
        return Err(spec.busy());
    }
    Ok(())
}

/// For each partition, its first offset if `which` is [`Offset::Beginning`], or its next one if [`Offset::End`].
pub(crate) fn watermarks(
    client: &GroupClient<'_, impl ConsumerContext>,
    partitions: i32,
    which: Offset,
) -> Result<Vec<u64>> {
    retry(client.config.timeout, |time_left| {
        // A new client that is left to find the leaders by itself often waits for one of its timers first.
        client.explain(client.consumer.fetch_metadata(Some(&client.names.topic), time_left))?;
        let question = client.names.offset_list((0..partitions).map(|partition| (partition, which)));
        let answer =
            client.explain(client.consumer.offsets_for_times(client.explain(question)?, time_left))?;
        let all: Option<_> = offsets_in(client, &answer)?.into_iter().collect();
        all.ok_or_else(|| client.config.explain_code(Code::OffsetNotAvailable))
    })
}

/// The offset that an answer gives for each partition, in order.
fn offsets_in(
    client: &GroupClient<'_, impl ConsumerContext>,
    answer: &TopicPartitionList,
) -> Result<Vec<Option<u64>>> {
    let mut offsets = Vec::new();
    for entry in answer.elements() {
        client.explain(entry.error())?;
        offsets.push(entry.offset().to_raw().and_then(|offset| offset.try_into().ok()));
    }
    Ok(offsets)
}

/// What the broker has stored for a group.
struct StoredCommits {
    offsets: Vec<Option<u64>>,
    /// Unknown for a group that only other clients have committed to.
    ordered: Option<bool>,
}

impl StoredCommits {
    fn read(client: &GroupClient<'_, impl ConsumerContext>, partitions: i32) -> Result<Self> {
        retry(client.config.timeout, |time_left| {
            let question =
                client.names.offset_list((0..partitions).map(|partition| (partition, Offset::Invalid)));
            let answer =
                client.explain(client.consumer.committed_offsets(client.explain(question)?, time_left))?;
            let entries = answer.elements();
            let any_commit_says = |&ordered: &bool| {
                let metadata = names::commit_metadata(ordered);
                entries.iter().any(|entry| entry.offset() != Offset::Invalid && entry.metadata() == metadata)
            };
            let ordered = [true, false].into_iter().find(any_commit_says);
            Ok(Self { offsets: offsets_in(client, &answer)?, ordered })
        })
    }

    fn exist(&self) -> bool {
        self.offsets.iter().any(Option::is_some)
    }
}
