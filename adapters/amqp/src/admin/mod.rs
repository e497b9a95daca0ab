//! Finding, creating and deleting exchanges, queues and bindings.

mod access;
mod arguments;
mod channel;
mod declare;
pub(crate) mod management;
mod policies;
mod remove;
mod risks;
mod witnesses;

use anymq_core::{GroupSpec, Result};

pub(crate) use self::{
    access::check_access,
    arguments::queue_arguments,
    channel::{AdminChannel, exchange_exists, is_blank, look_up_queue, silent_leader},
    declare::{
        check_bindable, dead_letter_queue, declare, declare_group, declare_topic, is_ordered, unbind_expired,
    },
    remove::remove,
    risks::cluster_risks,
    witnesses::bind_backup,
};
use crate::connection::Client;

/// The messages that are ready in a group's queue. The broker does not count those that members hold.
pub(crate) async fn backlog(client: &Client, spec: &GroupSpec) -> Result<u64> {
    let queue = AdminChannel::open(client).await?.group_queue(spec).await?;
    Ok(queue.message_count().into())
}
