//! Delayed messages.
//!
//! They wait in `<topic>..delay`, where each partition is a tier that holds its records for a fixed time. So within a
//! tier the head is always the next to leave, and nothing behind it need be read. A message enters the longest tier
//! that fits what is left of its delay, and moves on from there to another tier or to the topic.
//!
//! Publishing puts a message into its first tier. The topic's subscribers move it on, in `consume::relay`.

use anymq_core::{Error, ErrorKind, QueueMessage, Result, Topic};

use crate::{
    admin::topics,
    connection::{Connection, Partitions},
    names::DELAY_PARTITIONS,
};

/// The seconds for which each partition holds a record. They are round, so that most delays take one hop or two.
/// A stored format.
pub(crate) const TIERS: [u64; DELAY_PARTITIONS] =
    [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400];

/// The tier in which a message that its topic refuses waits for the next try. In it, that holds up no commit.
pub(crate) const PARKING_TIER: usize = 5;

/// How much ahead of its time a message reaches the topic, in milliseconds. The engine waits out the rest.
const LEAD_MS: u64 = 500;

/// The partition in which a message must wait, if it must.
pub(crate) fn tier(message: &QueueMessage, now_ms: u64) -> Option<i32> {
    let left = message.deliver_at_ms()?.saturating_sub(now_ms);
    TIERS.iter().rposition(|seconds| seconds * 1000 < left.saturating_add(LEAD_MS)).map(|tier| tier as i32)
}

/// When a message leaves the tier that it entered at `entered_ms`.
pub(crate) fn release_ms(message: &QueueMessage, tier: usize, entered_ms: u64) -> u64 {
    let due_ms = message.deliver_at_ms().unwrap_or(0).saturating_sub(LEAD_MS);
    let end_ms = entered_ms + TIERS[tier] * 1000;
    let is_parked = tier == PARKING_TIER && due_ms < entered_ms;
    if is_parked { end_ms } else { end_ms.min(due_ms) }
}

/// Creates the delay topic unless it exists, and gives its name.
pub(crate) fn ensure_topic(connection: &Connection, topic: &Topic) -> Result<(String, Partitions)> {
    let layout = connection.config.names.delay(topic);
    let partitions = topics::ensure_layout(connection, &layout)?;
    if partitions.count < layout.partitions {
        let text = format!("topic '{}' has too few partitions; give it {}", layout.name, layout.partitions);
        return Err(Error::new(ErrorKind::Conflict, text));
    }
    connection.delay_topic_found.raise();
    Ok((layout.name, partitions))
}

#[cfg(test)]
mod tests {
    use anymq_core::{MAX_DELAY, arbitrary};
    use proptest::prelude::*;

    use super::*;

    /// The tiers that a message passes, and when it reaches the topic.
    fn journey(delay_ms: u64) -> (Vec<u64>, u64) {
        let message = QueueMessage::default().with_deliver_at_ms(delay_ms);
        let mut tiers = Vec::new();
        let mut now = 0;
        while let Some(tier) = tier(&message, now).map(|tier| tier as usize) {
            // Records ahead of it in the tier have left by the end of the tier's time.
            assert!(now + TIERS[tier] * 1000 < delay_ms + LEAD_MS);
            tiers.push(TIERS[tier]);
            now = release_ms(&message, tier, now);
        }
        (tiers, now)
    }

    #[test]
    fn the_tiers_are_frozen() {
        let delays = "1s 2s 5s 10s 30s 1m 2m 5m 10m 30m 1h 2h 6h 12h 24h".split(' ').map(|delay| {
            let (number, unit) = delay.split_at(delay.len() - 1);
            number.parse::<u64>().unwrap() * 1000 * 60_u64.pow("smh".find(unit).unwrap() as u32)
        });
        for (partition, delay_ms) in (0..).zip(delays) {
            let due_in = |delay_ms| tier(&QueueMessage::default().with_deliver_at_ms(delay_ms), 0);
            assert_eq!(due_in(delay_ms), Some(partition));
            assert_eq!(journey(delay_ms).0, [delay_ms / 1000]);
        }
    }

    #[test]
    fn round_delays_take_few_hops() {
        assert_eq!(journey(400), (vec![], 0));
        assert_eq!(journey(1000), (vec![1], 500));
        assert_eq!(journey(15 * 60_000).0, [600, 300]);
        assert_eq!(journey(3_600_000 - 20).0, [3600]);
        assert_eq!(journey(MAX_DELAY.as_millis() as u64).0, [86_400; 3]);
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn any_delay_ends_just_ahead_of_its_time(
            delay_ms in prop_oneof![0..20_000u64, 0..=MAX_DELAY.as_millis() as u64],
        ) {
            let (tiers, arrival) = journey(delay_ms);
            prop_assert!(arrival <= delay_ms && delay_ms - arrival <= LEAD_MS);
            prop_assert!(tiers.len() <= 20);
        }
    }
}
