//! librdkafka's settings for TLS and SASL.

use std::env;

use anymq_core::{
    Result, Settings,
    settings::{Address, CredentialSource, Secret, Section, Tls},
};
use futures::executor::block_on;

use super::{login::Login, table::Table};

/// What every client gets, and the secrets that each reads anew.
pub(super) fn read(
    table: &Table,
    address: &Address,
    settings: &Settings,
) -> Result<(Vec<(&'static str, Secret)>, Login)> {
    let section = settings.backend();
    let mut login = Login { source: credential_source(table, settings)?, ..Login::default() };
    let mut shared = Vec::new();
    let mut set = |key, value: &str| shared.push((key, value.to_owned().into()));
    if let Some(tls) = address.tls() {
        needs_openssl(section, if table.tls.is_some() { "tls" } else { "url" }, "TLS")?;
        for (key, path) in tls_files(tls) {
            set(key, &path.to_string_lossy());
            login.files.push(path.into());
        }
        // The OpenSSL that is compiled in looks for the system's roots in a folder that no distribution fills.
        let has_variable =
            ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().any(|name| env::var_os(name).is_some());
        if tls.ca_file().is_none() && !has_variable && !table.options.name_an_authority() {
            set("ssl.ca.location", "probe");
        }
    }
    let Some(source) = &login.source else {
        set("security.protocol", if address.tls().is_some() { "ssl" } else { "plaintext" });
        return Ok((shared, login));
    };
    login.uses_token = block_on(source.get())?.username().is_none();
    let usual = if login.uses_token { "oauthbearer" } else { "plain" };
    let mechanism = table.sasl_mechanism.as_deref().unwrap_or(usual).trim().to_uppercase().replace('_', "-");
    match (mechanism.as_str(), login.uses_token) {
        ("PLAIN", false) => {}
        ("SCRAM-SHA-256" | "SCRAM-SHA-512", false) => needs_openssl(section, "sasl_mechanism", "SCRAM")?,
        ("OAUTHBEARER", true) => needs_openssl(section, "sasl_mechanism", "OAUTHBEARER")?,
        _ => {
            let problem = "must be \"plain\", \"scram-sha-256\" or \"scram-sha-512\" for a password, and \"oauthbearer\" \
                           for `oauth2` or a callback's token";
            return Err(section.error("sasl_mechanism", problem));
        }
    }
    set("security.protocol", if address.tls().is_some() { "sasl_ssl" } else { "sasl_plaintext" });
    set("sasl.mechanism", &mechanism);
    Ok((shared, login))
}

fn tls_files(tls: &Tls) -> impl Iterator<Item = (&'static str, &std::path::Path)> {
    let (certificate, key) = tls.identity().unzip();
    [("ssl.ca.location", tls.ca_file()), ("ssl.certificate.location", certificate), ("ssl.key.location", key)]
        .into_iter()
        .filter_map(|(key, path)| Some((key, path?)))
}

fn credential_source(table: &Table, settings: &Settings) -> Result<Option<CredentialSource>> {
    let section = settings.backend();
    if let Some(callback) = settings.credentials() {
        return Ok(Some(callback.clone()));
    }
    match (&table.username, &table.password, &table.oauth2) {
        (None, None, None) if table.sasl_mechanism.is_none() => Ok(None),
        #[cfg(feature = "tls")]
        (None, None, Some(oauth2)) => oauth2.clone().into_source(settings).map(Some),
        #[cfg(not(feature = "tls"))]
        (None, None, Some(_)) => needs_openssl(section, "oauth2", "OAuth 2").map(|()| None),
        (.., Some(_)) => {
            Err(section.error("oauth2", "is a login of its own; leave out `username` and `password`"))
        }
        (Some(username), Some(password), None) => {
            Ok(Some(CredentialSource::configured(Some(username.clone()), password.clone())))
        }
        (None, ..) => Err(section.error("username", "is missing; a login needs it, and `password`")),
        (_, None, _) => Err(section.error("password", "is missing; `username` needs it")),
    }
}

fn needs_openssl(section: &Section, key: &str, what: &str) -> Result<()> {
    if cfg!(feature = "tls") {
        return Ok(());
    }
    Err(section.error(key, format_args!("asks for {what}; build anymq with the feature `kafka-tls`")))
}
