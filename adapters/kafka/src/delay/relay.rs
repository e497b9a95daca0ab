//! Moves messages out of a delay topic as they come due. The topic's subscribers share this work as one group.

use std::{
    collections::VecDeque,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anymq_core::{QueueMessage, Result, Token, Topic, now_ms};
use futures::executor::block_on;
use rdkafka::{Message, consumer::base_consumer::PartitionQueue};

use super::{TIERS, release_ms};
use crate::{
    admin,
    connection::Connection,
    mapping,
    member::Member,
    publisher,
    rebalance::{Context, Identity},
    threads::Stop,
};

/// Each tier is fetched into a small queue of its own, which stops fetching while its head waits.
const TUNING: &[(&str, &str)] = &[
    ("queued.min.messages", "2000"),
    ("queued.max.messages.kbytes", "1024"),
    ("max.partition.fetch.bytes", "524288"),
    ("fetch.queue.backoff.ms", "100"),
    ("fetch.wait.max.ms", "250"),
];

/// The most records, and bytes, that leave one tier at once.
const BATCH: (usize, usize) = (1000, 1 << 20);

const RETRY_MS: u64 = 1000;
const IDLE_MS: u64 = 1000;
const TRIM_INTERVAL: Duration = Duration::from_secs(60);

/// Relays until it is stopped or fails. After a failure the watcher starts it again.
pub(super) fn run(connection: &Arc<Connection>, topic: &Topic, stop: &Stop) {
    if let Err(error) = relay(connection, topic, stop) {
        tracing::warn!(%error, %topic, "delayed messages are not being relayed");
        if !error.is_temporary() {
            thread::park_timeout(Duration::from_secs(10));
        }
    }
}

fn relay(connection: &Arc<Connection>, topic: &Topic, stop: &Stop) -> Result<()> {
    let names = &connection.config.names;
    let (name, group) = (names.delay(topic).name, names.relay_group(topic));
    let identity = Identity { topic: name, group, mark: "anymq:relay", grace: Duration::ZERO };
    let member = Member::new(&connection.config, identity, TUNING, Some(&connection.fenced))?;
    let mut tiers = (0..TIERS.len()).map(|index| Tier::new(&member, index)).collect::<Result<Vec<_>>>()?;
    member.join()?;

    let (mut trimmed, mut has_relayed) = (Instant::now(), false);
    while !stop.is_set() {
        let mut is_busy = member.poll()?;
        let (now, mut due) = (now_ms(), Vec::new());
        for tier in &mut tiers {
            tier.take_due(&member, now, &mut due)?;
        }
        if !due.is_empty() {
            (is_busy, has_relayed) = (true, true);
            forward(connection, topic, &member, due, &mut tiers);
        }
        if has_relayed && member.commit().is_ok() && trimmed.elapsed() >= TRIM_INTERVAL {
            admin::trim(connection, &member.positions()?);
            (trimmed, has_relayed) = (Instant::now(), false);
        }
        if !is_busy {
            let next = tiers.iter().filter_map(|tier| Some(tier.held.front()?.release_ms)).min();
            let wait = next.map_or(IDLE_MS, |next| next.saturating_sub(now_ms()).min(IDLE_MS));
            thread::park_timeout(Duration::from_millis(wait));
        }
    }
    if has_relayed && member.commit().is_ok() {
        admin::trim(connection, &member.positions()?);
    }
    Ok(())
}

/// Publishes each message to its next hop. Only those that the broker confirms are acked.
fn forward(
    connection: &Arc<Connection>,
    topic: &Topic,
    member: &Member<'_>,
    due: Vec<Held>,
    tiers: &mut [Tier],
) {
    let messages: Vec<_> = due.iter().map(|held| held.message.clone()).collect();
    let receipts = block_on(publisher::send(connection, topic, &messages));
    if let Some(Err(error)) = receipts.iter().find(|receipt| receipt.is_err()) {
        tracing::warn!(%error, %topic, "a delayed message could not be moved on, and stays where it is");
    }
    for (held, receipt) in due.into_iter().zip(receipts).rev() {
        match receipt {
            Ok(()) => member.ledger().ack(&held.token),
            Err(_) => tiers[held.tier].held.push_front(Held { release_ms: now_ms() + RETRY_MS, ..held }),
        }
    }
}

struct Held {
    message: QueueMessage,
    token: Token,
    tier: usize,
    release_ms: u64,
}

struct Tier {
    index: usize,
    queue: PartitionQueue<Context>,
    /// The head that is not yet due, behind any messages that failed to move on.
    held: VecDeque<Held>,
}

impl Tier {
    fn new(member: &Member<'_>, index: usize) -> Result<Self> {
        let owner = thread::current();
        let queue = member.split(index as i32, move || owner.unpark())?;
        Ok(Self { index, queue, held: VecDeque::new() })
    }

    fn take_due(&mut self, member: &Member<'_>, now: u64, due: &mut Vec<Held>) -> Result<()> {
        self.held.retain(|held| !held.token.lease().is_revoked());
        let (mut count, mut bytes) = (0, 0);
        while count < BATCH.0 && bytes < BATCH.1 {
            if self.held.is_empty() && !self.read(member)? {
                break;
            }
            let Some(held) = self.held.pop_front_if(|held| held.release_ms <= now) else { break };
            (count, bytes) = (count + 1, bytes + held.message.body().len());
            due.push(held);
        }
        Ok(())
    }

    /// Reads the next record into `held`, and says whether there was one.
    fn read(&mut self, member: &Member<'_>) -> Result<bool> {
        while let Some(outcome) = self.queue.poll(Duration::ZERO) {
            let record = match outcome {
                Ok(record) => record,
                Err(error) => {
                    member.bear(&error)?;
                    continue;
                }
            };
            let token = member.ledger().book().deliver(&record);
            if let Some(token) = token {
                let message = mapping::from_record(&record);
                // A publisher whose clock runs ahead must not hold the tier for longer than its time.
                let entered =
                    record.timestamp().to_millis().map_or(0, |time| (time.max(0) as u64).min(now_ms()));
                let release_ms = release_ms(&message, self.index, entered);
                self.held.push_back(Held { message, token, tier: self.index, release_ms });
                return Ok(true);
            }
        }
        Ok(false)
    }
}
