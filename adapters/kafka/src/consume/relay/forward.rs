//! The relay thread of one topic. It polls, publishes what is due, and commits, all in one loop.

use std::{
    slice,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anymq_core::{ErrorKind, Result, Topic, now_ms};
use futures::executor::block_on;

use super::tier::{Delayed, Tier};
use crate::{
    admin::topics,
    connection::{Connection, TopicGroup},
    consume::{
        member::{Member, MemberSettings},
        rebalance::Queues,
    },
    delay::TIERS,
    protocol::threads::Stop,
    publish,
};

/// Each tier is fetched into a small queue of its own, which stops fetching while its first message waits.
const TUNING: &[(&str, &str)] = &[
    ("queued.min.messages", "2000"),
    ("queued.max.messages.kbytes", "1024"),
    ("max.partition.fetch.bytes", "524288"),
    ("fetch.queue.backoff.ms", "100"),
    ("fetch.wait.max.ms", "250"),
];

/// The longest time without a poll.
const POLL_INTERVAL_MS: u64 = 1000;

/// How often the records that were relayed are deleted.
const TRIM_INTERVAL: Duration = Duration::from_secs(60);

/// How long a relay stays down after an error that is not temporary.
const RESTART_DELAY: Duration = Duration::from_secs(10);

/// Relays until it is stopped or fails. After a failure the watcher starts it again.
pub(super) fn run(connection: &Arc<Connection>, topic: &Topic, stop: &Stop) {
    if let Err(error) = relay(connection, topic, stop) {
        tracing::warn!(%error, %topic, "delayed messages are not being relayed");
        if !error.is_temporary() {
            thread::park_timeout(RESTART_DELAY);
        }
    }
}

fn relay(connection: &Arc<Connection>, topic: &Topic, stop: &Stop) -> Result<()> {
    let member = new_member(connection, topic, stop)?;
    let mut tiers = (0..TIERS.len()).map(|index| Tier::new(&member, index)).collect::<Result<Vec<_>>>()?;
    member.join()?;

    let mut last_trim = Instant::now();
    let mut has_relayed_since_trim = false;
    while !stop.is_set() {
        let mut is_busy = member.poll()?;
        let now = now_ms();
        let mut due = Vec::new();
        for tier in &mut tiers {
            tier.take_due(&member, now, &mut due)?;
        }
        if !due.is_empty() {
            is_busy = true;
            has_relayed_since_trim = true;
            forward(connection, topic, &member, due, &mut tiers);
        }
        if has_relayed_since_trim {
            // A commit that fails is repeated on the next pass.
            let is_committed = member.commit().is_ok();
            if is_committed && last_trim.elapsed() >= TRIM_INTERVAL {
                topics::trim_or_warn(connection, &member.positions()?);
                last_trim = Instant::now();
                has_relayed_since_trim = false;
            }
        }
        if !is_busy {
            thread::park_timeout(idle_time(&tiers));
        }
    }
    if has_relayed_since_trim && member.commit().is_ok() {
        topics::trim_or_warn(connection, &member.positions()?);
    }
    Ok(())
}

fn new_member<'a>(connection: &'a Connection, topic: &Topic, stop: &Stop) -> Result<Member<'a>> {
    let settings = MemberSettings {
        names: TopicGroup::of_relay(&connection.config, topic),
        tuning: TUNING,
        // A delay topic that someone else has made may have more partitions than there are tiers.
        queues: Queues::Separate { partitions: TIERS.len() as i32 },
        // This thread does the acking too, so no ack can come while a rebalance waits.
        drain_limit: Duration::ZERO,
        stop,
        joins_group: true,
    };
    Member::new(connection, settings)
}

/// Publishes each message to its next hop. Only those that the broker confirms are acked.
fn forward(
    connection: &Arc<Connection>,
    topic: &Topic,
    member: &Member<'_>,
    due: Vec<Delayed>,
    tiers: &mut [Tier],
) {
    let messages: Vec<_> = due.iter().map(|delayed| delayed.message.clone()).collect();
    let mut receipts = block_on(publish::send(connection, topic, &messages));
    if let Some(Err(error)) = receipts.iter().find(|receipt| receipt.is_err()) {
        tracing::warn!(%error, %topic, "a delayed message could not be moved on, and will be tried again");
    }
    for (message, receipt) in messages.iter().zip(&mut receipts) {
        if receipt
            .as_ref()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::TooLarge | ErrorKind::InvalidMessage))
        {
            *receipt = block_on(publish::park(connection, topic, slice::from_ref(message))).remove(0);
        }
    }
    // Last to first, so that those which go back to the front of a tier keep their order.
    for (delayed, receipt) in due.into_iter().zip(receipts).rev() {
        match receipt {
            Ok(()) => member.offsets().ack(delayed.token),
            Err(_) => tiers[delayed.tier].retry_later(delayed),
        }
    }
}

/// The time until the next message is due, or the next poll.
fn idle_time(tiers: &[Tier]) -> Duration {
    let wait_ms = match tiers.iter().filter_map(Tier::next_release_ms).min() {
        Some(release_ms) => release_ms.saturating_sub(now_ms()).min(POLL_INTERVAL_MS),
        None => POLL_INTERVAL_MS,
    };
    Duration::from_millis(wait_ms)
}
