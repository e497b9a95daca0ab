//! `[backends.kafka]`.

use std::{num::NonZeroU16, time::Duration};

use anymq_core::{
    Error, ErrorKind, Result, Settings,
    settings::{Address, Schemes, Secret, Section, Span, Tls, Url},
};
use rdkafka::ClientConfig;
use serde::Deserialize;

use crate::{names::Names, options::Options};

const SCHEMES: Schemes = Schemes::new("kafka", 9092).with_tls("kafka+ssl", 9093);

/// What a batch of one record takes beside the record's key, headers and value, at most.
const FRAMING_BYTES: usize = 256;

/// The most that librdkafka can be set to send.
const CLIENT_MAX_BYTES: usize = 1_000_000_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    url: Option<Url>,
    partitions: Option<NonZeroU16>,
    replication: Option<NonZeroU16>,
    username: Option<String>,
    password: Option<Secret>,
    sasl_mechanism: Option<String>,
    tls: Option<Tls>,
    session_timeout: Option<Span>,
    options: Options,
}

pub(crate) struct Config {
    pub(crate) address: Address,
    pub(crate) names: Names,
    /// -1 leaves it to the broker.
    pub(crate) replication: i32,
    pub(crate) create_topics: bool,
    /// How long one exchange with the broker may take.
    pub(crate) timeout: Duration,
    /// The size of a batch that holds the largest message.
    pub(crate) max_batch_bytes: usize,
    publish_timeout: Duration,
    session_timeout: Duration,
    /// The address and the login, which every client gets.
    shared: Vec<(&'static str, Secret)>,
    options: Vec<(String, Secret)>,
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
        let mut shared = security(&table, &address, section)?;
        shared.push(("bootstrap.servers", address.to_string().into()));
        shared.push(("client.id", settings.client_name().to_owned().into()));
        Ok(Self {
            names: Names::read(settings, table.partitions.map_or(4, |count| count.get().into()))?,
            replication: table.replication.map_or(-1, |count| count.get().into()),
            create_topics: settings.create_topics(),
            // A little is kept back, so that our error, which says more, comes before the caller's timeout.
            timeout: settings.connect_timeout().min(Duration::from_secs(300)).mul_f32(0.9),
            publish_timeout: settings.publish_timeout().min(Duration::from_secs(86_400)),
            options: table.options.check(section)?,
            address,
            max_batch_bytes,
            session_timeout,
            shared,
        })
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

    /// An idempotent client sends nothing more to a partition that has five records in flight, and spins until it may.
    /// So a large batch must be whole before its first record leaves.
    pub(crate) fn bulk_producer(&self) -> ClientConfig {
        self.producer_with(&[("linger.ms", "1")])
    }

    /// It leaves the size to the broker, which counts compressed bytes. Every client can read gzip.
    pub(crate) fn compressing_producer(&self) -> ClientConfig {
        let most = CLIENT_MAX_BYTES.to_string();
        self.producer_with(&[("compression.type", "gzip"), ("message.max.bytes", most.as_str())])
    }

    fn producer_with(&self, tuning: &[(&str, &str)]) -> ClientConfig {
        let timeout = millis(self.publish_timeout.max(Duration::from_secs(1)));
        let usual = [
            ("enable.idempotence", "true"),
            ("partitioner", "murmur2_random"),
            ("linger.ms", "0"),
            ("message.timeout.ms", timeout.as_str()),
            // The engine's publish window bounds the queue.
            ("queue.buffering.max.messages", "0"),
        ];
        self.client(&[&usual[..], tuning].concat())
    }

    /// The milliseconds between the heartbeats, and the fetches, of an idle reader that is one of so many. Each has a
    /// client of its own, so the later ones are less eager, and are slower to follow a rebalance.
    pub(crate) fn idle_intervals(&self, readers: usize) -> [String; 2] {
        let interval = Duration::from_millis((150 * readers as u64).max(500));
        // A member learns of a rebalance from the answer to a heartbeat.
        [self.session_timeout / 3, Duration::from_secs(3).min(self.timeout / 2)]
            .map(|most| millis(interval.min(most)))
    }

    /// `tuning` replaces anymq's settings, but not the user's.
    pub(crate) fn consumer(&self, group: &str, tuning: &[(&str, &str)]) -> ClientConfig {
        let (session, poll) = (self.session_timeout, self.session_timeout.max(Duration::from_secs(300)));
        let [heartbeat, _] = self.idle_intervals(1);
        let usual = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            ("session.timeout.ms", &millis(session)),
            ("heartbeat.interval.ms", &heartbeat),
            ("max.poll.interval.ms", &millis(poll)),
            ("queued.min.messages", "20000"),
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            ("topic.metadata.refresh.interval.ms", "30000"),
        ];
        self.client(&[&usual, tuning].concat())
    }

