//! Reaching the brokers: the shared connections, and producers and consumers that span a topic's partitions.

mod cluster;
mod topic_consumer;
mod topic_producer;

pub(crate) use cluster::Cluster;
pub(crate) use topic_consumer::TopicConsumer;
pub(crate) use topic_producer::TopicProducer;
