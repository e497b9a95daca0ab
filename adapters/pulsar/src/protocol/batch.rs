//! Which messages of a publish share an entry, and the entry that they make.
//!
//! The broker's work is per entry, so batches are what makes a burst fast. But it delays an entry as a whole, and
//! gives it to one member by one key. So a batch holds one key or none, no delay, and a small share of its burst.

use std::collections::{HashMap, HashSet};

use anymq_core::{QueueMessage, Topic, TopicKind};
use pulsar::{
    Payload,
    proto::{MessageMetadata, SingleMessageMetadata},
};

use super::frame;
use crate::mapping;

/// Fewer publishes in flight than this are no load on the broker, and spread best over a group's members one by one.
const MIN_BURST: usize = 128;

/// The most messages in an entry of a topic that a group's members share.
const MAX_MESSAGES: usize = 32;

/// The most messages in an entry of an inbox, which has a single reader.
const MAX_INBOX_MESSAGES: usize = 512;

const MAX_BYTES: usize = 256 << 10;

/// The entry that one key's messages are being added to.
struct OpenEntry {
    index: usize,
    bytes: usize,
}

/// Whether a larger publish would make larger entries. It would not if keys rarely repeat, and need not if there are only a
/// few. Large messages would fill it by their bytes.
pub(crate) fn would_gain_by_growing(messages: &[QueueMessage]) -> bool {
    const FEWEST_KEYS: usize = 8;
    // At this size, the engine's largest batch holds only half as many messages as it may.
    const LARGEST_AVERAGE: usize = 1920;
    let keys: HashSet<_> = messages.iter().filter_map(QueueMessage::key).collect();
    let keyed = messages.iter().filter(|message| message.key().is_some()).count();
    let bytes: usize = messages.iter().map(|message| message.body().len()).sum();
    (FEWEST_KEYS..=keyed * 3 / 4).contains(&keys.len()) && bytes <= messages.len() * LARGEST_AVERAGE
}

/// The indexes of the messages that make up each entry. One key's entries are in the order of its messages.
///
/// `load` is the number of publishes in flight.
pub(crate) fn plan(topic: &Topic, messages: &[QueueMessage], load: usize) -> Vec<Vec<usize>> {
    let is_inbox = topic.is_anymq_inbox();
    let max_messages = if is_inbox {
        MAX_INBOX_MESSAGES
    } else if topic.kind() == TopicKind::DeadLetters || topic.is_retries() || load < MIN_BURST {
        // A dead letter is counted, redriven and purged on its own, and retries are counted by their entries.
        1
    } else {
        (load / 8).min(MAX_MESSAGES)
    };
    let mut entries: Vec<Vec<usize>> = Vec::new();
    let mut open_entries: HashMap<Option<&str>, OpenEntry> = HashMap::new();
    for (index, message) in messages.iter().enumerate() {
        let key = if is_inbox { None } else { message.key() };
        if max_messages == 1
            || messages.len() == 1
            || message.deliver_at_ms().is_some()
            || mapping::is_restored(message)
        {
            // Later messages of this key must not join an earlier entry.
            open_entries.remove(&key);
            entries.push(vec![index]);
            continue;
        }
        let bytes = message.body().len() + message.header_bytes();
        match open_entries.get_mut(&key) {
            Some(open) if entries[open.index].len() < max_messages && open.bytes + bytes <= MAX_BYTES => {
                entries[open.index].push(index);
                open.bytes += bytes;
            }
            _ => {
                open_entries.insert(key, OpenEntry { index: entries.len(), bytes });
                entries.push(vec![index]);
            }
        }
    }
    entries
}

