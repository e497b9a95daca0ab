//! The librdkafka clients.
//!
//! One `Mq` has one [`Connection`], which shares an admin client and a few [`Producer`]s. Each consumer, and each
//! question about a group, has a [`GroupClient`] of its own.

mod cluster;
mod fenced;
mod group_client;
mod open;
mod pending_batch;
mod producer;
mod producer_context;
mod rules;
mod shared;
mod topic_settings;

pub(crate) use self::{
    cluster::Cluster,
    fenced::FencedIds,
    group_client::{GroupClient, LogOnly, TopicGroup, new_instance_id},
    open::open,
    pending_batch::{Failure, PendingBatch, RecordRef},
    producer::Producer,
    producer_context::{KnownTopic, Partitions},
    rules::Rules,
    shared::{Connection, ProducerKind, Shared},
    topic_settings::TopicSettings,
};
