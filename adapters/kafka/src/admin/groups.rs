//! Creating and deleting groups, and finding where one stands.
//!
//! A group exists on the broker by its commits. A consumer that is starting asks through its own client, which spares
//! it a second one, so these functions take any [`GroupClient`].

use std::time::Duration;

use anymq_core::{Error, ErrorKind, GroupSpec, Result, Start, Topic, TopicKind, adapter::Progress};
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

/// Whether this is the one group of a topic that holds dead letters, a crash log or scheduled retries.
///
/// Kafka drops the offsets of a group that has been without members for a week, and some of these never have any. So such
/// a group counts as existing while its topic does, and starts at the oldest record; finished records are deleted.
pub(crate) fn is_holding(spec: &GroupSpec) -> bool {
    let topic = spec.topic();
    topic.kind() == TopicKind::DeadLetters || topic.is_retries()
}

/// Commits the start of a new group, and checks the `ordered` setting of one that exists.
pub(crate) fn ensure(
    connection: &Connection,
    client: &GroupClient<'_, impl ConsumerContext>,
    spec: &GroupSpec,
    partitions: i32,
) -> Result<()> {
    let exists = || {
        let commits = StoredCommits::read(client, partitions)?;
        if commits.ordered == Some(!spec.ordered()) { Err(spec.conflict()) } else { Ok(commits.exist()) }
    };
    // Only a new group needs every partition's leader.
    if exists()? {
        return Ok(());
    }
    let has_lost_its_commits = has_dead_letter_topic(connection, spec)?;
    let from_earliest = spec.start() == Start::Earliest || is_holding(spec) || has_lost_its_commits;
    // The commits are read again after the start. Should another process declare the group at the same moment, this start
    // then lies before anything that was published after its call returned.
    let starts = watermarks(client, partitions, if from_earliest { Offset::Beginning } else { Offset::End })?;
    let starts: Vec<_> = (0..).zip(starts).collect();
    let starts = client.explain(client.names.position_list(&starts))?;
    retry(client.config.timeout, |_| {
        if exists()? {
            return Ok(());
        }
        match client.consumer.commit(&starts, CommitMode::Sync) {
            // The group has members, so it is not new. A partition without a commit is read from its start.
            Err(KafkaError::ConsumerCommit(Code::UnknownMemberId)) => Ok(()),
            Ok(()) if spec.rejoining() && !is_holding(spec) => {
                spec.report_deleted();
                Ok(())
            }
            Ok(()) if has_lost_its_commits => {
                tracing::warn!(
                    "{spec} has no commits, as after a week without members, so it starts at the oldest record"
                );
                Ok(())
            }
            outcome => client.explain(outcome),
        }
    })
}

/// That topic is made after a group's first commit, and outlives its last.
fn has_dead_letter_topic(connection: &Connection, spec: &GroupSpec) -> Result<bool> {
    let Some(letters) = spec.dead_letters().filter(|_| spec.topic().is_users()) else { return Ok(false) };
    match topics::exists(connection, letters.topic()) {
        Err(refusal) if refusal.kind() == ErrorKind::Auth => Ok(false),
        answer => answer,
    }
}

/// Deleting a group drops its commits in every topic.
pub(super) fn check_has_no_other_topic(connection: &Connection, spec: &GroupSpec) -> Result<()> {
    let config = &connection.config;
    let client = GroupClient::for_queries(config, TopicGroup::of(config, spec))?;
    let mut others = TopicPartitionList::new();
    for topic in connection.asker()?.metadata(config, None)?.topics() {
        if topic.name() != client.names.topic {
            topic
                .partitions()
                .iter()
                .for_each(|partition| _ = others.add_partition(topic.name(), partition.id()));
        }
    }
    if others.count() == 0 {
        return Ok(());
    }
    let commits = client.commits(&others, config.timeout)?;
    let Some(other) = commits.elements().into_iter().find(|entry| entry.offset() != Offset::Invalid) else {
        return Ok(());
    };
    let text = format!(
        "{spec} is the Kafka group {:?}, which also reads '{}'; delete its offsets with `kafka-consumer-groups --delete-offsets`",
        client.names.group,
        other.topic()
    );
    Err(Error::new(ErrorKind::Unsupported, text))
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
    let partitions = partitions(connection, spec)?;
    let client = GroupClient::for_counting(config, TopicGroup::of(config, spec))?;
    Ok(unread(&client, spec, partitions)?.iter().map(Unread::count).sum())
}

/// How many messages in a topic's delay topic the relays have not moved on.
pub(crate) fn count_delayed(connection: &Connection, topic: &Topic) -> Result<u64> {
    let config = &connection.config;
    let names = TopicGroup::of_relay(config, topic);
    let Some(partitions) = topics::look_up(connection, &names.topic)? else { return Ok(0) };
    let client = GroupClient::for_queries(config, names)?;
    let firsts = watermarks(&client, partitions, Offset::Beginning)?;
    let commits = StoredCommits::read(&client, partitions)?;
    let ends = watermarks(&client, partitions, Offset::End)?;
    Ok(commits.unread(&firsts, &ends).iter().map(Unread::count).sum())
}

