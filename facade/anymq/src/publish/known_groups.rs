//! The groups that a program has published to. A message for a group that does not exist would be confirmed and lost.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anymq_core::{ErrorKind, Group, GroupSpec, Result, Topic};
use parking_lot::Mutex;
use tokio::time::timeout_at;

use crate::{admin::Admin, connection::Connection, time::after};

/// A program may make up names for ever, so all are forgotten at this many.
const MAX_KNOWN: usize = 10_000;

pub(crate) struct KnownGroups {
    admin: Admin,
    known: Mutex<HashSet<(Topic, Group)>>,
    /// Held while the broker is asked, so that concurrent publishes ask once.
    asking: tokio::sync::Mutex<()>,
}

impl KnownGroups {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self { admin: Admin::new(connection), known: Mutex::default(), asking: tokio::sync::Mutex::default() }
    }

    /// Refuses a group that the broker does not have. If it will not tell, as to an account that may only publish, or does
    /// not within half of the publish's `timeout`, the publish goes ahead.
    pub(super) async fn check(&self, topic: &Topic, group: &Group, timeout: Duration) -> Result<()> {
        let key = (topic.clone(), group.clone());
        if self.known.lock().contains(&key) {
            return Ok(());
        }
        timeout_at(after(timeout / 2), self.ask(key)).await.unwrap_or(Ok(()))
    }

    async fn ask(&self, key: (Topic, Group)) -> Result<()> {
        let _asking = self.asking.lock().await;
        if self.known.lock().contains(&key) {
            return Ok(());
        }
        match self.admin.backlog(&GroupSpec::durable(key.0.clone(), key.1.clone())).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(error),
            Err(error) if error.is_temporary() => return Ok(()),
            _ => {}
        }
        let mut known = self.known.lock();
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        known.insert(key);
        Ok(())
    }

    pub(crate) fn forget(&self, spec: &GroupSpec) {
        self.known.lock().retain(|(topic, group)| topic != spec.topic() || Some(group) != spec.group());
    }
}
