//! The records of a crash log, and what they say about each message. They are a stored format.

use std::collections::HashMap;

use anymq_core::QueueMessage;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// How long a record counts: 72 hours, for which every broker keeps it.
const KEPT_MS: u64 = 72 * 3_600_000;

/// A process that crashes for another reason leaves a record each time, so only the newest are kept.
const MAX_KEPT: usize = 256;

/// The state of one member. It replaces that member's records with lower numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub(super) member: String,
    pub(super) number: u64,
    pub(super) at_ms: u64,
    /// The fingerprints of the watched messages that it has.
    pub(super) holds: Vec<u64>,
    /// The one of them that is running, with nothing beside it.
    pub(super) alone: Option<u64>,
    /// Messages that have become dead letters, and when. Earlier crashes no longer count against them.
    pub(super) cleared: Vec<(u64, u64)>,
    pub(super) has_left: bool,
}

/// How many members ended while they had one message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Crashes {
    pub(super) all: u32,
    pub(super) alone: u32,
}

impl Crashes {
    /// Any process may be killed once from outside, whatever it runs, so that alone proves nothing.
    pub(super) fn reach(self, limit: u32) -> bool {
        self.all >= limit && self.alone >= limit.min(2)
    }
}

/// The last record of each member.
#[derive(Default)]
pub(super) struct Records(HashMap<String, Record>);

impl Records {
    pub(super) fn add(&mut self, record: Record) {
        if self.0.get(&record.member).is_none_or(|known| known.number <= record.number) {
            self.0.insert(record.member.clone(), record);
        }
    }

    /// Whether any member has not said that it left. It may be dead or alive.
    pub(super) fn may_have_crashed(&self) -> bool {
        self.0.values().any(|record| !record.has_left)
    }

    /// The members that have not left, and name this message.
    pub(super) fn claimants(&self, fingerprint: u64) -> impl Iterator<Item = &str> {
        let claims = move |record: &&Record| !record.has_left && record.holds.contains(&fingerprint);
        self.0.values().filter(claims).map(|record| record.member.as_str())
    }

    /// Those that still say something about a message, the oldest first.
    pub(super) fn worth_keeping(&self, now_ms: u64) -> Vec<&Record> {
        let says_something =
            |record: &Record| !record.cleared.is_empty() || !(record.has_left || record.holds.is_empty());
        let mut kept: Vec<_> = self
            .0
            .values()
            .filter(|record| says_something(record) && now_ms.saturating_sub(record.at_ms) < KEPT_MS)
            .collect();
        kept.sort_by_key(|record| record.at_ms);
        kept.split_off(kept.len().saturating_sub(MAX_KEPT))
    }

    /// The crashes of each message that has had any, by its fingerprint.
    pub(super) fn crashes(&self, now_ms: u64) -> HashMap<u64, Crashes> {
        let records = self.worth_keeping(now_ms);
        let mut cleared_at = HashMap::new();
        for &(message, at_ms) in records.iter().flat_map(|record| &record.cleared) {
            cleared_at.entry(message).and_modify(|known| *known = at_ms.max(*known)).or_insert(at_ms);
        }
        let mut crashes: HashMap<u64, Crashes> = HashMap::new();
        for record in records.into_iter().filter(|record| !record.has_left) {
            // While one message runs alone, the others cannot be the cause.
            let suspects = if record.alone.is_some() { record.alone.as_slice() } else { &record.holds };
            for message in suspects {
                if cleared_at.get(message).is_none_or(|&at_ms| at_ms < record.at_ms) {
                    let counts = crashes.entry(*message).or_default();
                    counts.all += 1;
                    counts.alone += u32::from(record.alone.is_some());
                }
            }
        }
        crashes
    }
}

/// A number that is the same each time a message is delivered, and changes when it is redriven.
///
/// Another producer's message may get a new id at each delivery, so it is known by what it holds.
pub(super) fn fingerprint(message: &QueueMessage) -> u64 {
    let mut hash = Sha256::new();
    let mut add = |part: &[u8]| {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    };
    add(&message.timestamp_ms().unwrap_or(0).to_be_bytes());
    add(message.only_group().unwrap_or_default().as_bytes());
    add(message.key().unwrap_or_default().as_bytes());
    add(message.body());
    if message.producer().is_some() {
        add(message.message_id().as_bytes());
    } else {
        add(message.correlation_id().unwrap_or_default().as_bytes());
        for (name, value) in message.headers().iter() {
            add(name.as_bytes());
            add(value.as_bytes());
        }
    }
    hash.finalize().iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(member: &str, number: u64, holds: &[u64], alone: Option<u64>) -> Record {
        Record {
            member: member.into(),
            number,
            at_ms: number,
            holds: holds.into(),
            alone,
            ..Record::default()
        }
    }

    fn all(records: impl IntoIterator<Item = Record>) -> Records {
        let mut all = Records::default();
        records.into_iter().for_each(|record| all.add(record));
        all
    }

    #[test]
    fn only_the_last_record_of_a_member_that_has_not_left_counts() {
        let records = all([
            record("a", 2, &[1, 2], None),
            record("a", 1, &[3], None),
            record("b", 3, &[1, 2], Some(1)),
            Record { has_left: true, ..record("c", 4, &[2], None) },
        ]);
        let want = HashMap::from([(1, Crashes { all: 2, alone: 1 }), (2, Crashes { all: 1, alone: 0 })]);
        assert_eq!((records.crashes(5), records.may_have_crashed()), (want, true));
        assert_eq!(records.crashes(KEPT_MS + 5), HashMap::new());
    }

    #[test]
    fn a_dead_letter_is_cleared_of_earlier_crashes_only() {
        let cleared = Record { cleared: vec![(1, 5)], has_left: true, ..record("c", 6, &[], None) };
        let records = all([record("a", 4, &[1], Some(1)), cleared, record("b", 7, &[1], None)]);
        assert_eq!(records.crashes(8), HashMap::from([(1, Crashes { all: 1, alone: 0 })]));
    }

    #[test]
    fn crashes_in_company_never_reach_the_limit() {
        let reach = |all, alone, limit| Crashes { all, alone }.reach(limit);
        assert!(!reach(9, 0, 1) && !reach(9, 1, 3) && !reach(2, 2, 3));
        assert!(reach(1, 1, 1) && reach(3, 2, 3));
    }

    #[test]
    fn records_and_fingerprints_are_frozen() {
        let record = Record { cleared: vec![(7, 8)], ..record("a", 2, &[5, 6], Some(5)) };
        let json = r#"{"member":"a","number":2,"at_ms":2,"holds":[5,6],"alone":5,"cleared":[[7,8]],"has_left":false}"#;
        assert_eq!(serde_json::to_string(&record).unwrap(), json);
        let foreign = QueueMessage::text("x").with_key("k").with_timestamp_ms(1);
        assert_eq!(fingerprint(&foreign), 0xd6e470b5bcf1afc7);
        assert_eq!(fingerprint(&foreign.with_message_id("made up")), 0xd6e470b5bcf1afc7);
    }
}