/// How many partitions a group's topic has. Without the topic there is no group.
pub(crate) fn partitions(connection: &Connection, spec: &GroupSpec) -> Result<i32> {
    topics::look_up(connection, connection.config.names.topic(spec.topic()))?.ok_or_else(|| spec.not_found())
}

/// What a group has still to read in one partition.
pub(crate) struct Unread {
    pub(crate) start: Progress,
    pub(crate) end: u64,
}

impl Unread {
    pub(crate) fn count(&self) -> u64 {
        self.end.saturating_sub(self.start.position() + self.start.finished_count())
    }
}

/// What a group that exists has still to read, for each partition.
pub(crate) fn unread(
    client: &GroupClient<'_, impl ConsumerContext>,
    spec: &GroupSpec,
    partitions: i32,
) -> Result<Vec<Unread>> {
    let firsts = watermarks(client, partitions, Offset::Beginning)?;
    let commits = StoredCommits::read(client, partitions)?;
    if !commits.exist() && !is_holding(spec) {
        return Err(spec.not_found());
    }
    Ok(commits.unread(&firsts, &watermarks(client, partitions, Offset::End)?))
}

/// Fails if the group has members. While it has, the broker takes commits only from them.
pub(crate) fn check_no_members(
    client: &GroupClient<'_, impl ConsumerContext>,
    spec: &GroupSpec,
    partitions: i32,
) -> Result<()> {
    let groups = client.consumer.fetch_group_list(Some(&client.names.group), client.config.timeout);
    if client.explain(groups)?.groups().iter().any(|group| !group.members().is_empty()) {
        return Err(spec.busy());
    }
    // That list lacks the members that use the consumer protocol of Kafka 4.
    if !is_holding(spec) && has_members(client, spec, partitions)? {
        return Err(spec.busy());
    }
    Ok(())
}

/// Finds that out by repeating the group's commits, which takes the rights of a member.
pub(super) fn has_members(
    client: &GroupClient<'_, impl ConsumerContext>,
    spec: &GroupSpec,
    partitions: i32,
) -> Result<bool> {
    let question = client.names.offset_list((0..partitions).map(|partition| (partition, Offset::Invalid)));
    let commits = client.commits(&client.explain(question)?, client.config.timeout)?;
    match client.consumer.commit(&commits, CommitMode::Sync) {
        Err(KafkaError::ConsumerCommit(Code::UnknownMemberId)) => Ok(true),
        Err(KafkaError::ConsumerCommit(Code::NoOffset)) => Err(spec.not_found()),
        outcome => client.explain(outcome).map(|()| false),
    }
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
pub(crate) fn offsets_in(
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
pub(crate) struct StoredCommits {
    offsets: Vec<Option<u64>>,
    /// For each partition whose commit lists finished offsets.
    progress: Vec<Option<Progress>>,
    /// Unknown for a group that only other clients have committed to.
    pub(crate) ordered: Option<bool>,
}

impl StoredCommits {
    pub(crate) fn read(client: &GroupClient<'_, impl ConsumerContext>, partitions: i32) -> Result<Self> {
        retry(client.config.timeout, |time_left| {
            let question =
                client.names.offset_list((0..partitions).map(|partition| (partition, Offset::Invalid)));
            let answer = client.commits(&client.explain(question)?, time_left)?;
            let entries = answer.elements();
            let commits = offsets_in(client, &answer)?.into_iter().zip(&entries);
            Ok(Self::new(commits.map(|(offset, entry)| Some((offset?, entry.metadata())))))
        })
    }

    /// From the offset and the metadata of each partition that has a commit.
    pub(crate) fn new<'a>(commits: impl Iterator<Item = Option<(u64, &'a str)>>) -> Self {
        let mut stored = Self { offsets: Vec::new(), progress: Vec::new(), ordered: None };
        for commit in commits {
            let (plain, progress) = names::split_metadata(commit.map_or("", |(_, metadata)| metadata));
            let says = [true, false].into_iter().find(|&ordered| names::commit_metadata(ordered) == plain);
            stored.ordered = stored.ordered.max(says);
            stored.offsets.push(commit.map(|(offset, _)| offset));
            stored.progress.push(progress);
        }
        stored
    }

    /// What is left in partitions that reach from `firsts` to `ends`.
    pub(crate) fn unread(self, firsts: &[u64], ends: &[u64]) -> Vec<Unread> {
        let mut unread = Vec::new();
        for (index, (commit, progress)) in self.offsets.into_iter().zip(self.progress).enumerate() {
            let (first, end) = (firsts[index], ends[index]);
            // A member whose commit lies outside the log starts at the first record too.
            let position = commit.filter(|commit| (first..=end).contains(commit)).unwrap_or(first);
            let progress =
                progress.filter(|progress| commit == Some(position) && progress.is_valid(position, end));
            unread.push(Unread { start: progress.unwrap_or(Progress::at(position)), end });
        }
        unread
    }

    pub(crate) fn exist(&self) -> bool {
        self.offsets.iter().any(Option::is_some)
    }
}
