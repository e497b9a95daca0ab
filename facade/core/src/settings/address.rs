//! Where a broker is, and how to trust it.

use std::{fmt, path::PathBuf};

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{Secret, Section};
use crate::Result;

/// The `url` key as people write it: one address, several joined by commas, or a list. `Debug` hides it.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Url(Written);

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "must be an address in quotes, or a list of them")]
enum Written {
    One(String),
    Many(Vec<String>),
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Url(..)")
    }
}

impl From<&str> for Url {
    fn from(text: &str) -> Self {
        Self(Written::One(text.into()))
    }
}

impl Url {
    /// Reads the addresses. `plain` and `secure` are the broker's scheme and default port without and with TLS.
    ///
    /// The scheme and the port may be left out. A `tls` table, or the secure scheme, turns TLS on.
    pub fn resolve(
        &self,
        section: &Section,
        plain: (&str, u16),
        secure: (&str, u16),
        tls_table: bool,
    ) -> Result<Address> {
        let texts = match &self.0 {
            Written::One(text) => std::slice::from_ref(text),
            Written::Many(texts) => texts,
        };
        // No error here repeats the text, which may hold a password.
        let fault = |problem: &str| {
            section.error(
                "url",
                format_args!("{problem}; write it like \"{}://127.0.0.1:{}\"", plain.0, plain.1),
            )
        };
        let mut address =
            Address { endpoints: Vec::new(), tls: tls_table, credentials: None, path: None, query: None };
        let (mut hosts, mut says_plain) = (Vec::new(), false);
        for part in texts.iter().flat_map(|text| split_hosts(text)) {
            let (scheme, rest) = part.split_once("://").unwrap_or(("", part));
            if scheme.eq_ignore_ascii_case(secure.0) {
                address.tls = true;
            } else if scheme.eq_ignore_ascii_case(plain.0) {
                says_plain = true;
            } else if !scheme.is_empty() {
                return Err(fault(&format!("must start with {}:// or {}://", plain.0, secure.0)));
            }
            let url = url::Url::parse(&format!("mq://{rest}"))
                .map_err(|error| fault(&format!("is not valid: {error}")))?;
            if url.path().contains('@')
                || url.query().is_some_and(|query| query.contains('@'))
                || url.fragment().is_some()
            {
                return Err(fault(
                    "has a `/`, `?` or `#` in its password, which belongs in the `password` key",
                ));
            }
            hosts.push((url.host_str().ok_or_else(|| fault("has no host"))?.to_owned(), url.port()));
            let text = |encoded: &str| percent_decode_str(encoded).decode_utf8_lossy().into_owned();
            if !url.username().is_empty() || url.password().is_some() {
                address.credentials =
                    Some((text(url.username()), text(url.password().unwrap_or_default()).into()));
            }
            address.path =
                Some(text(url.path().trim_matches('/'))).filter(|path| !path.is_empty()).or(address.path);
            address.query = url.query().map(String::from).or(address.query);
        }
        if hosts.is_empty() {
            return Err(fault("is empty"));
        }
        if says_plain && address.tls {
            let problem = format!("starts with {}://, yet TLS is asked for; use {}://", plain.0, secure.0);
            return Err(section.error("url", problem));
        }
        let default_port = if address.tls { secure.1 } else { plain.1 };
        let endpoint =
            |(host, port): (String, Option<u16>)| Endpoint { host, port: port.unwrap_or(default_port) };
        address.endpoints = hosts.into_iter().map(endpoint).collect();
        Ok(address)
    }
}

/// Splits at commas, semicolons and spaces, except inside credentials.
fn split_hosts(text: &str) -> Vec<&str> {
    let mut parts: Vec<&str> = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let has_one_scheme = |head: &str| head.matches("://").count() <= 1;
        let credentials = rest.find('@').filter(|&at| has_one_scheme(&rest[..at])).unwrap_or(0);
        let end = rest[credentials..].find([',', ';', ' ']).map_or(rest.len(), |at| credentials + at);
        parts.push(&rest[..end]);
        rest = rest[end..].trim_start_matches([',', ';', ' ']);
    }
    parts.retain(|part| !part.is_empty());
    parts
}

/// One host and port. It prints as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    host: String,
    port: u16,
}

