//! Reads `[backends.kafka]`, and makes the settings of each kind of librdkafka client.

mod login;
mod options;
mod security;
mod table;
#[cfg(test)]
pub(crate) mod testing;

use std::time::Duration;

use anymq_core::{
    Error, ErrorKind, Result, Settings, Topic,
    settings::{Address, Schemes, Secret, Span},
};
use rdkafka::{ClientConfig, config::RDKafkaLogLevel};

pub(crate) use self::login::{Login, Secrets};
use self::table::Table;
use crate::names::Names;

const SCHEMES: Schemes = Schemes::new("kafka", 9092)
    .with_tls("kafka+ssl", 9093)
    .with_aliases(&["plaintext", "sasl_plaintext"], &["ssl", "sasl_ssl"]);

/// The most that a batch of one record needs beside the record's key, headers and value.
const FRAMING_BYTES: usize = 256;

/// The most that librdkafka can be set to send.
const CLIENT_MAX_BYTES: usize = 1_000_000_000;

/// The most that a consumer's queue holds, and that one fetch brings from a partition.
const QUEUE_BYTES: usize = 8 << 20;
const PARTITION_FETCH_BYTES: usize = 1 << 20;

/// The most in a batch for the engine. It should still be in the CPU's cache when the handlers get it.
const BATCH_BYTES: usize = 512 << 10;

/// How long a member of an ordered group may hold a rebalance up while its handlers run.
const ORDERED_REBALANCE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// How often a consumer's client wakes while it fetches no records, in milliseconds.
pub(crate) struct IdleIntervals {
    pub(crate) heartbeat_ms: String,
    pub(crate) fetch_wait_ms: String,
    /// How long it fetches nothing once its queue is full. Quick handlers empty the queue in a few milliseconds, and then wait.
    pub(crate) full_queue_ms: String,
}

/// How much a consumer fetches ahead.
pub(crate) struct BufferSizes {
    pub(crate) queue_kbytes: String,
    pub(crate) partition_fetch_bytes: String,
    /// At which a batch for the engine is full.
    pub(crate) batch_bytes: usize,
    /// How many records to take from the queue at once. Their sizes are not known before, so the largest must fit it this often.
    pub(crate) run_length: usize,
}

pub(crate) struct Config {
    pub(crate) address: Address,
    pub(crate) login: Login,
    pub(crate) names: Names,
    /// -1 leaves it to the broker.
    pub(crate) replication: i32,
    /// How long one exchange with the broker may take.
    pub(crate) timeout: Duration,
    /// The size of a batch that holds the largest message.
    pub(crate) max_batch_bytes: usize,
    pub(crate) session_timeout: Duration,
    /// Once a broker has taken the login, another's refusal may be that one's own trouble.
    pub(crate) has_logged_in: bool,
    publish_timeout: Duration,
    /// The address and the kind of login, which every client gets.
    shared: Vec<(&'static str, Secret)>,
    /// The user's own settings for librdkafka.
    options: Vec<(String, Secret)>,
    settings: Settings,
}

impl Config {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let section = settings.backend();
        let table: Table = section.parse()?;
        let url = table.url.clone().unwrap_or_else(|| "127.0.0.1:9092".into());
        let address = url.resolve(section, SCHEMES, table.tls.clone())?.hosts_only(section)?;

        let session_timeout = table.session_timeout.map_or(Duration::from_secs(10), Span::get);
        if !(1..3600).contains(&session_timeout.as_secs()) {
            return Err(section.error("session_timeout", "must be at least 1s and less than 1h"));
        }
        let max_batch_bytes = settings.max_message_bytes().saturating_add(FRAMING_BYTES);
        if max_batch_bytes > CLIENT_MAX_BYTES {
            return Err(too_large(max_batch_bytes, CLIENT_MAX_BYTES, "the Kafka client", ""));
        }
        let (mut shared, login) = security::read(&table, &address, settings)?;
        shared.push(("bootstrap.servers", address.to_string().into()));
        shared.push(("client.id", settings.client_name().to_owned().into()));
        Ok(Self {
            names: Names::read(settings, table.partitions.map_or(4, |count| count.get().into()))?,
            replication: table.replication.map_or(-1, |count| count.get().into()),
            // A little shorter than the caller's timeout, so that our error, which says more, comes first.
            timeout: settings.connect_timeout().min(Duration::from_secs(300)).mul_f32(0.9),
            publish_timeout: settings.publish_timeout().min(Duration::from_secs(86_400)),
            options: table.options.check(section)?,
            address,
            login,
            max_batch_bytes,
            session_timeout,
            has_logged_in: false,
            shared,
            settings: settings.clone(),
        })
    }

    pub(crate) fn may_create(&self, topic: &Topic) -> bool {
        self.settings.may_create(topic)
    }

    pub(crate) fn has_options(&self) -> bool {
        !self.options.is_empty()
    }

    pub(crate) fn admin(&self) -> ClientConfig {
        self.client(&[])
    }

    pub(crate) fn producer(&self) -> ClientConfig {
        self.producer_with(&[])
    }

