//! Moving a group, by committing for it.

use anymq_core::{GroupSpec, Position, Result};
use rdkafka::{
    Offset,
    consumer::{CommitMode, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
};

use crate::{
    admin::groups::{self, StoredCommits},
    connection::{Connection, GroupClient, TopicGroup},
    names,
};

pub(super) fn seek(connection: &Connection, spec: &GroupSpec, to: Position) -> Result<()> {
    let config = &connection.config;
    let partitions = groups::partitions(connection, spec)?;
    let mut client = GroupClient::for_counting(config, TopicGroup::of(config, spec))?;
    let stored = StoredCommits::read(&client, partitions)?;
    if !stored.exist() {
        return Err(spec.not_found());
    }
    client.names.commit_metadata = stored.ordered.map_or("", names::commit_metadata);
    let side = if to == Position::Earliest { Offset::Beginning } else { Offset::End };
    let mut offsets = groups::watermarks(&client, partitions, side)?;
    if let Position::At(time) = to {
        let time = Offset::Offset(time.try_into().unwrap_or(i64::MAX));
        let question =
            client.explain(client.names.offset_list((0..partitions).map(|partition| (partition, time))))?;
        let answer = client.explain(client.consumer.offsets_for_times(question, config.timeout))?;
        // A partition without a record of that time or later has no answer, and stays at its end.
        for (offset, found) in offsets.iter_mut().zip(groups::offsets_in(&client, &answer)?) {
            *offset = found.unwrap_or(*offset);
        }
    }
    let positions = client.explain(client.names.position_list(&Vec::from_iter((0..).zip(offsets))))?;
    match client.consumer.commit(&positions, CommitMode::Sync) {
        Err(KafkaError::ConsumerCommit(Code::UnknownMemberId)) => Err(spec.busy()),
        outcome => client.explain(outcome),
    }
}
