//! What is measured, on which backend, with whom.

use std::{fmt, time::Duration};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::message::{ANYMQ_CONTENT_TYPE, ANYMQ_EXPIRES_AT, ANYMQ_ID, HEADERS, ID};

macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($variants:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, ValueEnum)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($variants)* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.to_possible_value().expect("no variant is skipped").get_name())
            }
        }
    };
}

named!(Backend { Pulsar, Amqp, Rocketmq, Kafka, Memory });

named!(Contender {
    /// On its default settings
    Anymq,
    /// The broker's Rust client at its defaults
    Raw,
    /// The same, tuned for the measure
    Tuned,
    /// The same, with anymq's guarantees and anymq's bytes on the wire
    Like,
    /// The same, and the least that a program must add for anymq's handlers and calls
    Stripped,
    Ruststream,
    Shove,
    Openjiuwen,
});

named!(Measure {
    /// Publish 1 KiB messages with 1,000 in flight, then consume and ack them
    Bulk,
    /// The same with 64 B
    BulkSmall,
    /// The same with 64 KiB
    BulkLarge,
    /// The same with 64 keys
    BulkKeys,
    /// The same with 64 B, for ten times as long
    BulkTenfold,
    /// The same with a crash limit
    BulkCrashLimit,
    /// One publish at a time
    Single,
    /// One call at a time, with 1 KiB each way
    Call,
    /// The same with 64 B, in memory
    CallSmall,
    /// 64 calls in flight
    Calls,
    /// 640 calls in flight
    CallsMany,
    /// Publish to handler, in memory
    Handler,
    /// The same with a Prometheus recorder
    HandlerMetrics,
    /// The same with OpenTelemetry spans
    HandlerTraces,
    /// The same with a crash limit
    HandlerCrashLimit,
    /// Chunks of 1 KiB in one stream
    Stream,
    /// Pipelined publish to handler with one key
    OneKey,
    /// Pipelined publish to handler over 10 topics
    Topics,
    /// The same over 100 topics
    TopicsMany,
    /// Idle with 100 subscriptions, for twenty times as long
    Idle,
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    /// Publishes first, and consumes afterwards.
    Backlog,
    /// Publishes and consumes at once.
    Relay,
    Calls,
    Stream,
    /// Subscribes, and waits.
    Idle,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub workload: Workload,
    pub bytes: usize,
    pub in_flight: usize,
    pub keys: usize,
    pub topics: usize,
    /// How many times `--seconds` it gets.
    pub share: f64,
}

impl Measure {
    pub fn shape(self) -> Shape {
        let bulk = Shape {
            workload: Workload::Backlog,
            bytes: 1024,
            in_flight: 1000,
            keys: 0,
            topics: 1,
            share: 1.0,
        };
        let call = Shape { workload: Workload::Calls, in_flight: 1, ..bulk };
        let relay = Shape { workload: Workload::Relay, ..bulk };
        match self {
            Self::Bulk | Self::BulkCrashLimit => bulk,
            Self::BulkSmall => Shape { bytes: 64, ..bulk },
            Self::BulkLarge => Shape { bytes: 64 << 10, ..bulk },
            Self::BulkKeys => Shape { keys: 64, ..bulk },
            Self::BulkTenfold => Shape { bytes: 64, share: 10.0, ..bulk },
            Self::Single => Shape { in_flight: 1, ..bulk },
            Self::Call => call,
            Self::CallSmall => Shape { bytes: 64, ..call },
            Self::Calls => Shape { in_flight: 64, ..call },
            Self::CallsMany => Shape { in_flight: 640, ..call },
            Self::Handler | Self::HandlerMetrics | Self::HandlerTraces | Self::HandlerCrashLimit => {
                Shape { in_flight: 1, ..relay }
            }
            Self::Stream => Shape { workload: Workload::Stream, ..bulk },
            Self::OneKey => Shape { keys: 1, ..relay },
            Self::Topics => Shape { topics: 10, ..relay },
            Self::TopicsMany => Shape { topics: 100, ..relay },
            // At the default length, this takes in the renewals that come once a minute.
            Self::Idle => Shape { workload: Workload::Idle, topics: 100, share: 20.0, ..bulk },
        }
    }

    /// Whether the contender takes this measure on the backend.
    pub fn applies(self, backend: Backend, contender: Contender) -> bool {
        use {Backend::*, Contender::*, Measure::*};
        let on_broker = backend != Memory;
        let has_backend = match contender {
            Anymq => true,
            Stripped => on_broker || self == CallSmall,
            Raw | Tuned | Like => on_broker,
            Ruststream => backend != Rocketmq,
            Shove => matches!(backend, Amqp | Kafka | Memory),
            Openjiuwen => matches!(backend, Pulsar | Memory),
        };
        has_backend
            && match self {
                // On the other brokers it has nothing to add to `Like`.
                Bulk | BulkSmall | BulkLarge | BulkKeys | Single | Topics | TopicsMany | Idle
                    if contender == Stripped =>
                {
                    matches!(backend, Amqp | Kafka)
                }
                Topics | TopicsMany | Idle if contender == Like => true,
                Bulk | BulkSmall | BulkLarge | Single => on_broker && contender != Openjiuwen,
                // shove has keys only on topics that it splits into queues of its own.
                BulkKeys => on_broker && !matches!(contender, Shove | Openjiuwen),
                BulkTenfold | BulkCrashLimit => on_broker && contender == Anymq,
                Calls if !on_broker => contender == Anymq,
                Call | Calls => on_broker && contender != Shove,
                CallSmall => !on_broker && matches!(contender, Anymq | Stripped | Openjiuwen),
                Handler => !on_broker && contender != Openjiuwen,
                HandlerMetrics | HandlerTraces | HandlerCrashLimit => !on_broker && contender == Anymq,
                CallsMany | Stream | OneKey | Topics | TopicsMany | Idle => contender == Anymq,
            }
    }
}

impl Backend {
    /// `$ANYMQ_TEST_<NAME>_URL`, else the broker's usual address on this machine.
    pub fn url(self) -> String {
        let usual = match self {
            Self::Pulsar => "pulsar://127.0.0.1:6650",
            Self::Amqp => "amqp://guest:guest@127.0.0.1:5672/%2f",
            Self::Rocketmq => "127.0.0.1:9876",
            Self::Kafka => "127.0.0.1:9092",
            Self::Memory => "memory",
        };
        let given = std::env::var(format!("ANYMQ_TEST_{}_URL", self.to_string().to_uppercase()));
        given.ok().filter(|url| !url.is_empty()).unwrap_or_else(|| usual.into())
    }

    /// An `mq.toml` that sets nothing but the broker.
    pub fn toml(self) -> String {
        match self {
            Self::Memory => "backend = 'memory'\n".into(),
            _ => format!("backend = '{self}'\nbackends.{self}.url = {:?}\n", self.url()),
        }
    }
}

/// One contender's turn at one measure.
#[derive(Clone, Deserialize, Serialize)]
pub struct Run {
    pub backend: Backend,
    pub measure: Measure,
    pub contender: Contender,
    pub seconds: f64,
    /// A backlog has at least this many messages, so that consuming it takes long enough.
    #[serde(default)]
    pub backlog: u64,
    pub topic: String,
}

impl Run {
    pub fn shape(&self) -> Shape {
        self.measure.shape()
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.seconds * self.shape().share)
    }

    pub fn is_tuned(&self) -> bool {
        self.contender == Contender::Tuned || self.is_like_anymq()
    }

    pub fn is_like_anymq(&self) -> bool {
        matches!(self.contender, Contender::Like | Contender::Stripped)
    }

    /// The Kafka producer's `linger.ms` that is fastest for the measure.
    pub fn linger_ms(&self) -> u32 {
        u32::from(self.shape().in_flight > 1)
    }

    /// Whether the topic is an inbox whose replies need no group and no acks, as in anymq.
    pub fn is_light_inbox(&self, topic: &str) -> bool {
        self.is_tuned() && topic == self.inbox()
    }

    /// The header for the id, where a client has no field for it.
    pub fn id_header(&self) -> &'static str {
        if self.is_like_anymq() { ANYMQ_ID } else { ID }
    }

    /// The headers of the messages to `topic`, beside their id and what anymq adds to all. A reply has none of the user's.
    pub fn headers_to(&self, topic: &str) -> Vec<(&'static str, &'static str)> {
        let is_reply = topic == self.inbox();
        let mut headers = if is_reply { Vec::new() } else { HEADERS.to_vec() };
        if self.is_like_anymq() && self.shape().workload == Workload::Calls {
            headers.push(ANYMQ_CONTENT_TYPE);
            headers.extend((!is_reply).then_some(ANYMQ_EXPIRES_AT));
        }
        headers
    }

    pub fn topics(&self) -> Vec<String> {
        let more = (1..self.shape().topics).map(|n| format!("{}-{n}", self.topic));
        std::iter::once(self.topic.clone()).chain(more).collect()
    }

    /// The topics that take turns for a client that publishes to `topic`.
    pub fn topics_from(&self, topic: &str) -> Vec<String> {
        if topic == self.topic { self.topics() } else { vec![topic.into()] }
    }

    /// Where replies go, except anymq's.
    pub fn inbox(&self) -> String {
        format!("{}-replies", self.topic)
    }
}

/// The group that anymq's servers and openJiuwen join.
pub const GROUP: &str = "default";

/// The queue or consumer group on the broker.
pub fn group_name(backend: Backend, topic: &str) -> String {
    match backend {
        Backend::Amqp | Backend::Kafka => format!("{topic}..{GROUP}"),
        Backend::Rocketmq => format!("{topic}||{GROUP}"),
        Backend::Pulsar | Backend::Memory => GROUP.into(),
    }
}