/// The entry for messages that [`plan`] put together. The broker routes it as it would the first.
pub(super) fn pack(first: &QueueMessage, others: &[&QueueMessage], now_ms: u64) -> Payload {
    if others.is_empty() {
        return mapping::to_native(first, now_ms);
    }
    let messages = || std::iter::once(first).chain(others.iter().copied());
    // 320 bytes are a guess at each message's metadata.
    let mut data = Vec::with_capacity(messages().map(|message| message.body().len() + 320).sum());
    for message in messages() {
        let MessageMetadata { properties, partition_key, event_time, null_value, .. } =
            mapping::metadata(message, now_ms);
        let payload_size = message.body().len() as i32;
        let single = SingleMessageMetadata {
            properties,
            partition_key,
            event_time,
            null_value,
            payload_size,
            ..Default::default()
        };
        frame::put_sized(&single, &mut data);
        data.extend_from_slice(message.body());
    }
    let metadata = MessageMetadata {
        publish_time: now_ms,
        partition_key: first.key().map(String::from),
        ordering_key: mapping::ordering_key(first),
        num_messages_in_batch: Some(1 + others.len() as i32),
        uncompressed_size: Some(data.len() as u32),
        ..Default::default()
    };
    Payload { metadata, data }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use anymq_core::{Group, arbitrary};
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::entry;

    #[test]
    fn only_small_messages_that_share_many_keys_gain_by_a_larger_publish() {
        for (keys, bytes, gains) in [(64, 100, true), (2, 100, false), (256, 100, false), (64, 3000, false)] {
            let keyed = |id: usize| QueueMessage::new(vec![0; bytes]).with_key((id % keys).to_string());
            let messages: Vec<_> = (0..256).map(keyed).collect();
            assert_eq!(would_gain_by_growing(&messages), gains, "{keys} keys, {bytes} B");
        }
    }

    fn topic() -> Topic {
        Topic::new("t").unwrap()
    }

    #[test]
    fn only_a_burst_is_batched_and_it_still_spreads() {
        let sizes = |topic: &Topic, count, bytes| {
            let entries = plan(topic, &vec![QueueMessage::new(vec![0; bytes]); count], count);
            assert!(entries.iter().flatten().copied().eq(0..count));
            entries[0].len()
        };
        assert_eq!([127, 128, 1000].map(|count| sizes(&topic(), count, 1)), [1, 16, 32]);
        assert_eq!(sizes(&topic(), 200, 100 << 10), 2);
        assert_eq!(sizes(&topic().dead_letters(&Group::holding()), 1000, 1), 1);
        assert_eq!(sizes(&topic().retries(&Group::holding()), 1000, 1), 1);
        assert_eq!(sizes(&Topic::inbox(None, "i").unwrap(), 5, 1), 5);
    }

    #[test]
    fn a_batch_has_one_key_and_no_delay_and_keeps_the_order_of_its_key() {
        let message = |number: usize| match number % 7 {
            0 => QueueMessage::default(),
            1 => QueueMessage::default().with_key("0").with_delay(Duration::from_secs(1)),
            _ => QueueMessage::default().with_key((number % 3).to_string()),
        };
        let messages: Vec<_> =
            (0..1000).map(|number| arbitrary::sealed(message(number), 1).unwrap()).collect();
        let entries = plan(&topic(), &messages, 1000);
        let mut last = HashMap::new();
        for entry in &entries {
            let first = &messages[entry[0]];
            assert!(entry.len() == 1 || entry.iter().all(|&at| messages[at].deliver_at_ms().is_none()));
            for &at in entry {
                assert!(messages[at].key() == first.key() && last.insert(first.key(), at) < Some(at));
            }
        }
        assert!(entries.len() < 500 && entries.iter().map(Vec::len).sum::<usize>() == 1000);
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn any_messages_come_back_unchanged(messages in prop::collection::vec(arbitrary::message(), 2..5)) {
            let messages: Vec<_> = messages.iter().filter(|message| message.deliver_at_ms().is_none()).collect();
            if let [first, others @ ..] = &messages[..] {
                let unpacked = entry::unpack(&Default::default(), pack(first, others, 1_800_000_000_000));
                prop_assert_eq!(Vec::from_iter(&unpacked), messages);
            }
        }
    }
}
