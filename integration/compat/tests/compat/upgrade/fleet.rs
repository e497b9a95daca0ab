//! Processes of both versions that share one `mq.toml`.

use std::{collections::HashMap, ops::Range};

use serde_json::{Value, json};

use crate::{
    process::eventually,
    site::{Site, Version, other_url, unique_prefix},
};

/// Numbered messages are spread over this many keys, so that every partition gets some.
const KEYS: u32 = 25;

/// Its tests use the topic `t`.
pub(super) struct Fleet {
    pub(super) site: Site,
    pub(super) backend: &'static str,
}

impl Fleet {
    /// The configuration is what the released `init` writes, with a prefix of its own.
    pub(super) fn new(backend: &'static str) -> Self {
        let site = Site::new();
        site.run(Version::Released, &format!("anymq init --backend {backend}"));
        let mut toml = format!("prefix = '{}'\n{}", unique_prefix(), site.read("mq.toml"));
        if let Some(url) = other_url(backend) {
            let key = format!("[backends.{backend}]\nurl = ");
            toml = toml.replace(&key, &format!("{key}{url:?} # "));
        }
        site.write("mq.toml", &toml);
        Self { site, backend }
    }

    /// The lines of JSON that a command prints.
    #[track_caller]
    pub(super) fn json(&self, version: Version, line: &str) -> Vec<Value> {
        self.site.run(version, line).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(super) fn publish(&self, version: Version, messages: &[Value]) {
        let lines: String = messages.iter().map(|message| format!("{message}\n")).collect();
        self.site.write("messages.jsonl", &lines);
        self.site.run(version, "anymq publish t --jsonl < messages.jsonl");
    }

    /// Publishes messages whose payload is their number.
    #[track_caller]
    pub(super) fn publish_numbers(&self, version: Version, numbers: Range<u32>) {
        let message = |number| json!({ "payload": number, "key": format!("k{}", number % KEYS) });
        self.publish(version, &numbers.map(message).collect::<Vec<_>>());
    }

    /// Waits until a group has this backlog and this many dead letters. Some brokers count a little late.
    #[track_caller]
    pub(super) fn await_counts(&self, version: Version, group: &str, backlog: u64, dead_letters: u64) {
        let mut status = Value::Null;
        let reached = eventually(|| {
            status = self.json(version, &format!("anymq status t {group} --json")).remove(0);
            status["backlog"] == backlog && status["dead_letters"] == dead_letters
        });
        assert!(reached, "expected {backlog} and {dead_letters}, and {version:?} says {status}");
    }

    pub(super) fn remove(&self, groups: &[&str]) {
        self.site.remove_topics("mq.toml", &["t"], groups);
    }
}

/// The numbers on whole lines.
pub(super) fn numbers(lines: &str) -> Vec<u32> {
    lines.split_inclusive('\n').filter_map(|line| Some(line.strip_suffix('\n')?.parse().unwrap())).collect()
}

/// Each key's numbers must first appear in rising order, with none left out. Repeats are allowed.
#[track_caller]
pub(super) fn assert_keys_in_order(handled: &[u32]) {
    let mut next = HashMap::new();
    for &number in handled {
        let expected = next.entry(number % KEYS).or_insert(number % KEYS);
        assert!(number <= *expected, "{number} overtook {expected} in {handled:?}");
        if number == *expected {
            *expected += KEYS;
        }
    }
}

#[test]
#[should_panic(expected = "50 overtook 25")]
fn a_message_that_overtakes_another_of_its_key_is_found() {
    assert_keys_in_order(&[1, 0, 0, 26, 50, 25]);
}
