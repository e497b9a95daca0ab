//! Telling when an inbox cannot be made again under its name.
//!
//! An inbox is an exclusive queue on the node of its connection. After a lost connection the broker deletes it within a moment.
//! But the queue of a node that has died keeps its name until that node is back.

use std::time::Duration;

use anymq_core::{Error, ErrorKind, Result, Topic};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::Config;

/// Where the client's inbox was last made.
pub(crate) struct InboxHome {
    /// How long the same host may refuse the name. It may be a load balancer, with another node behind it.
    patience: Duration,
    home: Mutex<Option<Home>>,
}

struct Home {
    inbox: Topic,
    host: usize,
    refused_since: Option<Instant>,
}

impl InboxHome {
    pub(super) fn new(config: &Config) -> Self {
        Self { patience: Duration::from_secs(config.heartbeat_seconds.into()), home: Mutex::default() }
    }

    /// Notes how making the inbox went on this host, which is `None` if the connection has been lost since. A refusal becomes a
    /// `Conflict` once it is not worth waiting out.
    pub(crate) fn note<T>(&self, host: Option<usize>, inbox: &Topic, outcome: Result<T>) -> Result<T> {
        let Some(host) = host else { return outcome };
        let mut home = self.home.lock();
        let refusal = match outcome {
            Ok(made) => {
                *home = Some(Home { inbox: inbox.clone(), host, refused_since: None });
                return Ok(made);
            }
            Err(refusal) => refusal,
        };
        if let Some(home) = home.as_mut().filter(|home| home.inbox == *inbox)
            && (home.host != host
                || home.refused_since.get_or_insert_with(Instant::now).elapsed() >= self.patience)
        {
            return Err(Error::new(ErrorKind::Conflict, "the inbox's node is away").with_source(refusal));
        }
        Err(refusal)
    }
}
