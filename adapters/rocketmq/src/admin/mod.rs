//! Declaring and removing topics and groups, storing a group's progress, counting backlogs, and finding stale inboxes
//! and a cluster's risks.

mod access;
pub(crate) mod groups;
mod inboxes;
mod mark;
pub(crate) mod progress;
mod risks;
pub(crate) mod topics;

use anymq_core::{GroupSpec, Resource, Result};

pub(crate) use self::{access::check_access, inboxes::stale_inboxes, risks::cluster_risks};
use crate::connection::Connection;

pub(crate) async fn declare(connection: &Connection, what: &Resource) -> Result<()> {
    match what {
        Resource::Topic(topic) => topics::find_or_create(connection, topic).await.map(drop),
        Resource::Group(spec) => groups::declare(connection, spec).await.map(drop),
        _ => Err(what.unsupported()),
    }
}

pub(crate) async fn remove(connection: &Connection, what: &Resource) -> Result<()> {
    match what {
        Resource::Topic(topic) => topics::remove(connection, topic).await,
        Resource::Group(spec) if spec.group().is_some() => groups::delete(connection, spec).await,
        // A reader without a group leaves nothing on the broker.
        Resource::Group(_) => Ok(()),
        _ => Err(what.unsupported()),
    }
}

pub(crate) async fn backlog(connection: &Connection, spec: &GroupSpec) -> Result<u64> {
    Ok(groups::unread(connection, spec).await?.iter().map(groups::Unread::count).sum())
}
