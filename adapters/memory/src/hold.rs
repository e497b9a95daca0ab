//! RabbitMQ's limit on how long a consumer may leave a message unacked.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, GroupSpec};
use foldhash::HashMap;
use tokio::time::{Instant, sleep};

use crate::connection::{Connection, Link, SharedTopic};

/// RabbitMQ also looks once a minute.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Removes the member of `link` from its group once it has held a message for `limit`, so that all it holds comes again.
pub(crate) async fn enforce(
    limit: Duration,
    connection: Arc<Connection>,
    spec: GroupSpec,
    topic: Arc<SharedTopic>,
    link: Arc<Link>,
) {
    wait_until_exceeded(limit, &link).await;
    let text = format!(
        "a member of {spec} held a message for {} minutes, so it comes again, as at RabbitMQ's default `consumer_timeout`; \
         handle messages sooner, or set a shorter `handler_timeout`",
        limit.as_secs() / 60
    );
    let error = Error::new(ErrorKind::Unavailable, text);
    if let Some(recorder) = connection.recorder() {
        recorder.note_exceeded_hold(error.clone());
    }
    _ = link.removed_for.set(error);
    topic.lock().leave(&link.lease);
}

/// A message's time counts from the check that first sees it, so receiving reads no clock.
async fn wait_until_exceeded(limit: Duration, link: &Link) {
    let mut first_seen = HashMap::default();
    loop {
        sleep(CHECK_INTERVAL).await;
        let now = Instant::now();
        first_seen = (link.received.lock().unacked_sequences())
            .map(|sequence| (sequence, first_seen.get(&sequence).copied().unwrap_or(now)))
            .collect();
        if first_seen.values().any(|&since| now - since >= limit) {
            return;
        }
    }
}
