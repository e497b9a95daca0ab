//! `[backends.amqp]` and `[topics."<topic>".amqp]`.

mod url_options;

use std::{collections::HashMap, time::Duration};

use anymq_core::{
    Error, ErrorKind, Group, Result, Settings,
    adapter::{AdminApi, rustls_config},
    settings::{Address, CredentialSource, Schemes, Secret, Section, Span, Tls, Url},
};
use lapin::types::{ShortString, is_sendable_short_string};
use serde::{Deserialize, Deserializer, de::Error as _};

use self::url_options::UrlOptions;

const SCHEMES: Schemes = Schemes::new("amqp", 5672).with_tls("amqps", 5671);

/// RabbitMQ's `max_message_size` cannot be set higher.
const MAX_MESSAGE_BYTES: usize = 512 << 20;

const SHORT_STRING_RULE: &str = "must have at most 255 bytes, and no NUL";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BackendTable {
    url: Option<Url>,
    admin_url: Option<Url>,
    admin_tls: Option<Tls>,
    username: Option<String>,
    password: Option<Secret>,
    tls: Option<Tls>,
    queue_type: QueueType,
    consumer_timeout: Option<Span>,
    heartbeat: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum QueueType {
    #[default]
    Classic,
    Quorum,
}

/// Where one topic lives in a topology that exists already.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TopicTable {
    pub(crate) exchange: Option<Name>,
    pub(crate) exchange_type: Option<ExchangeType>,
    pub(crate) routing_key: Option<Name>,
    pub(crate) queues: HashMap<Group, Name>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ExchangeType {
    Direct,
    Topic,
    Fanout,
    Headers,
}

/// Text that the protocol can carry as a name.
pub(crate) struct Name(pub(crate) ShortString);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if is_sendable_short_string(&text) {
            Ok(Self(text.into()))
        } else {
            Err(D::Error::custom(SHORT_STRING_RULE))
        }
    }
}

pub(crate) struct Config {
    /// What all backends have in common.
    pub(crate) settings: Settings,
    pub(crate) address: Address,
    pub(crate) admin_api: Option<AdminApi>,
    pub(crate) vhost: String,
    pub(crate) credentials: CredentialSource,
    pub(crate) url_options: UrlOptions,
    pub(crate) heartbeat_seconds: u16,
    pub(crate) queue_type: QueueType,
    pub(crate) consumer_timeout: Duration,
    pub(crate) topics: HashMap<String, TopicTable>,
}

impl Config {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let section = settings.backend();
        let table: BackendTable = section.parse()?;
        let url = table.url.unwrap_or_else(|| "127.0.0.1".into());
        let url_options = UrlOptions::read(&url.resolve(section, SCHEMES, None)?, section)?;
        let address = url.resolve(section, SCHEMES, table.tls.or(url_options.tls()?))?;
        let vhost = address.path().unwrap_or("/").to_owned();
        if !is_sendable_short_string(&vhost) {
            return Err(section.error("url", format_args!("names a virtual host, which {SHORT_STRING_RULE}")));
        }
        if settings.max_message_bytes() > MAX_MESSAGE_BYTES {
            let text = "RabbitMQ carries no message above 512 MiB; lower the limit on the payload's size";
            return Err(Error::new(ErrorKind::Config, text));
        }
        let heartbeat = table
            .heartbeat
            .map(|span| span.get().as_secs())
            .or(url_options.heartbeat_seconds.map(u64::from))
            .unwrap_or(10);
        let heartbeat_seconds = u16::try_from(heartbeat).ok().filter(|&seconds| seconds > 0);
        let (username, password) = address.credentials().unzip();
        let username = table.username.unwrap_or_else(|| username.unwrap_or("guest").into());
        let password = table.password.or(password.cloned()).unwrap_or_else(|| String::from("guest").into());
        let credentials = settings
            .credentials()
            .cloned()
            .unwrap_or_else(|| CredentialSource::configured(Some(username), password));
        if let Some(tls) = address.tls() {
            // Each connection reads the files again.
            rustls_config(tls, section)?;
        }
        let admin_tls = table.admin_tls.as_ref().or(address.tls());
        let admin_api = table.admin_url.map(|url| AdminApi::new(&url, admin_tls, settings)).transpose()?;
        Ok(Self {
            settings: settings.clone(),
            admin_api: admin_api.map(|api| api.with_credentials(Some(credentials.clone()))),
            vhost,
            credentials,
            url_options,
            heartbeat_seconds: heartbeat_seconds
                .ok_or_else(|| section.error("heartbeat", "must be from \"1s\" to \"18h\""))?,
            queue_type: table.queue_type,
            consumer_timeout: table.consumer_timeout.map_or(Duration::from_secs(30 * 60), Span::get),
            topics: settings.topics(read_topic)?,
            address,
        })
    }

    /// AMQP does not tell how many nodes there are.
    pub(crate) fn may_be_cluster(&self) -> bool {
        self.queue_type == QueueType::Quorum || self.address.endpoints().len() > 1
    }
}

