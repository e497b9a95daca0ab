//! Trying a user's rights.

use anymq_core::{Access, Result, Settings, Topic};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{groups, topics};
use crate::{
    connection::{Connection, GroupClient, TopicGroup},
    protocol::ffi::TopicDescription,
};

pub(crate) fn check(connection: &Connection, access: &Access) -> Result<()> {
    let config = &connection.config;
    let lacking = |right, topic| config.denied(right, "topic", config.names.topic(topic));
    match access {
        Access::Publish(topic) if describe(connection, topic)?.may_write => Ok(()),
        Access::Publish(topic) => Err(lacking("Write", topic)),
        Access::Consume(spec) if !describe(connection, spec.topic())?.may_read => {
            Err(lacking("Read", spec.topic()))
        }
        Access::Consume(spec) if spec.group().is_none() => Ok(()),
        Access::Consume(spec) => {
            let client = GroupClient::for_queries(config, TopicGroup::of(config, spec))?;
            groups::has_members(&client, spec, groups::partitions(connection, spec)?).map(drop)
        }
        _ => Err(access.cannot_be_tried()),
    }
}

fn describe(connection: &Connection, topic: &Topic) -> Result<TopicDescription> {
    let config = &connection.config;
    let name = config.names.topic(topic);
    topics::look_up(connection, name)?.ok_or_else(|| Settings::missing_topic(name))?;
    let answer = connection.asker()?.describe(name, config.timeout);
    answer.ok_or_else(|| config.explain_code(Code::OperationTimedOut))
}
