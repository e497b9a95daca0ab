//! What the admin API tells of a topic's subscriptions. Asking it joins none of them.

use std::collections::{BTreeMap, HashMap};

use anymq_core::{
    Error, ErrorKind, Result,
    adapter::{AdminApi, OptionalExt},
};
use percent_encoding::percent_decode_str;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::protocol::{connection::Position, consumer::BacklogRange};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PartitionStats {
    /// It starts over when the topic moves to another broker.
    pub(super) msg_in_counter: u64,
    pub(super) subscriptions: HashMap<String, SubscriptionStats>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SubscriptionStats {
    /// In entries.
    pub(super) msg_backlog: i64,
    pub(super) unacked_messages: i64,
    pub(super) consumers: Vec<IgnoredAny>,
    pub(super) durable: bool,
    /// It is 0 or -1 where unknown.
    #[serde(default)]
    pub(super) earliest_msg_publish_time_in_backlog: i64,
}

/// By the full name of each partition. A topic that does not exist has none.
pub(super) async fn of_topic(
    api: &AdminApi,
    topic: &str,
    with_ages: bool,
) -> Result<BTreeMap<String, PartitionStats>> {
    #[derive(Deserialize)]
    struct Partitioned {
        partitions: BTreeMap<String, PartitionStats>,
    }
    let query = format!(
        "getPreciseBacklog=true&subscriptionBacklogSize=false&excludePublishers=true&getEarliestTimeInBacklog={with_ages}"
    );
    if let Some(stats) = get(api, topic, "stats", Some(&query)).await.optional()? {
        return Ok([(topic.to_owned(), stats)].into());
    }
    let partitioned: Option<Partitioned> =
        get(api, topic, "partitioned-stats", Some(&query)).await.optional()?;
    match partitioned {
        Some(stats) => Ok(stats.partitions),
        None => check_address(api).await.map(|()| BTreeMap::new()),
    }
}

/// A wrong address answers as a missing topic does. Any user may list the clusters.
async fn check_address(api: &AdminApi) -> Result<()> {
    match api.get::<IgnoredAny>(&["admin", "v2", "clusters"], None).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Error::new(ErrorKind::Config, error.message()))
        }
        answer => answer.map(drop),
    }
}

/// Where a subscription stands in one partition.
pub(super) struct Cursor {
    pub(super) range: BacklogRange,
    /// The entries after the first of each pair are acked, up to the second.
    acked_ranges: Vec<[(i64, i64); 2]>,
}

/// Where all subscriptions stand in one partition.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cursors {
    last_confirmed_entry: String,
    cursors: HashMap<String, StoredCursor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredCursor {
    mark_delete_position: String,
    individually_deleted_messages: String,
}

impl Cursors {
    pub(super) async fn read(api: &AdminApi, partition: &str) -> Result<Self> {
        get(api, partition, "internalStats", None).await
    }

    pub(super) fn of(&self, subscription: &str) -> Result<Cursor> {
        let is_wanted =
            |name: &str| percent_decode_str(&name.replace('+', " ")).decode_utf8_lossy() == subscription;
        let cursor = self.cursors.iter().find(|(name, _)| is_wanted(name)).and_then(|(_, stored)| {
            let range = BacklogRange {
                acked: Some(position(&stored.mark_delete_position)?),
                last: position(&self.last_confirmed_entry)?,
            };
            Some(Cursor { range, acked_ranges: ranges(&stored.individually_deleted_messages) })
        });
        cursor.ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, format!("Pulsar tells no position of {subscription:?}"))
        })
    }
}

impl Cursor {
    pub(super) fn has_acked(&self, entry: Position) -> bool {
        let entry = entry.signed();
        self.range.acked.is_some_and(|acked| entry <= acked.signed())
            || self.acked_ranges.iter().any(|&[after, last]| after < entry && entry <= last)
    }
}

/// From `ledger:entry`.
fn position(text: &str) -> Option<Position> {
    let (ledger, entry) = text.trim().split_once(':')?;
    Some(Position { ledger: ledger.parse::<i64>().ok()? as u64, entry: entry.parse::<i64>().ok()? as u64 })
}

/// From `[(7:0..7:2],(7:5..8:1]]`.
fn ranges(text: &str) -> Vec<[(i64, i64); 2]> {
    let range = |text: &str| {
        let (after, last) = text.trim_matches(['[', '(', ']', ' ']).split_once("..")?;
        Some([position(after)?.signed(), position(last)?.signed()])
    };
    text.split(',').filter_map(range).collect()
}

async fn get<T: DeserializeOwned>(api: &AdminApi, topic: &str, what: &str, query: Option<&str>) -> Result<T> {
    api.get(&path(topic, Some(what)), query).await
}

/// The path of a topic in the admin API, or of something that belongs to it.
pub(super) fn path<'a>(topic: &'a str, what: Option<&'a str>) -> Vec<&'a str> {
    let name = topic.trim_start_matches("persistent://").splitn(3, '/');
    ["admin", "v2", "persistent"].into_iter().chain(name).chain(what).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acked_ranges_are_read_from_the_brokers_text() {
        assert_eq!(ranges("[(7:-1..7:2],(7:5..8:1]]"), [[(7, -1), (7, 2)], [(7, 5), (8, 1)]]);
        assert!(ranges("[]").is_empty());
    }
}