    /// It waits about as long as it takes to queue a large batch whole. If the first records left at once, the client would
    /// spin while the rest waited for their confirmation. The client sleeps whole milliseconds unless an event wakes it, so a
    /// wait of one would often take two.
    pub(crate) fn bulk_producer(&self) -> ClientConfig {
        self.producer_with(&[("linger.ms", "0.25")])
    }

    /// It leaves the size check to the broker, which counts compressed bytes. It uses gzip, which every client can read.
    pub(crate) fn compressing_producer(&self) -> ClientConfig {
        let most = CLIENT_MAX_BYTES.to_string();
        self.producer_with(&[("compression.type", "gzip"), ("message.max.bytes", most.as_str())])
    }

    /// For a topic with a low limit, which the broker applies to a whole batch. A larger message travels alone.
    pub(crate) fn small_batch_producer(&self) -> ClientConfig {
        let mut settings = self.producer();
        settings.set("batch.size", "16384");
        settings
    }

    /// For questions about topics. An idempotent producer fails for good if its user may write nowhere.
    pub(crate) fn asking_producer(&self) -> ClientConfig {
        self.client(&[])
    }

    fn producer_with(&self, tuning: &[(&str, &str)]) -> ClientConfig {
        let timeout = millis(self.publish_timeout.max(Duration::from_secs(1)));
        let defaults = [
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("linger.ms", "0"),
            ("message.timeout.ms", timeout.as_str()),
            // The engine's publish window bounds the queue.
            ("queue.buffering.max.messages", "0"),
        ];
        self.client(&[&defaults[..], tuning].concat())
    }

    /// The intervals for a new consumer on a connection that then has `consumers` of them. Each has a client of its
    /// own, so the later ones wake less often to keep the total cheap. They are also slower to follow a rebalance,
    /// of which a member learns from the answer to a heartbeat.
    pub(crate) fn idle_intervals(&self, consumers: usize) -> IdleIntervals {
        let interval = Duration::from_millis((150 * consumers as u64).max(500));
        IdleIntervals {
            heartbeat_ms: millis(interval.min(self.session_timeout / 3)),
            fetch_wait_ms: millis(interval.min(Duration::from_secs(3)).min(self.timeout / 2)),
            full_queue_ms: consumers.clamp(2, 10).to_string(),
        }
    }

    /// The `max.poll.interval.ms` of an ordered group's members, which is how long the broker waits for them to join again.
    pub(crate) fn ordered_rebalance_timeout(&self) -> Duration {
        let option = self.options.iter().find(|(key, _)| key == "max.poll.interval.ms");
        let chosen = option.and_then(|(_, value)| value.expose().parse().ok());
        chosen.map_or(ORDERED_REBALANCE_TIMEOUT.max(self.session_timeout), Duration::from_millis)
    }

    /// `tuning` replaces anymq's settings, but not the user's.
    pub(crate) fn consumer(&self, group: &str, tuning: &[(&str, &str)]) -> ClientConfig {
        let max_poll_interval = self.session_timeout.max(Duration::from_secs(300));
        let defaults = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            ("session.timeout.ms", &millis(self.session_timeout)),
            ("heartbeat.interval.ms", &self.idle_intervals(1).heartbeat_ms),
            ("max.poll.interval.ms", &millis(max_poll_interval)),
            ("queued.min.messages", "20000"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            ("topic.metadata.refresh.interval.ms", "30000"),
        ];
        let mut settings = self.client(&[&defaults, tuning].concat());
        // A warning is all that tells of records which retention took unread.
        if (settings.log_level as i32) < RDKafkaLogLevel::Warning as i32 {
            settings.set_log_level(RDKafkaLogLevel::Warning);
        }
        settings
    }

