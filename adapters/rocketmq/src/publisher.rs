//! Sending. Each queue's share of a batch goes out one request at a time, since the broker stores concurrent requests
//! in any order.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, Outbound, Receipts, Result, Settings, Topic, TopicKind, now_ms};
use bytes::{BufMut, BytesMut};
use futures::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use rocketmq_protocol::code::request_code::RequestCode;
use tokio::time::{Instant, timeout_at};

use crate::{
    connection::{Connection, Link},
    error,
    mapping::{self, Record},
    queue::Queue,
    request::Request,
    topics::{self, Route},
};

/// A batch stays well under the broker's 4 MiB, to which it adds some 250 bytes per message.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_RECORDS: usize = 1024;

/// What stands before and between the body and the properties of a record in a batch.
const RECORD_OVERHEAD: usize = 22;

/// Delayed messages go one per request, in no order.
const DELAYED_IN_FLIGHT: usize = 64;

/// When a route is looked up again, and when an unused one is dropped.
const ROUTE_LIFE: Duration = Duration::from_secs(30);
const ROUTE_IDLE: Duration = Duration::from_secs(300);

/// A request that times out takes its socket with it, so an impatient publisher must not set that timeout.
const MIN_SEND_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Publisher {
    /// Each route with the time when it is due for a new look.
    routes: Mutex<HashMap<Topic, (Arc<Route>, Instant)>>,
}

/// A record with its place in the batch.
type Placed = (usize, Record);

impl Publisher {
    pub(crate) async fn publish(&self, connection: &Connection, batch: &Outbound) -> Receipts {
        let mut receipts = batch.fail(&late());
        let mut places: Vec<usize> = (0..receipts.len()).collect();
        // A second round is for a topic that was deleted since its route was looked up.
        for _ in 0..2 {
            let route = timeout_at(batch.deadline(), self.route(connection, batch.topic())).await;
            let route = match route.unwrap_or_else(|_| Err(late())) {
                Ok(route) => route,
                Err(error) => {
                    places.iter().for_each(|&place| receipts[place] = Err(error.clone()));
                    break;
                }
            };
            for (place, receipt) in self.send(&connection.link, &route, batch, &places).await {
                receipts[place] = receipt;
            }
            if receipts.iter().any(Result::is_err) {
                self.routes.lock().entry(batch.topic().clone()).and_modify(|(_, due)| *due = Instant::now());
            }
            places.retain(|&place| {
                receipts[place].as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
            });
            if places.is_empty() {
                break;
            }
        }
        receipts
    }

    async fn route(&self, connection: &Connection, topic: &Topic) -> Result<Arc<Route>> {
        let known = self.routes.lock().get(topic).cloned();
        if let Some((route, _)) = known.as_ref().filter(|(_, due)| Instant::now() < *due) {
            return Ok(route.clone());
        }
        let route = match (look_up(connection, topic).await, known) {
            (Ok(route), _) => Arc::new(route),
            // The brokers may well be up while the name servers are not.
            (Err(error), Some((route, _))) if error.is_temporary() => route,
            (Err(error), _) => return Err(error),
        };
        let (now, mut routes) = (Instant::now(), self.routes.lock());
        routes.retain(|_, (_, due)| now < *due + ROUTE_IDLE);
        routes.insert(topic.clone(), (route.clone(), now + ROUTE_LIFE));
        Ok(route)
    }

    async fn send(
        &self,
        link: &Link,
        route: &Route,
        batch: &Outbound,
        places: &[usize],
    ) -> Vec<(usize, Result<()>)> {
        let (count, now) = (route.writable.len(), now_ms());
        let mut lanes: Vec<Vec<Placed>> = route.writable.iter().map(|_| Vec::new()).collect();
        let (mut delayed, mut receipts) = (Vec::new(), Vec::with_capacity(places.len()));
        let mut dealt = route.turns.assign(count, batch.load());
        let mut failed_keys: HashMap<&str, Error> = HashMap::new();
        for (place, message) in places.iter().map(|&place| (place, &batch.messages()[place])) {
            let earlier = message.key().and_then(|key| failed_keys.get(key));
            let record = match earlier {
                Some(error) => Err(error.clone().context("an earlier message of its key failed")),
                None => mapping::to_native(message, now)
                    .inspect_err(|error| failed_keys.extend(message.key().map(|key| (key, error.clone())))),
            };
            let lane = message.key().map(hash).or_else(|| dealt.next()).unwrap_or_default() % count;
            match record {
                Ok(record) if record.delayed => delayed.push((lane, (place, record))),
                Ok(record) => lanes[lane].push((place, record)),
                Err(error) => receipts.push((place, Err(error))),
            }
        }
        let send_lane = |(lane, records): (usize, Vec<Placed>)| {
            send_in_order(link, &route.writable[lane], records, batch.deadline())
        };
        let immediate =
            join_all(lanes.into_iter().enumerate().filter(|(_, records)| !records.is_empty()).map(send_lane));
        let delayed: Vec<_> = delayed.into_iter().map(|(lane, record)| (lane, vec![record])).collect();
        let delayed =
            stream::iter(delayed).map(send_lane).buffer_unordered(DELAYED_IN_FLIGHT).collect::<Vec<_>>();
        let (immediate, delayed) = tokio::join!(immediate, delayed);
        receipts.extend(immediate.into_iter().chain(delayed).flatten());
        receipts
    }
}

