//! The groups that the configuration declares. They are made before the first publish to their topic.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, GroupSpec, Result, Topic};
use foldhash::HashMap;
use tokio::{sync::OnceCell, time::timeout_at};

use crate::{admin::Admin, connection::Connection, time::after};

pub(crate) struct DeclaredGroups {
    admin: Admin,
    by_topic: HashMap<Topic, Groups>,
}

#[derive(Default)]
struct Groups {
    specs: Vec<GroupSpec>,
    made: OnceCell<()>,
}

impl DeclaredGroups {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        let mut by_topic: HashMap<_, Groups> = HashMap::default();
        // A bad name has failed the connect.
        for spec in connection.config.declared_groups().unwrap_or_default() {
            by_topic.entry(spec.topic().clone()).or_default().specs.push(spec);
        }
        Self { admin: Admin::new(connection), by_topic }
    }

    /// If it fails, nothing may be sent, and the next publish tries again.
    pub(crate) async fn ensure(&self, topic: &Topic, timeout: Duration) -> Result<()> {
        let Some(groups) = self.by_topic.get(topic).filter(|groups| !groups.made.initialized()) else {
            return Ok(());
        };
        let making =
            Box::pin(timeout_at(after(timeout), groups.made.get_or_try_init(|| self.declare(&groups.specs))));
        let too_late = || {
            Error::new(ErrorKind::Timeout, "the broker did not answer; check it, or raise `timeouts.publish`")
        };
        let made = making.await.unwrap_or_else(|_| Err(too_late()));
        made.copied().map_err(|error| {
            error.context(format_args!("cannot make the groups that are declared for topic '{topic}'"))
        })
    }

    async fn declare(&self, specs: &[GroupSpec]) -> Result<()> {
        for spec in specs {
            match self.admin.declare_whole(spec).await {
                // The group exists, and so it keeps the message.
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    tracing::warn!(%error, "a group is not as the configuration declares it");
                }
                declared => declared?,
            }
        }
        Ok(())
    }
}
