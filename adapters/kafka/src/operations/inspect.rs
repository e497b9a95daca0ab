//! The figures of many groups, from a few requests that each cover all of them.

use std::collections::HashMap;

use anymq_core::{Figures, GroupSpec, Purpose, Result};
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer};

use super::heads::{Head, Reader};
use crate::{
    admin::groups::{StoredCommits, Unread, is_holding, offsets_in},
    connection::{Connection, GroupClient, LogOnly, TopicGroup},
    protocol::commits::{self, Commit},
};

/// The first and the next offset of each partition of one topic.
type Watermarks = [Vec<u64>; 2];

pub(super) fn inspect(
    connection: &Connection,
    groups: &[GroupSpec],
    purpose: Purpose,
) -> Result<Vec<Option<Figures>>> {
    let config = &connection.config;
    let Some(first) = groups.first() else { return Ok(Vec::new()) };
    let client = GroupClient::for_counting(config, TopicGroup::of(config, first))?;
    let names: Vec<_> = groups.iter().map(|spec| config.names.group(spec)).collect();
    let partitions = partition_counts(&client, groups)?;
    // The commits are read before the ends, so that none lies beyond them.
    let commits = commits::of_groups(client.consumer.client(), &names, config.timeout);
    let watermarks = watermarks(&client, &partitions)?;
    let members = member_counts(&client, groups)?;

    let mut all = Vec::new();
    let mut heads = Vec::new();
    for ((spec, name), commits) in groups.iter().zip(&names).zip(commits) {
        let topic = config.names.topic(spec.topic());
        let Some(marks) = watermarks.get(topic) else {
            all.push(None);
            continue;
        };
        let commits = commits.map_err(|code| config.explain_code(code).context(spec))?;
        let Some(unread) = unread(spec, topic, &commits, marks) else {
            all.push(None);
            continue;
        };
        let mut figures = Figures::default();
        figures.backlog = Some(unread.iter().map(Unread::count).sum());
        figures.members = Some(members.get(name).copied().unwrap_or(0));
        figures.unacked = (figures.members == Some(0) || figures.backlog == Some(0)).then_some(0);
        figures.published = Some(marks[1].iter().sum());
        if purpose == Purpose::Watch && spec.topic().is_users() {
            heads.extend(Head::of_each(topic, unread).map(|head| (all.len(), head)));
        }
        all.push(Some(figures));
    }
    if !heads.is_empty() {
        add_ages(&Reader::for_ages(connection, first)?, heads, &mut all)?;
    }
    Ok(all)
}

/// Those of the groups' topics that exist.
fn partition_counts(client: &GroupClient<'_, LogOnly>, groups: &[GroupSpec]) -> Result<HashMap<String, i32>> {
    /// Up to this many topics are asked about one by one, since a cluster may have very many others.
    const FEW: usize = 3;
    let wanted: Vec<_> = groups.iter().map(|spec| client.config.names.topic(spec.topic())).collect();
    let questions = if wanted.len() <= FEW { wanted.iter().copied().map(Some).collect() } else { vec![None] };
    let mut counts = HashMap::new();
    for question in questions {
        let metadata = client.explain(client.consumer.fetch_metadata(question, client.config.timeout))?;
        counts.extend(
            metadata.topics().iter().map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32)),
        );
    }
    let exists = |topic: &&str| {
        counts.get(*topic).filter(|&&count| count > 0).map(|&count| (topic.to_string(), count))
    };
    Ok(wanted.iter().filter_map(exists).collect())
}

fn watermarks(
    client: &GroupClient<'_, LogOnly>,
    partitions: &HashMap<String, i32>,
) -> Result<HashMap<String, Watermarks>> {
    let mut all: HashMap<String, Watermarks> = HashMap::new();
    if partitions.is_empty() {
        return Ok(all);
    }
    for (side, which) in [Offset::Beginning, Offset::End].into_iter().enumerate() {
        let mut question = TopicPartitionList::new();
        for (topic, &count) in partitions {
            for partition in 0..count {
                client.explain(question.add_partition(topic, partition).set_offset(which))?;
            }
        }
        let answer = client.explain(client.consumer.offsets_for_times(question, client.config.timeout))?;
        for (entry, offset) in answer.elements().iter().zip(offsets_in(client, &answer)?) {
            let offset = offset.ok_or_else(|| {
                client.config.explain_code(rdkafka::error::RDKafkaErrorCode::OffsetNotAvailable)
            })?;
            all.entry(entry.topic().into()).or_default()[side].push(offset);
        }
    }
    Ok(all)
}

/// It lacks the members that use the consumer protocol of Kafka 4, which anymq's do not.
fn member_counts(client: &GroupClient<'_, LogOnly>, groups: &[GroupSpec]) -> Result<HashMap<String, u64>> {
    let own: Vec<_> = groups.iter().filter(|spec| spec.topic().is_users()).collect();
    if own.is_empty() {
        return Ok(HashMap::new());
    }
    let only = (own.len() == 1).then(|| client.config.names.group(own[0]));
    let listed = client.explain(client.consumer.fetch_group_list(only.as_deref(), client.config.timeout))?;
    Ok(listed.groups().iter().map(|group| (group.name().to_owned(), group.members().len() as u64)).collect())
}

/// None if the group does not exist.
fn unread(
    spec: &GroupSpec,
    topic: &str,
    commits: &[Commit],
    [firsts, ends]: &Watermarks,
) -> Option<Vec<Unread>> {
    let find =
        |partition| commits.iter().find(|commit| commit.topic == topic && commit.partition == partition);
    let by_partition = (0..ends.len() as i32)
        .map(|partition| find(partition).map(|commit| (commit.offset, &*commit.metadata)));
    let stored = StoredCommits::new(by_partition);
    (stored.exist() || is_holding(spec)).then(|| stored.unread(firsts, ends))
}

/// A client reads a partition at one place at a time. So groups that stand at different places in it take a round each.
fn add_ages(reader: &Reader<'_>, mut heads: Vec<(usize, Head)>, all: &mut [Option<Figures>]) -> Result<()> {
    while !heads.is_empty() {
        let mut round: HashMap<(String, i32), Head> = HashMap::new();
        for (_, head) in &heads {
            round.entry((head.topic.clone(), head.partition)).or_insert_with(|| head.clone());
        }
        let round: Vec<_> = round.into_values().collect();
        let read = reader.read(&round, 1)?;
        let times: HashMap<_, _> = round
            .iter()
            .zip(read)
            .map(|(head, records)| (head.place(), records.first().map(|first| first.0)))
            .collect();
        heads.retain(|(index, head)| {
            let Some(&time) = times.get(&head.place()) else { return true };
            if let Some(figures) = &mut all[*index] {
                figures.oldest_ms = figures.oldest_ms.into_iter().chain(time).min();
            }
            false
        });
    }
    Ok(())
}