    fn client(&self, own: &[(&str, &str)]) -> ClientConfig {
        let socket_timeout = millis(self.timeout.max(Duration::from_secs(2)));
        let usual = [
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
        let all = usual.into_iter().chain(own.iter().copied()).chain(shared).chain(options);
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

fn millis(duration: Duration) -> String {
    duration.as_millis().to_string()
}

/// The error for size limits that `who` can never meet.
pub(crate) fn too_large(needed: usize, limit: usize, who: &str, or_else: &str) -> Error {
    let text = format!(
        "the limits allow messages of {needed} bytes, and {who} takes at most {limit}; lower \
         `limits.payload`{or_else}"
    );
    Error::new(ErrorKind::Config, text)
}

/// The client's settings for TLS and SASL.
fn security(table: &Table, address: &Address, section: &Section) -> Result<Vec<(&'static str, Secret)>> {
    let needs_openssl = |key: &str, what: &str| {
        if cfg!(feature = "tls") {
            return Ok(());
        }
        Err(section.error(key, format_args!("asks for {what}; build anymq with the feature `kafka-tls`")))
    };
    let mut settings = Vec::new();
    let mut set = |key, value: &str| settings.push((key, value.to_owned().into()));
    if let Some(tls) = address.tls() {
        needs_openssl(if table.tls.is_some() { "tls" } else { "url" }, "TLS")?;
        if let Some(ca) = tls.ca_file() {
            set("ssl.ca.location", &ca.to_string_lossy());
        }
        if let Some((certificate, key)) = tls.identity() {
            set("ssl.certificate.location", &certificate.to_string_lossy());
            set("ssl.key.location", &key.to_string_lossy());
        }
    }
    match (&table.username, &table.password, &table.sasl_mechanism) {
        (None, None, None) => {
            set("security.protocol", if address.tls().is_some() { "ssl" } else { "plaintext" })
        }
        (Some(username), Some(password), mechanism) => {
            let mechanism = mechanism.as_deref().unwrap_or("plain").trim().to_uppercase().replace('_', "-");
            match mechanism.as_str() {
                "PLAIN" => {}
                "SCRAM-SHA-256" | "SCRAM-SHA-512" => needs_openssl("sasl_mechanism", "SCRAM")?,
                _ => {
                    let problem = "must be \"plain\", \"scram-sha-256\" or \"scram-sha-512\"";
                    return Err(section.error("sasl_mechanism", problem));
                }
            }
            set("security.protocol", if address.tls().is_some() { "sasl_ssl" } else { "sasl_plaintext" });
            set("sasl.mechanism", &mechanism);
            set("sasl.username", username);
            set("sasl.password", password.expose());
        }
        (None, ..) => return Err(section.error("username", "is missing; a login needs it, and `password`")),
        (_, None, _) => return Err(section.error("password", "is missing; `username` needs it")),
    }
    Ok(settings)
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub(crate) fn settings(table: Value) -> Settings {
        Settings::new(Section::new(table))
    }

    pub(crate) fn refusal(settings: &Settings) -> String {
        let error = Config::read(settings).err().expect("the settings are refused");
        assert_eq!(error.kind(), ErrorKind::Config);
        format!("{error:?}")
    }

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
    fn a_login_turns_sasl_on() {
        let table = json!({ "url": ["a", "b:1"], "username": "me", "password": "s3cret" });
        let client = Config::read(&settings(table)).unwrap().producer();
        let keys = ["bootstrap.servers", "security.protocol", "sasl.mechanism", "sasl.password"];
        assert_eq!(
            keys.map(|key| client.get(key).unwrap()),
            ["a:9092,b:1", "sasl_plaintext", "PLAIN", "s3cret"]
        );
    }

    #[test]
    fn tls_and_scram_work_or_name_the_feature_that_they_need() {
        let scram = json!({ "username": "me", "password": "s3cret", "sasl_mechanism": "scram-sha-512" });
        let cases = [(json!({ "tls": {} }), "ssl"), (json!({ "url": "kafka+ssl://a" }), "ssl")];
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