async fn look_up(connection: &Connection, topic: &Topic) -> Result<Route> {
    let route = if topic.kind() == TopicKind::Inbox {
        let found = topics::find(connection, &connection.config.topic_name(topic)).await?;
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("the inbox '{topic}' is gone")))?
    } else {
        topics::open(connection, topic).await?
    };
    if route.writable.is_empty() {
        let text = format!("topic '{}' has no writable queue; check its `perm` on the broker", route.name);
        return Err(error::unavailable(text));
    }
    Ok(route)
}

/// Picks the queue that the Java client's `SelectMessageQueueByHash` picks for the same text.
fn hash(key: &str) -> usize {
    key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())).unsigned_abs()
        as usize
}

/// Sends nothing more after a failure.
async fn send_in_order(
    link: &Link,
    queue: &Queue,
    records: Vec<Placed>,
    deadline: Instant,
) -> Vec<(usize, Result<()>)> {
    let (mut receipts, mut outcome) = (Vec::with_capacity(records.len()), Ok(()));
    let mut rest = &records[..];
    while let Some((_, first)) = rest.first() {
        let mut bytes = 0;
        let fitting = rest.iter().take(MAX_BATCH_RECORDS).take_while(|(_, record)| {
            bytes += size(record);
            bytes <= MAX_BATCH_BYTES && record.waits == first.waits
        });
        let (chunk, later) = rest.split_at(fitting.count().max(1));
        if outcome.is_ok() {
            let request = match chunk {
                [_] => single(queue, first),
                _ => several(queue, chunk, first.waits),
            };
            outcome = confirm(link, queue, request, deadline).await;
        }
        receipts.extend(chunk.iter().map(|(place, _)| (*place, outcome.clone())));
        rest = later;
    }
    receipts
}

async fn confirm(link: &Link, queue: &Queue, request: Request, deadline: Instant) -> Result<()> {
    let left = deadline.checked_duration_since(Instant::now()).ok_or_else(late)?;
    // Ending just before the deadline lets a silent socket be replaced.
    let timeout = left.saturating_sub(Duration::from_millis(100)).max(MIN_SEND_TIMEOUT);
    match timeout_at(deadline, link.call(&queue.broker.address, request.with_timeout(timeout))).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => Err(Settings::missing_topic(&queue.topic)),
        Ok(Err(error)) => Err(error),
        Err(_) => Err(late()),
    }
}

fn late() -> Error {
    Error::new(ErrorKind::Timeout, "RocketMQ did not confirm the message in time; it may have been stored")
}

fn size(record: &Record) -> usize {
    RECORD_OVERHEAD + record.body.len() + record.properties.len()
}

pub(crate) fn single(queue: &Queue, record: &Record) -> Request {
    header(RequestCode::SendMessageV2, queue, record.flag, &record.properties).with_body(record.body.clone())
}

fn several(queue: &Queue, records: &[Placed], waits: bool) -> Request {
    let mut body = BytesMut::with_capacity(records.iter().map(|(_, record)| size(record)).sum());
    for (_, record) in records {
        body.put_u32(size(record) as u32);
        // The broker fills in the magic number and the checksum.
        body.put_u64(0);
        body.put_i32(record.flag);
        body.put_u32(record.body.len() as u32);
        body.put_slice(&record.body);
        body.put_u16(record.properties.len() as u16);
        body.put_slice(record.properties.as_bytes());
    }
    // The broker lays the request's properties over each record's, so an id must not be among them.
    let mut properties = String::new();
    mapping::put(&mut properties, "WAIT", &waits.to_string());
    header(RequestCode::SendBatchMessage, queue, 0, &properties).with("m", true).with_body(body)
}

/// The short form of the send header, whose fields have one letter each.
fn header(code: RequestCode, queue: &Queue, flag: i32, properties: &str) -> Request {
    Request::new(code)
        .with("a", "anymq") // producer group
        .with("b", &queue.topic)
        .with("c", &queue.topic) // the template for a missing topic: naming itself keeps the broker from creating it
        .with("d", 1) // queues of such a topic
        .with("e", queue.id)
        .with("f", 0) // system flags
        .with("g", now_ms()) // born time
        .with("h", flag)
        .with("i", properties)
        .with("n", &queue.broker.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_hashes_as_in_java() {
        assert_eq!(
            [hash(""), hash("hello"), hash("😀"), hash("polygenelubricants")],
            [0, 99_162_322, 1_772_899, 1 << 31]
        );
    }
}
