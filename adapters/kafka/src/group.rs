//! Where a group stands on the broker. Everything here blocks.

use std::ops::Range;

use anymq_core::{GroupSpec, Result, Start, TopicKind};
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
    topic_partition_list::TopicPartitionListElem,
};

use crate::{admin, connection::Connection, member::Member, threads::retry};

/// The metadata of every commit, by which the broker remembers a group's `ordered` setting. A stored format.
pub(crate) fn mark(ordered: bool) -> &'static str {
    if ordered { "anymq:ordered" } else { "anymq:unordered" }
}

/// Whether this is the group that holds dead letters.
///
/// Kafka drops the offsets of a group that has been without members for a week, and this one never has any. So it
/// counts as existing while its topic does, and starts at the oldest record; finished records are deleted.
pub(crate) fn holds_letters(spec: &GroupSpec) -> bool {
    spec.topic().kind() == TopicKind::DeadLetters
}

/// The offset that a request gave for each partition, in order.
fn offsets(member: &Member<'_>, list: &TopicPartitionList) -> Result<Vec<Option<u64>>> {
    let offset = |entry: &TopicPartitionListElem<'_>| {
        member.explain(entry.error())?;
        Ok(entry.offset().to_raw().and_then(|offset| offset.try_into().ok()))
    };
    list.elements().iter().map(offset).collect()
}

/// The first offset of each partition for [`Offset::Beginning`], the next one for [`Offset::End`].
pub(crate) fn edges(member: &Member<'_>, partitions: i32, edge: Offset) -> Result<Vec<u64>> {
    retry(member.config.timeout, |left| {
        // Left to find the leaders by itself, a new client often sits out a timer.
        member.explain(member.client.fetch_metadata(Some(&member.identity().topic), left))?;
        let question = member.list((0..partitions).map(|partition| (partition, edge)))?;
        let answer = member.explain(member.client.offsets_for_times(question, left))?;
        let all: Option<_> = offsets(member, &answer)?.into_iter().collect();
        all.ok_or_else(|| member.config.explain_code(Code::OffsetNotAvailable))
    })
}

struct Commits {
    offsets: Vec<Option<u64>>,
    /// Unknown for a group that only other clients have committed to.
    ordered: Option<bool>,
}

impl Commits {
    fn read(member: &Member<'_>, partitions: i32) -> Result<Self> {
        retry(member.config.timeout, |left| {
            let question = member.list((0..partitions).map(|partition| (partition, Offset::Invalid)))?;
            let answer = member.explain(member.client.committed_offsets(question, left))?;
            let is_marked = |ordered: &bool| {
                let entries = answer.elements();
                entries
                    .iter()
                    .any(|entry| entry.offset() != Offset::Invalid && entry.metadata() == mark(*ordered))
            };
            Ok(Self {
                offsets: offsets(member, &answer)?,
                ordered: [true, false].into_iter().find(is_marked),
            })
        })
    }

    fn exist(&self) -> bool {
        self.offsets.iter().any(Option::is_some)
    }
}

/// Commits the start of a new group, and checks the `ordered` setting of one that exists.
pub(crate) fn fix_start(member: &Member<'_>, spec: &GroupSpec, partitions: i32) -> Result<()> {
    let from_earliest = spec.start() == Start::Earliest || holds_letters(spec);
    // The start is read before the commits. Should another process declare the group at the same moment, this start
    // then lies before anything that was published after its call returned.
    let starts = edges(member, partitions, if from_earliest { Offset::Beginning } else { Offset::End })?;
    let starts = member.list((0..).zip(starts.into_iter().map(|start| Offset::Offset(start as i64))))?;
    retry(member.config.timeout, |_| {
        let commits = Commits::read(member, partitions)?;
        if commits.ordered == Some(!spec.ordered()) {
            return Err(spec.conflict());
        }
        if commits.exist() {
            return Ok(());
        }
        match member.client.commit(&starts, CommitMode::Sync) {
            // The group has members, so it is not new. A partition without a commit is read from its start.
            Err(KafkaError::ConsumerCommit(Code::UnknownMemberId)) => Ok(()),
            outcome => member.explain(outcome),
        }
    })
}

/// The offsets that the group has still to read, for each partition.
pub(crate) fn unread(
    connection: &Connection,
    member: &Member<'_>,
    spec: &GroupSpec,
) -> Result<Vec<Range<u64>>> {
    let partitions = admin::look_up(connection, &member.identity().topic)?.ok_or_else(|| spec.not_found())?;
    let firsts = edges(member, partitions, Offset::Beginning)?;
    let commits = Commits::read(member, partitions)?;
    if !commits.exist() && !holds_letters(spec) {
        return Err(spec.not_found());
    }
    let ends = edges(member, partitions, Offset::End)?;
    let range = |((first, end), commit): ((u64, u64), Option<u64>)| {
        commit.filter(|commit| (first..=end).contains(commit)).unwrap_or(first)..end
    };
    Ok(firsts.into_iter().zip(ends).zip(commits.offsets).map(range).collect())
}

pub(crate) fn backlog(connection: &Connection, spec: &GroupSpec) -> Result<u64> {
    let ranges = unread(connection, &Member::of(&connection.config, spec)?, spec)?;
    Ok(ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum())
}

/// Fails if the group has members, beside whom nobody else can commit.
pub(crate) fn check_unattended(member: &Member<'_>, spec: &GroupSpec) -> Result<()> {
    let groups = member.client.fetch_group_list(Some(&member.identity().group), member.config.timeout);
    if member.explain(groups)?.groups().iter().any(|group| !group.members().is_empty()) {
        return Err(spec.busy());
    }
    Ok(())
}
