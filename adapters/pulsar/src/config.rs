//! `[backends.pulsar]` and `[topics."<topic>".pulsar]`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, Group, Result, Settings,
    adapter::rustls_config,
    settings::{Address, Schemes, Secret, Section, Tls, Url},
};
use rustls::ClientConfig;
use serde::Deserialize;

use crate::names::Names;

const SCHEMES: Schemes = Schemes::new("pulsar", 6650).with_tls("pulsar+ssl", 6651);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    url: Option<Url>,
    token: Option<Secret>,
    tls: Option<Tls>,
    tenant: Option<String>,
    namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TopicTable {
    pub(crate) tenant: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) topic: Option<String>,
    pub(crate) groups: HashMap<Group, String>,
}

pub(crate) struct Config {
    pub(crate) address: Address,
    pub(crate) tls: Option<Arc<ClientConfig>>,
    /// The broker's name for the method, and what it takes.
    pub(crate) login: Option<(&'static str, Secret)>,
    pub(crate) names: Names,
    pub(crate) client_name: String,
    pub(crate) create_topics: bool,
    pub(crate) connect_timeout: Duration,
}

impl Config {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let section = settings.backend();
        let table: Table = section.parse()?;
        let url = table.url.unwrap_or_else(|| "127.0.0.1".into());
        let address = url.resolve(section, SCHEMES, table.tls)?.hosts_only(section)?;
        let by_certificate = address.tls().and_then(Tls::identity).map(|_| ("tls", String::new().into()));
        check_place(section, &table.tenant, &table.namespace)?;
        let names = Names {
            tenant: table.tenant.unwrap_or_else(|| "public".into()),
            namespace: table.namespace.unwrap_or_else(|| "default".into()),
            topics: settings.topics(read_topic)?,
        };
        Ok(Self {
            tls: address.tls().map(|tls| rustls_config(tls, section)).transpose()?,
            address,
            login: table.token.map(|token| ("token", token)).or(by_certificate),
            names,
            client_name: settings.client_name().into(),
            create_topics: settings.create_topics(),
            connect_timeout: settings.connect_timeout(),
        })
    }
}

fn check_place(section: &Section, tenant: &Option<String>, namespace: &Option<String>) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-=:.".contains(c);
    [("tenant", tenant), ("namespace", namespace)]
        .into_iter()
        .find(|(_, name)| name.as_ref().is_some_and(|name| name.is_empty() || !name.chars().all(allowed)))
        .map_or(Ok(()), |(key, _)| Err(section.error(key, "must be one name of letters, digits and `_-=:.`")))
}

fn read_topic(section: &Section) -> Result<TopicTable> {
    let table: TopicTable = section.parse()?;
    let unusable = |name: &String| name.trim().is_empty() || name.contains("-partition-");
    if table.topic.as_ref().is_some_and(|name| unusable(name) || name.contains('/')) {
        let problem =
            "must be a short name without `/` or `-partition-`; set `tenant` and `namespace` beside it";
        return Err(section.error("topic", problem));
    }
    if table.groups.values().any(unusable) {
        let problem = "must map group names to subscription names, as in { billing = \"legacy-billing\" }";
        return Err(section.error("groups", problem));
    }
    check_place(section, &table.tenant, &table.namespace).map(|()| table)
}

/// Refuses a size limit above the one that the broker announces.
pub(crate) fn check_message_size(settings: &Settings, most: usize) -> Result<()> {
    let wanted = settings.max_message_bytes();
    if wanted > most {
        let text = format!(
            "the size limits allow messages of {wanted} bytes with their headers, and Pulsar takes {most}; \
             lower the limits, or raise the broker's `maxMessageSize`"
        );
        return Err(Error::new(ErrorKind::Config, text));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(backend: Value, topic: Value) -> Result<Config> {
        Config::read(&Settings::new(Section::new(backend)).with_topic("a.b", Section::new(topic)))
    }

    #[test]
    fn the_default_is_a_plain_local_broker() {
        let config = read(json!({}), json!({})).unwrap();
        assert_eq!(config.address.to_string(), "127.0.0.1:6650");
        assert!(config.tls.is_none() && config.login.is_none());
    }

    #[test]
    fn the_secure_scheme_or_a_tls_table_turns_tls_on() {
        for table in [json!({"url": "pulsar+ssl://127.0.0.1"}), json!({"tls": {}})] {
            let config = read(table, json!({})).unwrap();
            assert_eq!(config.address.to_string(), "127.0.0.1:6651");
            assert!(config.tls.is_some());
        }
    }

    #[test]
    fn a_bad_setting_is_refused_by_its_key() {
        for (backend, topic, says) in [
            (json!({"tennant": "a"}), json!({}), "did you mean `tenant`"),
            (json!({"url": "pulsar://me:s3cret@a"}), json!({}), "`url` takes only hosts"),
            (json!({"namespace": "a/b"}), json!({}), "`namespace` must be one name"),
            (json!({"tls": {"ca_file": "missing.pem"}}), json!({}), "`tls.ca_file` names the file"),
            (json!({}), json!({"tenant": ""}), "`tenant` must be one name"),
            (json!({}), json!({"topic": "persistent://a/b/c"}), "`topic` must be a short name"),
            (json!({}), json!({"groups": {"a.b": "c"}}), "not a valid group name"),
            (json!({}), json!({"groups": {"a": ""}}), "`groups` must map"),
        ] {
            let error = read(backend, topic).err().unwrap();
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.message().contains(says) && !error.message().contains("s3cret"), "{error}");
        }
    }
}
