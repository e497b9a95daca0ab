//! Declaring, counting and removing groups, with the binary protocol alone.
//!
//! That protocol has few commands for administration, so most of this is done by attaching a consumer for a moment.

mod access;
mod backlog;
mod groups;
mod marker;
mod policies;
mod risks;
mod topics;

pub(crate) use access::check_access;
pub(crate) use backlog::{PartitionBacklog, backlog, backlogs_of};
pub(crate) use groups::{
    BUSY_WAIT, RENEWAL_INTERVAL, attach_existing, declare_group, declare_topic, group_exists,
    keep_holding_group, keep_idle_subscriptions, prepare_group, remove_group,
};
pub(crate) use policies::message_ttl;
pub(crate) use risks::cluster_risks;
pub(crate) use topics::{topic_exists, usable_topic};
