//! What RabbitMQ's own clients write after the `?` of a URL.

use std::str::FromStr;

use anymq_core::{
    Result,
    settings::{Address, Section, Tls},
};
use serde_json::{Map, Value};

/// These tune how another client connects. anymq has `timeouts.connect`, and reconnects by itself.
const WITHOUT_EFFECT: [&str; 8] = [
    "blocked_connection_timeout",
    "connection_attempts",
    "connection_timeout",
    "locale",
    "retry_delay",
    "socket_timeout",
    "stack_timeout",
    "tcp_options",
];

/// RabbitMQ 4.1 and later take no less.
const SMALLEST_FRAME: u32 = 8192;

#[derive(Default)]
pub(crate) struct UrlOptions {
    pub(super) heartbeat_seconds: Option<u16>,
    pub(crate) channel_max: Option<u16>,
    pub(crate) frame_max: Option<u32>,
    /// The keys of a `tls` table.
    files: Map<String, Value>,
}

impl UrlOptions {
    pub(super) fn read(address: &Address, section: &Section) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in address.options() {
            match (name.as_str(), value.as_str()) {
                ("heartbeat", "0") => {
                    tracing::warn!(
                        "`heartbeat=0` in `backends.amqp.url` has no effect; anymq needs heartbeats to notice an outage"
                    );
                }
                ("heartbeat", _) => options.heartbeat_seconds = Some(number(section, &name, &value)?),
                ("channel_max", _) => options.channel_max = Some(number(section, &name, &value)?),
                ("frame_max", _) => options.frame_max = Some(number(section, &name, &value)?),
                ("cacertfile", _) => _ = options.files.insert("ca_file".into(), value.into()),
                ("certfile", _) => _ = options.files.insert("cert_file".into(), value.into()),
                ("keyfile", _) => _ = options.files.insert("key_file".into(), value.into()),
                ("verify", "verify_peer") | ("auth_mechanism", "plain" | "PLAIN") => {}
                (name, _) if WITHOUT_EFFECT.contains(&name) => {
                    tracing::warn!(
                        "the option `{name}` in `backends.amqp.url` has no effect; `timeouts` are keys of their own"
                    );
                }
                // It is not repeated, since it may be a secret.
                _ => {
                    let problem = "has a `?` option that anymq lacks; it takes `heartbeat`, `channel_max`, `frame_max`, \
                                   `cacertfile`, `certfile`, `keyfile` and `verify=verify_peer`";
                    return Err(section.error("url", problem));
                }
            }
        }
        // 0 leaves it to the broker.
        if options.frame_max.is_some_and(|bytes| (1..SMALLEST_FRAME).contains(&bytes)) {
            return Err(
                section.error("url", format_args!("has a `frame_max` below {SMALLEST_FRAME}; raise it"))
            );
        }
        Ok(options)
    }

    /// The files that the URL names, if it names any.
    pub(super) fn tls(&self) -> Result<Option<Tls>> {
        (!self.files.is_empty()).then(|| Section::new(self.files.clone().into()).parse()).transpose()
    }
}

fn number<T: FromStr>(section: &Section, name: &str, value: &str) -> Result<T> {
    value.parse().map_err(|_| {
        section.error("url", format_args!("has a `{name}` that is no whole number within its range"))
    })
}
