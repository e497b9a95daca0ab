//! `[backends.pulsar]`.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, Group, Result, Settings,
    settings::{Address, Secret, Section, Tls, Url},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::Deserialize;

use crate::names::{Names, TopicTable};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    url: Option<Url>,
    token: Option<Secret>,
    tls: Option<Tls>,
    tenant: Option<String>,
    namespace: Option<String>,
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
        let address = url
            .resolve(section, ("pulsar", 6650), ("pulsar+ssl", 6651), table.tls.is_some())?
            .hosts_only(section)?;
        let tls = table.tls.unwrap_or_default();
        let by_certificate = tls.identity().map(|_| ("tls", String::new().into()));
        if let Some((key, problem)) = place_fault(&table.tenant, &table.namespace) {
            return Err(section.error(key, problem));
        }
        let names = Names {
            tenant: table.tenant.unwrap_or_else(|| "public".into()),
            namespace: table.namespace.unwrap_or_else(|| "default".into()),
            topics: settings.topics()?,
        };
        for (topic, table) in &names.topics {
            if let Some((key, problem)) = topic_fault(table) {
                let text = format!("`topics.{topic:?}.pulsar.{key}` {problem}");
                return Err(Error::new(ErrorKind::Config, text));
            }
        }
        Ok(Self {
            tls: address.tls().then(|| tls_config(&tls, section)).transpose()?,
            address,
            login: table.token.map(|token| ("token", token)).or(by_certificate),
            names,
            client_name: settings.client_name().into(),
            create_topics: settings.create_topics(),
            connect_timeout: settings.connect_timeout(),
        })
    }
}

type Fault = (&'static str, &'static str);

fn place_fault(tenant: &Option<String>, namespace: &Option<String>) -> Option<Fault> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-=:.".contains(c);
    [("tenant", tenant), ("namespace", namespace)]
        .into_iter()
        .find(|(_, name)| name.as_ref().is_some_and(|name| name.is_empty() || !name.chars().all(allowed)))
        .map(|(key, _)| (key, "must be one name of letters, digits and `_-=:.`"))
}

fn topic_fault(table: &TopicTable) -> Option<Fault> {
    let unusable = |name: &String| name.trim().is_empty() || name.contains("-partition-");
    if table.topic.as_ref().is_some_and(|name| unusable(name) || name.contains('/')) {
        Some((
            "topic",
            "must be a short name without `/` or `-partition-`; set `tenant` and `namespace` beside it",
        ))
    } else if table.groups.iter().any(|(ours, theirs)| Group::new(ours).is_err() || unusable(theirs)) {
        Some(("groups", "must map group names to subscription names, as in { billing = \"legacy-billing\" }"))
    } else {
        place_fault(&table.tenant, &table.namespace)
    }
}

fn tls_config(tls: &Tls, section: &Section) -> Result<Arc<ClientConfig>> {
    tls.check(section)?;
    let unusable =
        |key: &str, why: &dyn std::fmt::Display| section.error(key, format_args!("cannot be used: {why}"));
    let certificates = |key, path| {
        let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        found.ok().filter(|found| !found.is_empty()).ok_or_else(|| unusable(key, &"it holds no certificate"))
    };
    let mut roots = RootCertStore::empty();
    match tls.ca_file() {
        Some(path) => certificates("tls.ca_file", path)?
            .into_iter()
            .try_for_each(|root| roots.add(root))
            .map_err(|why| unusable("tls.ca_file", &why))?,
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    // Naming the provider keeps this working when a program links two of them.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|why| unusable("tls", &why))?
        .with_root_certificates(roots);
    Ok(Arc::new(match tls.identity() {
        Some((chain, key)) => {
            let key = PrivateKeyDer::from_pem_file(key)
                .map_err(|_| unusable("tls.key_file", &"it holds no private key"))?;
            builder
                .with_client_auth_cert(certificates("tls.cert_file", chain)?, key)
                .map_err(|why| unusable("tls.key_file", &why))?
        }
        None => builder.with_no_client_auth(),
    }))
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
            (json!({}), json!({"tenant": ""}), "`topics.\"a.b\".pulsar.tenant`"),
            (json!({}), json!({"topic": "persistent://a/b/c"}), "pulsar.topic` must be a short name"),
            (json!({}), json!({"groups": {"a.b": "c"}}), "pulsar.groups` must map"),
        ] {
            let error = read(backend, topic).err().unwrap();
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.message().contains(says) && !error.message().contains("s3cret"), "{error}");
        }
    }
}