    /// Of two settings with the same key, the later one counts.
    fn client(&self, own: &[(&str, &str)]) -> ClientConfig {
        let socket_timeout = millis(self.timeout.max(Duration::from_secs(2)));
        let defaults = [
            ("allow.auto.create.topics", "false"),
            ("message.max.bytes", &self.max_batch_bytes.max(1_000_000).to_string()),
            ("socket.timeout.ms", &socket_timeout),
            ("socket.connection.setup.timeout.ms", &socket_timeout),
            ("socket.keepalive.enable", "true"),
            ("reconnect.backoff.max.ms", "1000"),
            ("retry.backoff.ms", "20"),
            // Topics are looked up before they are used, so an unknown one was deleted.
            ("topic.metadata.propagation.max.ms", "500"),
        ];
        let shared = self.shared.iter().map(|(key, value)| (*key, value.expose()));
        let options = self.options.iter().map(|(key, value)| (key.as_str(), value.expose()));
        let all = defaults.into_iter().chain(own.iter().copied()).chain(shared).chain(options);
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

/// The sizes that keep a consumer within `limit`.
///
/// librdkafka fetches while its queue is not full, and each broker may then send as much again as the queue holds. So the
/// queue gets a quarter, which leaves room for three brokers. A broker sends one batch whatever the sizes are.
pub(crate) fn buffer_sizes(config: &Config, limit: Option<usize>) -> BufferSizes {
    let queue_bytes = limit.map_or(QUEUE_BYTES, |limit| (limit / 4).clamp(1024, QUEUE_BYTES));
    BufferSizes {
        queue_kbytes: (queue_bytes / 1024).to_string(),
        partition_fetch_bytes: queue_bytes.min(PARTITION_FETCH_BYTES).to_string(),
        batch_bytes: queue_bytes.min(BATCH_BYTES),
        run_length: (queue_bytes / config.max_batch_bytes).max(1),
    }
}

fn millis(duration: Duration) -> String {
    duration.as_millis().to_string()
}

/// The error for size limits that `who` can never meet. `or_else` ends the hint.
pub(crate) fn too_large(needed: usize, limit: usize, who: &str, or_else: &str) -> Error {
    let text = format!(
        "the limits allow messages of {needed} bytes, and {who} takes at most {limit}; lower \
         `limits.payload`{or_else}"
    );
    Error::new(ErrorKind::Config, text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        testing::{refusal, settings},
        *,
    };

    #[test]
    fn the_defaults_are_a_local_broker_and_settings_that_librdkafka_takes() {
        let config = Config::read(&settings(json!({}))).unwrap();
        for client in
            [config.admin(), config.producer(), config.compressing_producer(), config.consumer("g", &[])]
        {
            assert_eq!(client.get("bootstrap.servers"), Some("127.0.0.1:9092"));
            assert_eq!(client.get("security.protocol"), Some("plaintext"));
            client.create_native_config().unwrap();
        }
        assert_eq!(config.consumer("g", &[]).get("session.timeout.ms"), Some("10000"));
    }

    #[test]
    fn an_ordered_group_may_hold_a_rebalance_for_half_an_hour_unless_an_option_says_otherwise() {
        let seconds = |table| Config::read(&settings(table)).unwrap().ordered_rebalance_timeout().as_secs();
        assert_eq!(seconds(json!({})), 1800);
        assert_eq!(seconds(json!({ "session_timeout": "40m" })), 2400);
        assert_eq!(seconds(json!({ "options": { "max.poll.interval.ms": 60_000 } })), 60);
    }

    #[test]
    fn a_login_turns_sasl_on() {
        let table = json!({ "url": ["a", "b:1"], "username": "me", "password": "s3cret" });
        let config = Config::read(&settings(table)).unwrap();
        let client = config.login.read().unwrap().add_to(config.producer());
        let keys = ["bootstrap.servers", "security.protocol", "sasl.mechanism", "sasl.password"];
        assert_eq!(
            keys.map(|key| client.get(key).unwrap()),
            ["a:9092,b:1", "sasl_plaintext", "PLAIN", "s3cret"]
        );
    }

    #[test]
    fn tls_and_scram_work_or_name_the_feature_that_they_need() {
        let scram = json!({ "username": "me", "password": "s3cret", "sasl_mechanism": "scram-sha-512" });
        let cases = [
            (json!({ "tls": {} }), "ssl"),
            (json!({ "url": "kafka+ssl://a" }), "ssl"),
            (json!({ "url": "SSL://a:1" }), "ssl"),
        ];
        for (table, protocol) in cases.into_iter().chain([(scram, "sasl_plaintext")]) {
            if cfg!(feature = "tls") {
                let client = Config::read(&settings(table)).unwrap().producer();
                assert_eq!(client.get("security.protocol"), Some(protocol));
                client.create_native_config().unwrap();
            } else {
                assert!(refusal(&settings(table)).contains("`kafka-tls`"));
            }
        }
    }

    #[cfg(feature = "tls")]
    #[test]
    fn without_an_authority_of_its_own_tls_looks_for_the_roots_of_the_system() {
        let location = |table| {
            let client = Config::read(&settings(table)).unwrap().producer();
            client.get("ssl.ca.location").map(str::to_owned)
        };
        // OpenSSL heeds these by itself.
        let has_variable = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(std::env::var_os) != [None, None];
        assert_eq!(location(json!({ "tls": {} })).as_deref(), (!has_variable).then_some("probe"));
        assert_eq!(location(json!({ "tls": {}, "options": { "ssl.ca.pem": "theirs" } })), None);
    }

    #[test]
    fn a_bad_setting_is_named_and_no_password_is_shown() {
        for (table, says) in [
            (json!({ "partitons": 2 }), "did you mean `partitions`"),
            (json!({ "partitions": 0 }), "`partitions` must be"),
            (json!({ "session_timeout": "10ms" }), "`session_timeout` must be"),
            (json!({ "password": "s3cret" }), "`username` is missing"),
            (json!({ "username": "me" }), "`password` is missing"),
            (json!({ "username": "me", "password": "s3cret", "sasl_mechanism": "gssapi" }), "scram-sha-256"),
            (json!({ "url": "me:s3cret@a" }), "only hosts and ports"),
        ] {
            let error = refusal(&settings(table));
            assert!(error.contains(says) && !error.contains("s3cret"), "{error}");
        }
        assert!(refusal(&settings(json!({})).with_max_message_bytes(2 << 30)).contains("`limits.payload`"));
    }
}
