//! librdkafka's settings for TLS and SASL.

use anymq_core::{
    Result,
    settings::{Address, Secret, Section},
};

use super::table::Table;

pub(super) fn settings(
    table: &Table,
    address: &Address,
    section: &Section,
) -> Result<Vec<(&'static str, Secret)>> {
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
