//! The keys of a policy that would drop or shorten what waits in anymq's own queues. A lower limit there beats a queue's own.

use serde_json::Value;

/// Each drops messages, or the queue.
const LIMITS: [&str; 4] = ["expires", "message-ttl", "max-length", "max-length-bytes"];

const MEND: &str = "shield such queues with a policy of higher priority, as the broker's page shows";

/// One sentence each for the queues of delayed messages, of dead letters and of groups, if a policy harms any.
pub(super) fn risks<'a>(queues: impl Iterator<Item = (&'a str, &'a Value)> + Clone) -> Vec<String> {
    let first_harmed = |is_meant: fn(&str) -> bool, also: &[&'static str]| {
        queues.clone().filter(|(name, _)| is_meant(name)).find_map(|(name, policy)| {
            let is_harmful =
                |key: &&&str| policy.get(**key).is_some_and(|value| value != -1 && value != "reject-publish");
            Some((name, *LIMITS.iter().chain(also).find(is_harmful)?))
        })
    };
    let delays = first_harmed(|name| name.starts_with("anymq..delay"), &["overflow"]).map(|(name, key)| {
        format!("a policy sets `{key}` on {name:?}, so delayed messages can be lost or come early; {MEND}")
    });
    let letters = first_harmed(|name| name.ends_with("..hold"), &["delivery-limit"]).map(|(name, key)| {
        format!(
            "a policy sets `{key}` on {name:?}, so dead letters or scheduled retries can be dropped; {MEND}"
        )
    });
    let groups = queues.clone().filter(|(name, _)| is_of_a_group(name)).find_map(|(name, policy)| {
        let key = dropping_key(policy)?;
        Some(format!("a policy sets `{key}` on {name:?}, so its group's messages can be dropped unread and unreported; {MEND}"))
    });
    delays.into_iter().chain(letters).chain(groups).collect()
}

/// Broadcasts' queues, and the others that anymq derives, have further dots.
fn is_of_a_group(queue: &str) -> bool {
    !queue.starts_with("anymq..") && queue.split_once("..").is_some_and(|(_, group)| !group.contains('.'))
}

/// A group's queue that is full and refuses publishes loses nothing.
fn dropping_key(policy: &Value) -> Option<&'static str> {
    let refuses = policy["overflow"].as_str().is_some_and(|overflow| overflow.starts_with("reject-publish"));
    LIMITS.into_iter().find(|key| policy.get(key).is_some() && !(refuses && key.starts_with("max-length")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_limit_that_drops_or_holds_up_messages_is_a_risk() {
        let of = |name, policy: Value| risks([(name, &policy)].into_iter()).concat();
        assert!(of("anymq..delay.quorum.128", json!({ "overflow": "drop-head" })).contains("`overflow`"));
        assert!(of("t..g.dlq..hold", json!({ "delivery-limit": 3 })).contains("dead letters"));
        assert_eq!(of("t..g.dlq..hold", json!({ "delivery-limit": -1 })), "");
        assert_eq!(of("anymq..delay..t", json!([])), "");
        assert!(of("t..g", json!({ "expires": 5 })).contains("its group's messages"));
        assert!(of("t..g", json!({ "max-length": 5 })).contains("`max-length`"));
        assert_eq!(of("t..g", json!({ "max-length": 5, "overflow": "reject-publish" })), "");
        assert_eq!(of("t..all.1f", json!({ "expires": 5 })) + &of("theirs", json!({ "expires": 5 })), "");
    }
}
