//! The names of topics and groups on the broker. They are a stored format.

use anymq_core::Topic;
use sha2::{Digest, Sha256};

pub(crate) const MAX_TOPIC: usize = 127;
pub(crate) const MAX_GROUP: usize = 120;
pub(crate) const MAX_NAMESPACE: usize = 40;

/// The group that readers without one pull under. A pull must name a group, and the broker would create an unknown one.
pub(crate) const BUILT_IN_GROUP: &str = "TOOLS_CONSUMER";

const HASH_DIGITS: usize = 32;

/// A shortened name keeps this many of its last bytes, which show its group, or that it is an inbox.
const KEPT_TAIL: usize = 56;

const SYSTEM_TOPICS: [&str; 10] = [
    "TBW102",
    "SCHEDULE_TOPIC_XXXX",
    "BenchmarkTest",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "RMQ_SYS_TRACE_TOPIC",
    "TRANS_CHECK_MAX_TIME_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
    "CHECKPOINT_TOPIC",
];

pub(crate) fn is_reserved(name: &str) -> bool {
    name.starts_with("rmq_sys_") || SYSTEM_TOPICS.contains(&name)
}

/// The broker's name for one of anymq's, which are ASCII. One beyond `limit` gets a hash in place of its middle.
pub(crate) fn physical(name: &str, limit: usize) -> String {
    // No name of anymq starts with a dot, so a leading bar cannot collide with another name.
    let prefix = if is_reserved(name) { "|" } else { "" };
    let whole = format!("{prefix}{}", name.replace('.', "|"));
    if whole.len() <= limit {
        return whole;
    }
    let hash: String =
        Sha256::digest(name)[..HASH_DIGITS / 2].iter().map(|byte| format!("{byte:02x}")).collect();
    let room = limit - HASH_DIGITS - 2;
    let tail = KEPT_TAIL.min(room);
    format!("{}-{hash}-{}", &whole[..room - tail], &whole[whole.len() - tail..])
}

/// Where the broker puts the messages that a group's Java consumers have asked to get again.
pub(crate) fn retry_topic(group: &str) -> String {
    format!("%RETRY%{group}")
}

/// The reverse of [`physical`], for a name that was not shortened.
pub(crate) fn dotted(name: &str) -> String {
    name.trim_start_matches('|').replace('|', ".")
}

/// The inbox of anymq that has this name on the broker.
pub(crate) fn inbox(name: &str) -> Option<Topic> {
    let topic = Topic::reply_to(&dotted(name)).ok()?;
    (topic.is_anymq_inbox() && physical(topic.as_str(), MAX_TOPIC) == name).then_some(topic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn physical_names_are_frozen() {
        let cases = [
            ("order.created", "order|created"),
            ("order_created", "order_created"),
            ("agent.", "agent|"),
            ("TBW102", "|TBW102"),
            ("TBW102.x", "TBW102|x"),
            ("rmq_sys_wheel_timer", "|rmq_sys_wheel_timer"),
        ];
        for (name, expected) in cases {
            assert_eq!(physical(name, MAX_TOPIC), expected);
        }
        assert_eq!(physical(&"a".repeat(127), MAX_TOPIC), "a".repeat(127));
        let long = format!("{}..billing", "a".repeat(200));
        let rest = format!("-c378b8d4f27931a729448de1bd18c163-{}||billing", "a".repeat(47));
        assert_eq!(physical(&long, MAX_TOPIC), "a".repeat(37) + &rest);
        assert_eq!(physical(&long, MAX_GROUP), "a".repeat(30) + &rest);
    }

    #[test]
    fn long_names_that_differ_in_the_middle_stay_apart() {
        let name = |middle| physical(&format!("{0}{middle}{0}", "a".repeat(90)), MAX_TOPIC);
        assert_ne!(name('x'), name('y'));
    }

    #[test]
    fn an_inbox_is_recognised_by_its_physical_name() {
        for prefix in [None, Some("shop.eu"), Some("rmq_sys_x"), Some(&"p".repeat(120))] {
            let name = physical(Topic::inbox(prefix, &"0".repeat(32)).unwrap().as_str(), MAX_TOPIC);
            assert_eq!(physical(inbox(&name).unwrap().as_str(), MAX_TOPIC), name);
        }
        for other in ["order|created", "anymq|inbox|1", "%RETRY%anymq||inbox|1", "anymq||inbox|dlq||x"] {
            assert_eq!(inbox(other), None, "{other}");
        }
    }
}
