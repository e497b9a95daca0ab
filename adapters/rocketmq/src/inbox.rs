//! Telling live inboxes from stale ones. An inbox's owner writes heartbeats into it.

use std::time::Duration;

use anymq_core::{Bytes, Result, Topic, now_ms};
use cheetah_string::CheetahString;
use futures::{StreamExt, TryStreamExt, stream};
use rocketmq_protocol::{
    code::request_code::RequestCode, protocol::body::message_codec::DecodedMessageFrame,
};
use serde::Deserialize;
use tokio::time::sleep;

use crate::{
    connection::{Connection, Link},
    error::optional,
    mapping::{self, Record},
    names, publisher,
    queue::{ALL_TAGS, Queue},
    request::Request,
    topics::{self, Route},
};

/// The property that marks a heartbeat. A user's header of this name travels escaped.
const HEARTBEAT: &str = "anymq-heartbeat";

const BEAT_INTERVAL: Duration = Duration::from_secs(5);

/// How long an inbox must have been silent to be stale.
const SILENCE: Duration = Duration::from_secs(30);

/// How long it is then watched, since clocks differ and its owner may just be coming back from an outage.
const WATCH: Duration = Duration::from_secs(7);

const CONCURRENT_CHECKS: usize = 16;

pub(crate) fn is_heartbeat(frame: &DecodedMessageFrame) -> bool {
    frame.properties.contains_key(&CheetahString::from_static_str(HEARTBEAT))
}

pub(crate) async fn beat(link: &Link, route: &Route) -> Result<()> {
    let mut properties = String::new();
    mapping::put(&mut properties, HEARTBEAT, "1");
    let record = Record { body: Bytes::from_static(b"-"), flag: 0, properties, waits: true, delayed: false };
    match route.writable.first() {
        Some(queue) => link.call(&queue.broker.address, publisher::single(queue, &record)).await.map(drop),
        None => Ok(()),
    }
}

pub(crate) async fn keep_beating(link: &Link, route: &Route) -> Result<()> {
    loop {
        sleep(BEAT_INTERVAL).await;
        beat(link, route).await?;
    }
}

pub(crate) async fn stale(connection: &Connection) -> Result<Vec<Topic>> {
    #[derive(Deserialize)]
    struct Listing {
        #[serde(rename = "topicList")]
        topics: Vec<String>,
    }
    let listing: Listing =
        connection.ask(Request::new(RequestCode::GetAllTopicListFromNameserver)).await?.json()?;
    let inboxes: Vec<_> = listing.topics.iter().filter_map(|name| names::inbox(name)).collect();
    let checks =
        stream::iter(inboxes).map(|inbox| silent(connection, inbox)).buffer_unordered(CONCURRENT_CHECKS);
    let suspects: Vec<_> = checks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    if !suspects.is_empty() {
        sleep(WATCH).await;
    }
    let mut stale = Vec::new();
    for (inbox, queue, end) in suspects {
        if queue.end(&connection.link).await? == end {
            stale.push(inbox);
        }
    }
    Ok(stale)
}

/// The inbox with its queue and that queue's end, if nothing was written to it lately.
async fn silent(connection: &Connection, inbox: Topic) -> Result<Option<(Topic, Queue, u64)>> {
    let route = topics::find(connection, &connection.config.topic_name(&inbox)).await?;
    let Some(queue) = route.unwrap_or_default().readable.into_iter().next() else { return Ok(None) };
    let end = queue.end(&connection.link).await?;
    let last = queue.pull(&connection.link, names::READERS, ALL_TAGS, end.saturating_sub(1), false).await;
    let Some(last) = optional(last)? else { return Ok(None) };
    let lately = now_ms().saturating_sub(SILENCE.as_millis() as u64) as i64;
    Ok(last.frames.iter().all(|frame| frame.store_timestamp < lately).then_some((inbox, queue, end)))
}
