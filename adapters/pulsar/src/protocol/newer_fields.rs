//! The fields of the protocol that the `pulsar` crate's types lack. Brokers have them from 3.0.6 and 3.3.1 on.
//!
//! Each type here is a part of the protocol's message of the same name, with the same tags.

use prost::Message;
use pulsar::proto::base_command::Type;

#[derive(Message)]
struct BaseCommand {
    #[prost(int32, required, tag = "1")]
    kind: i32,
    #[prost(message, optional, tag = "3")]
    connected: Option<CommandConnected>,
    #[prost(message, optional, tag = "21")]
    partition_metadata: Option<CommandPartitionedTopicMetadata>,
}

#[derive(Message)]
struct CommandConnected {
    #[prost(message, optional, tag = "4")]
    feature_flags: Option<FeatureFlags>,
}

#[derive(Message)]
struct FeatureFlags {
    #[prost(bool, tag = "5")]
    supports_get_partitioned_metadata_without_auto_creation: bool,
}

#[derive(Message)]
struct CommandPartitionedTopicMetadata {
    #[prost(string, required, tag = "1")]
    topic: String,
    #[prost(uint64, required, tag = "2")]
    request_id: u64,
    #[prost(bool, optional, tag = "6")]
    metadata_auto_creation_enabled: Option<bool>,
}

/// Whether the broker's answer to a login says that it knows [`partitions_of_existing`]. Any other would create the topic.
pub(super) fn tells_existence(connected: &[u8]) -> bool {
    let flags = BaseCommand::decode(connected).ok().and_then(|command| command.connected?.feature_flags);
    flags.is_some_and(|flags| flags.supports_get_partitioned_metadata_without_auto_creation)
}

/// The request for a topic's partitions that fails if the topic is missing.
pub(super) fn partitions_of_existing(topic: String, request_id: u64) -> impl Message {
    let query =
        CommandPartitionedTopicMetadata { topic, request_id, metadata_auto_creation_enabled: Some(false) };
    BaseCommand { kind: Type::PartitionedMetadata.into(), connected: None, partition_metadata: Some(query) }
}
