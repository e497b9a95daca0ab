//! The heartbeats that the owner of a reply inbox writes into it, so that `admin::inboxes` does not take it for stale.

use std::{convert::Infallible, sync::Arc};

use anymq_core::{Error, ErrorKind, Result, Topic, adapter::heartbeat};

use crate::{connection::Connection, mapping, publish};

/// Writes a heartbeat at once, and then every few seconds. Fails if the inbox was deleted, so that it is made again.
pub(super) async fn keep_alive(connection: &Arc<Connection>, inbox: &Topic) -> Result<Infallible> {
    write_heartbeat(connection, inbox).await?;
    heartbeat::keep_alive(|| write_heartbeat(connection, inbox)).await
}

async fn write_heartbeat(connection: &Arc<Connection>, inbox: &Topic) -> Result<()> {
    match publish::send(connection, inbox, &[mapping::heartbeat()]).await.pop() {
        Some(Err(error)) if error.kind() == ErrorKind::NotFound => {
            Err(Error::new(ErrorKind::Unavailable, format!("the inbox '{inbox}' was deleted")))
        }
        // After any other failure, the next heartbeat may get through.
        _ => Ok(()),
    }
}
