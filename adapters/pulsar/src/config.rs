//! `[backends.pulsar]` and `[topics."<topic>".pulsar]`.

use anymq_core::{
    Error, ErrorKind, GroupSpec, Result, Settings,
    adapter::{AdminApi, OAuth2, rustls_config},
    settings::{Address, CredentialSource, Schemes, Secret, Section, Tls, Url},
};
use serde::Deserialize;

use crate::names::{Names, TopicTable};

const SCHEMES: Schemes = Schemes::new("pulsar", 6650).with_tls("pulsar+ssl", 6651);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BackendTable {
    url: Option<Url>,
    admin_url: Option<Url>,
    admin_tls: Option<Tls>,
    token: Option<Secret>,
    oauth2: Option<OAuth2>,
    tls: Option<Tls>,
    listener: Option<String>,
    tenant: Option<String>,
    namespace: Option<String>,
    inbox_namespace: Option<String>,
    subscription_prefix: String,
}

pub(crate) struct Config {
    pub(crate) address: Address,
    pub(crate) admin_api: Option<AdminApi>,
    pub(crate) tokens: Option<CredentialSource>,
    /// Which of their advertised addresses the brokers should name.
    pub(crate) listener: Option<String>,
    pub(crate) names: Names,
    /// What the name of every subscription starts with. A namespace can demand that it is the role.
    pub(crate) subscription_prefix: String,
    /// For the settings that all backends share.
    pub(crate) settings: Settings,
}

impl Config {
    /// The name that a group's subscription has on the broker.
    pub(crate) fn subscription_name(&self, spec: &GroupSpec) -> String {
        self.subscription_prefix.clone()
            + spec.group().map_or("", |group| self.names.subscription(spec.topic(), group))
    }

    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let section = settings.backend();
        let table: BackendTable = section.parse()?;
        let url = table.url.unwrap_or_else(|| "127.0.0.1".into());
        let address = url.resolve(section, SCHEMES, table.tls)?.hosts_only(section)?;
        let tokens = match (settings.credentials(), table.token, table.oauth2) {
            (Some(callback), ..) => Some(callback.clone()),
            (None, Some(_), Some(_)) => {
                return Err(section.error("oauth2", "is a login of its own; leave out `token`"));
            }
            (None, Some(token), None) => Some(CredentialSource::configured(None, token)),
            (None, None, oauth2) => oauth2.map(|oauth2| oauth2.into_source(settings)).transpose()?,
        };
        let admin_tls = table.admin_tls.as_ref().or(address.tls());
        let admin_api = table.admin_url.map(|url| AdminApi::new(&url, admin_tls, settings)).transpose()?;
        let admin_api = admin_api.map(|api| api.with_credentials(tokens.clone()));
        check_name(section, "tenant", table.tenant.as_deref())?;
        check_name(section, "namespace", table.namespace.as_deref())?;
        check_name(section, "inbox_namespace", table.inbox_namespace.as_deref())?;
        let names = Names {
            inbox_namespace: table.inbox_namespace,
            tenant: table.tenant.unwrap_or_else(|| "public".into()),
            namespace: table.namespace.unwrap_or_else(|| "default".into()),
            topics: settings.topics(read_topic)?,
        };
        if let Some(tls) = address.tls() {
            // Each connection reads the files again.
            rustls_config(tls, section)?;
        }
        Ok(Self {
            address,
            admin_api,
            tokens,
            listener: table.listener,
            names,
            subscription_prefix: table.subscription_prefix,
            settings: settings.clone(),
        })
    }
}

/// Checks the name of a tenant or a namespace, if one is given.
fn check_name(section: &Section, key: &str, name: Option<&str>) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-=:.".contains(c);
    if name.is_some_and(|name| name.is_empty() || !name.chars().all(is_allowed)) {
        return Err(section.error(key, "must be one name of letters, digits and `_-=:.`"));
    }
    Ok(())
}

fn read_topic(section: &Section) -> Result<TopicTable> {
    let table: TopicTable = section.parse()?;
    let is_unusable = |name: &String| name.trim().is_empty() || name.contains("-partition-");
    if table.topic.as_ref().is_some_and(|name| is_unusable(name) || name.contains('/')) {
        let problem =
            "must be a short name without `/` or `-partition-`; set `tenant` and `namespace` beside it";
        return Err(section.error("topic", problem));
    }
    if table.groups.values().any(is_unusable) {
        let problem = "must map group names to subscription names, as in { billing = \"legacy-billing\" }";
        return Err(section.error("groups", problem));
    }
    check_name(section, "tenant", table.tenant.as_deref())?;
    check_name(section, "namespace", table.namespace.as_deref())?;
    Ok(table)
}

/// Refuses a size limit above the one that the broker announces. A proxy announces none.
pub(crate) fn check_message_size(settings: &Settings, broker_limit: Option<usize>) -> Result<()> {
    let wanted = settings.max_message_bytes();
    if let Some(broker_limit) = broker_limit.filter(|&limit| wanted > limit) {
        let text = format!(
            "the size limits allow messages of {wanted} bytes with their headers, and Pulsar takes {broker_limit}; \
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
        assert!(config.address.tls().is_none() && config.tokens.is_none());
    }

    #[test]
    fn the_secure_scheme_or_a_tls_table_turns_tls_on() {
        for table in [json!({"url": "pulsar+ssl://127.0.0.1"}), json!({"tls": {}})] {
            let config = read(table, json!({})).unwrap();
            assert_eq!(config.address.to_string(), "127.0.0.1:6651");
            assert!(config.address.tls().is_some());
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