impl Endpoint {
    /// The host; an IPv6 address has its brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// What a [`Url`] says. It prints as its endpoints joined by commas, which is safe to show.
#[derive(Clone, Debug)]
pub struct Address {
    endpoints: Vec<Endpoint>,
    tls: bool,
    credentials: Option<(String, Secret)>,
    path: Option<String>,
    query: Option<String>,
}

impl Address {
    /// The hosts, at least one.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// Whether to use TLS.
    pub fn tls(&self) -> bool {
        self.tls
    }

    /// The user and password in front of the host.
    pub fn credentials(&self) -> Option<(&str, &Secret)> {
        self.credentials.as_ref().map(|(user, password)| (user.as_str(), password))
    }

    /// What follows the host, decoded and without slashes around it. A lone trailing slash is no path.
    pub fn path(&self) -> Option<&str> {
        self.path.as_deref()
    }

    /// What follows a `?`.
    pub fn query(&self) -> Option<&str> {
        self.query.as_deref()
    }

    /// Refuses credentials, a path and a query, for a broker whose addresses have none.
    pub fn hosts_only(self, section: &Section) -> Result<Self> {
        if self.credentials.is_some() || self.path.is_some() || self.query.is_some() {
            return Err(
                section.error("url", "takes only hosts and ports; credentials have keys of their own")
            );
        }
        Ok(self)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.endpoints.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(","))
    }
}

/// The `tls` table of a backend. The broker's certificate and host name are always verified.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl Tls {
    /// Checks that the files can be read, and that a client certificate comes with its key.
    pub fn check(&self, section: &Section) -> Result<()> {
        if self.cert_file.is_some() != self.key_file.is_some() {
            return Err(section.error("tls", "needs both `cert_file` and `key_file`, or neither"));
        }
        let files = [
            ("tls.ca_file", &self.ca_file),
            ("tls.cert_file", &self.cert_file),
            ("tls.key_file", &self.key_file),
        ];
        for (key, path) in files.into_iter().filter_map(|(key, path)| Some((key, path.as_ref()?))) {
            let fault =
                |why: &dyn fmt::Display| section.error(key, format_args!("names the file {path:?}, {why}"));
            let bytes =
                std::fs::read(path).map_err(|error| fault(&format_args!("which cannot be read: {error}")))?;
            if !String::from_utf8_lossy(&bytes).contains("-----BEGIN ") {
                return Err(fault(&"which is not in PEM format"));
            }
        }
        Ok(())
    }

    /// A PEM file with the certificates of a private CA.
    pub fn ca_file(&self) -> Option<&std::path::Path> {
        self.ca_file.as_deref()
    }

    /// The PEM files of the client's certificate and of its key.
    pub fn identity(&self) -> Option<(&std::path::Path, &std::path::Path)> {
        self.cert_file.as_deref().zip(self.key_file.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str) -> Result<Address> {
        let section = Section::new(serde_json::json!({}));
        Url::from(text).resolve(&section, ("amqp", 5672), ("amqps", 5671), false)
    }

    #[test]
    fn an_address_reads_the_same_however_it_is_typed() {
        for text in ["amqp://a:5672", " a:5672 ", "a", "AMQP://a/", "amqp://a:5672/"] {
            let address = resolve(text).unwrap();
            assert_eq!(
                (address.to_string().as_str(), address.path(), address.tls()),
                ("a:5672", None, false),
                "{text}"
            );
        }
        for text in ["amqps://a,b:1,[::1]", "amqps://a, amqps://b:1; amqps://[::1]/"] {
            assert_eq!(resolve(text).unwrap().to_string(), "a:5671,b:1,[::1]:5671");
        }
    }

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let address = resolve("amqp://me:s3,c%40ret@a/%2f").unwrap();
        assert_eq!(
            address.credentials().map(|(user, secret)| (user, secret.expose())),
            Some(("me", "s3,c@ret"))
        );
        assert_eq!(address.path(), Some("/"));
        assert!(!format!("{address} {address:?}").contains("s3"));
    }

    #[test]
    fn a_bad_address_is_refused_without_repeating_it() {
        for text in [
            "",
            "http://me:s3@a",
            "amqp://me:s3@a:port",
            "amqp://me:1/s3@a",
            "amqp://me:s3@",
            "amqp://a,amqps://b",
        ] {
            let error = resolve(text).unwrap_err().to_string();
            assert!(error.starts_with("mq.toml: `url` ") && !error.contains("s3"), "{error}");
        }
    }
}
