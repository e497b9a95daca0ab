//! The table `[backends.kafka.options]`: librdkafka's own settings.

use anymq_core::{
    Result,
    settings::{Secret, Section},
};
use rdkafka::{ClientConfig, error::KafkaError, types::RDKafkaConfRes};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Options that cannot be set, each list with the reason.
const REFUSED: &[(&[&str], &str)] = &[
    (&["bootstrap.servers", "metadata.broker.list"], "use `url`"),
    (&["session.timeout.ms"], "use `session_timeout`"),
    (&["group.id"], "name the group when subscribing, or in the topic's `groups`"),
    (&["allow.auto.create.topics"], "use `create_topics`"),
    (&["message.timeout.ms", "delivery.timeout.ms"], "use `timeouts.publish`"),
    (&["message.max.bytes"], "use `limits.payload`"),
    (
        &["security.protocol", "sasl.mechanism", "sasl.mechanisms", "sasl.username", "sasl.password"],
        "use `username`, `password`, `sasl_mechanism`, `oauth2` and `tls`",
    ),
    (
        &["enable.ssl.certificate.verification", "ssl.endpoint.identification.algorithm"],
        "the broker is always verified; name a private CA in `tls.ca_file`",
    ),
    (
        &["enable.auto.commit", "auto.commit.enable", "enable.auto.offset.store", "auto.offset.reset"],
        "anymq keeps the positions itself, so that no message is skipped",
    ),
    (
        &["acks", "request.required.acks", "enable.idempotence", "partitioner", "queuing.strategy"],
        "confirmed publishes and the order of keys depend on it",
    ),
    (
        &[
            "transactional.id",
            "delivery.report.only.error",
            "enable.partition.eof",
            "group.instance.id",
            "group.protocol",
            "topic.blacklist",
        ],
        "anymq cannot work with it; remove it",
    ),
];

/// Values may be secret, so there is no `Debug`.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Options(Map<String, Value>);

impl Options {
    pub(super) fn name_an_authority(&self) -> bool {
        let mut flat = Vec::new();
        flatten("", self.0.clone(), &mut flat);
        flat.iter().any(|(key, _)| key.starts_with("ssl.ca."))
    }

    /// The names and values, if librdkafka knows them all and none breaks a guarantee.
    pub(super) fn check(self, section: &Section) -> Result<Vec<(String, Secret)>> {
        let mut flat = Vec::new();
        flatten("", self.0, &mut flat);
        let check = |(key, value): (String, Value)| match read(&key, value) {
            Ok(value) => Ok((key, value)),
            Err(problem) => Err(section.error(&format!("options.{key}"), problem)),
        };
        flat.into_iter().map(check).collect()
    }
}

/// TOML reads `linger.ms = 5` as a table in a table, and `"linger.ms" = 5` as one key. Both mean the same here.
fn flatten(prefix: &str, table: Map<String, Value>, flat: &mut Vec<(String, Value)>) {
    for (key, value) in table {
        match value {
            Value::Object(inner) if !inner.keys().any(|key| key == "env" || key == "file") => {
                flatten(&format!("{prefix}{key}."), inner, flat);
            }
            value => flat.push((format!("{prefix}{key}"), value)),
        }
    }
}

fn read(key: &str, value: Value) -> Result<Secret, String> {
    if let Some((_, why)) = REFUSED.iter().find(|(keys, _)| keys.contains(&key)) {
        return Err(format!("cannot be set: {why}"));
    }
    let value = match value {
        Value::Number(_) | Value::Bool(_) => value.to_string().into(),
        other => Secret::deserialize(other).map_err(|error| error.to_string())?,
    };
    // librdkafka's own text would repeat the value.
    match ClientConfig::new().set(key, value.expose()).create_native_config() {
        Ok(_) => Ok(value),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            Err("is not an option of librdkafka; see its CONFIGURATION.md".into())
        }
        Err(_) => Err("has a value that this build of librdkafka refuses; see its CONFIGURATION.md".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::config::{
        Config,
        testing::{refusal, settings},
    };

    #[test]
    fn options_win_over_the_defaults_however_they_are_written() {
        let options = json!({ "linger.ms": 5, "compression": { "type": "zstd" }, "check.crcs": true });
        let client = Config::read(&settings(json!({ "options": options }))).unwrap().producer();
        let values = ["linger.ms", "compression.type", "check.crcs"].map(|key| client.get(key).unwrap());
        assert_eq!(values, ["5", "zstd", "true"]);
    }

    #[test]
    fn a_bad_option_is_refused_without_its_value() {
        for (key, says) in [
            ("acks", "cannot be set"),
            ("enable.auto.commit", "cannot be set"),
            ("sasl.password", "use `username`, `password`"),
            ("lingering.ms", "not an option"),
            ("compression.type", "has a value"),
        ] {
            let error = refusal(&settings(json!({ "options": { key: "s3cret" } })));
            assert!(error.contains(key) && error.contains(says) && !error.contains("s3cret"), "{error}");
        }
    }
}
