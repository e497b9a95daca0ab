//! Finding, creating and deleting exchanges, queues and bindings.

mod arguments;
mod channel;
mod declare;
mod remove;
mod risks;

use anymq_core::{GroupSpec, Result};

pub(crate) use self::{
    arguments::queue_arguments,
    channel::AdminChannel,
    declare::{check_bindable, declare, declare_group, declare_topic, unbind_expired},
    remove::remove,
    risks::cluster_risks,
};
use crate::connection::Client;

/// The messages that are ready in a group's queue. The broker does not count those that members hold.
pub(crate) async fn backlog(client: &Client, spec: &GroupSpec) -> Result<u64> {
    let queue = AdminChannel::open(client).await?.group_queue(spec).await?;
    Ok(queue.message_count().into())
}