fn read_topic(section: &Section) -> Result<TopicTable> {
    let table: TopicTable = section.parse()?;
    if table.exchange_type.is_some() && table.exchange.as_ref().is_none_or(|name| name.0.is_empty()) {
        return Err(section.error("exchange_type", "needs the name of an `exchange` beside it"));
    }
    for (group, queue) in &table.queues {
        if queue.0.is_empty() {
            return Err(
                section.error("queues", format_args!("has an empty queue name for the group '{group}'"))
            );
        }
    }
    Ok(table)
}

/// The configuration with this backend table, and this table for the topic `mapped`.
#[cfg(test)]
pub(crate) fn from_tables(backend: serde_json::Value, mapped: serde_json::Value) -> Result<Config> {
    Config::read(&Settings::new(Section::new(backend)).with_topic("mapped", Section::new(mapped)))
}

#[cfg(test)]
mod tests {
    use anymq_core::settings::Credentials;
    use serde_json::json;

    use super::*;

    fn login(config: &Config) -> Credentials {
        futures::executor::block_on(config.credentials.get()).unwrap()
    }

    #[test]
    fn the_default_is_the_local_broker_as_guest() {
        let config = from_tables(json!({}), json!({})).unwrap();
        assert_eq!((config.address.to_string().as_str(), config.vhost.as_str()), ("127.0.0.1:5672", "/"));
        assert_eq!(login(&config), Credentials::password("guest", "guest"));
        assert_eq!((config.queue_type, config.consumer_timeout.as_secs()), (QueueType::Classic, 1800));
    }

    #[test]
    fn no_path_a_slash_and_an_encoded_slash_all_mean_the_default_virtual_host() {
        for (url, vhost) in [("amqp://h", "/"), ("amqp://h/", "/"), ("amqp://h/%2f", "/"), ("h/a%20b", "a b")]
        {
            assert_eq!(from_tables(json!({ "url": url }), json!({})).unwrap().vhost, vhost, "{url}");
        }
    }

    #[test]
    fn the_credential_keys_win_over_the_url() {
        let config = from_tables(json!({ "url": "amqp://me:old@h", "password": "new" }), json!({})).unwrap();
        assert_eq!(login(&config), Credentials::password("me", "new"));
    }

    #[test]
    fn the_options_of_a_url_count_unless_a_key_says_otherwise() {
        let url = "amqp://h/%2F?heartbeat=30&channel_max=7&connection_attempts=3";
        let config = from_tables(json!({ "url": url }), json!({})).unwrap();
        assert_eq!(
            (config.vhost.as_str(), config.heartbeat_seconds, config.url_options.channel_max),
            ("/", 30, Some(7))
        );
        assert_eq!(
            from_tables(json!({ "url": url, "heartbeat": "5s" }), json!({})).unwrap().heartbeat_seconds,
            5
        );
        assert_eq!(
            from_tables(json!({ "url": "amqp://h?heartbeat=0" }), json!({})).unwrap().heartbeat_seconds,
            10
        );
    }

    #[test]
    fn a_bad_setting_is_refused_by_name() {
        let none = || json!({});
        for (backend, topic, why) in [
            (json!({ "queue_typ": "quorum" }), none(), "did you mean `queue_type`"),
            (json!({ "queue_type": "stream" }), none(), "`queue_type` cannot be"),
            (json!({ "heartbeat": "10ms" }), none(), "`heartbeat` must be"),
            (json!({ "url": "amqp://h?password=s3cret" }), none(), "option that anymq lacks"),
            (json!({ "url": "amqps://h?verify=verify_none" }), none(), "option that anymq lacks"),
            (json!({ "url": "amqp://h?heartbeat=soon" }), none(), "`heartbeat` that is no whole number"),
            (json!({ "url": "amqp://h?frame_max=1" }), none(), "`frame_max` below"),
            (json!({ "url": "amqps://h?cacertfile=/no/such/file" }), none(), "cannot be read"),
            (json!({ "url": format!("h/{}", "v".repeat(256)) }), none(), "virtual host"),
            (json!({ "tls": { "ca_file": "/no/such/file" } }), none(), "`tls.ca_file`"),
            (none(), json!({ "exchange": "x".repeat(256) }), "`exchange` must have at most 255"),
            (none(), json!({ "routing_key": "a\0b" }), "`routing_key` must have at most 255"),
            (none(), json!({ "queues": { "g": "上".repeat(86) } }), "`queues.g` must have at most 255"),
            (none(), json!({ "queues": { "trace.orders": "g" } }), "not a valid group name"),
            (none(), json!({ "queues": { "g": "" } }), "empty queue name"),
            (none(), json!({ "exchange_type": "topic" }), "needs the name of an `exchange`"),
        ] {
            let error = from_tables(backend, topic).err().expect(why);
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.message().contains(why) && !error.message().contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn a_size_limit_that_no_broker_can_meet_is_refused() {
        let settings = Settings::new(Section::new(json!({})));
        let error = Config::read(&settings.with_max_message_bytes(600 << 20)).err().unwrap();
        assert!(error.message().contains("512 MiB"), "{error}");
    }
}
