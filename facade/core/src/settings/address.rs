//! Where a broker is.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{secret::Secret, section::Section, tls::Tls};
use crate::error::Result;

/// Far more than any cluster needs to be found.
const MAX_HOSTS: usize = 1000;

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

/// How a broker's addresses begin, and its usual ports.
#[derive(Clone, Copy, Debug)]
pub struct Schemes {
    plain: (&'static str, u16),
    secure: Option<(&'static str, u16)>,
    aliases: [&'static [&'static str]; 2],
}

impl Schemes {
    /// The scheme and the port without TLS.
    pub const fn new(scheme: &'static str, port: u16) -> Self {
        Self { plain: (scheme, port), secure: None, aliases: [&[], &[]] }
    }

    /// The scheme and the port with TLS. Without them, asking for TLS is an error.
    #[must_use]
    pub const fn with_tls(self, scheme: &'static str, port: u16) -> Self {
        Self { secure: Some((scheme, port)), ..self }
    }

    /// Further schemes, without and with TLS, by which the broker's own clients and consoles write an address.
    #[must_use]
    pub const fn with_aliases(self, plain: &'static [&'static str], secure: &'static [&'static str]) -> Self {
        Self { aliases: [plain, secure], ..self }
    }
}

impl Url {
    /// Each address, as it was written.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &str> {
        let texts = match &self.0 {
            Written::One(text) => std::slice::from_ref(text),
            Written::Many(texts) => texts,
        };
        texts.iter().flat_map(|text| split_hosts(text))
    }

    /// Reads the addresses, whose scheme and port may be left out.
    ///
    /// The secure scheme turns TLS on, and so does the backend's `tls` table, whose files are checked here.
    pub fn resolve(&self, section: &Section, schemes: Schemes, tls: Option<Tls>) -> Result<Address> {
        let Schemes { plain, secure, aliases: [plain_aliases, secure_aliases] } = schemes;
        if let Some(tls) = &tls {
            secure.ok_or_else(|| section.error("tls", "cannot be used, as this backend has no TLS"))?;
            tls.check(section)?;
        }
        // No error here repeats the text, which may hold a password.
        let fault = |problem: &str| {
            section.error(
                "url",
                format_args!("{problem}; write it like \"{}://127.0.0.1:{}\"", plain.0, plain.1),
            )
        };
        if self.parts().count() > MAX_HOSTS {
            return Err(fault(&format!("has over {MAX_HOSTS} hosts")));
        }
        // Where a password has an `@` and then a separator, its pieces look like addresses with credentials of their own.
        let mut logins: Vec<_> =
            self.parts().filter_map(|part| Some(split_scheme(part).1.rsplit_once('@')?.0)).collect();
        logins.dedup();
        if logins.len() > 1 {
            return Err(fault(
                "has an `@` in its password, which belongs in the `password` key, or other credentials for each host",
            ));
        }
        let mut address = Address { endpoints: Vec::new(), tls, credentials: None, path: None, query: None };
        let mut hosts = Vec::new();
        let mut says_plain = false;
        for part in self.parts() {
            let (scheme, rest) = split_scheme(part);
            let is_one_of = |usual: &str, aliases: &[&str]| {
                scheme.eq_ignore_ascii_case(usual)
                    || aliases.iter().any(|alias| scheme.eq_ignore_ascii_case(alias))
            };
            if secure.is_some_and(|secure| is_one_of(secure.0, secure_aliases)) {
                address.tls.get_or_insert_default();
            } else if is_one_of(plain.0, plain_aliases) {
                says_plain = true;
            } else if !scheme.is_empty() {
                let or_secure = secure.map(|secure| format!(" or {}://", secure.0)).unwrap_or_default();
                return Err(fault(&format!("must start with {}://{or_secure}", plain.0)));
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
        let secure = secure.filter(|_| address.tls.is_some());
        if let Some(secure) = secure.filter(|_| says_plain) {
            let problem = format!("starts with {}://, yet TLS is asked for; use {}://", plain.0, secure.0);
            return Err(section.error("url", problem));
        }
        let default_port = secure.unwrap_or(plain).1;
        let endpoint =
            |(host, port): (String, Option<u16>)| Endpoint { host, port: port.unwrap_or(default_port) };
        address.endpoints = hosts.into_iter().map(endpoint).collect();
        Ok(address)
    }
}

/// The scheme, which may be empty, and the rest.
fn split_scheme(address: &str) -> (&str, &str) {
    address.split_once("://").unwrap_or(("", address))
}

/// Splits at commas, semicolons and spaces, except inside credentials.
fn split_hosts(text: &str) -> Vec<&str> {
    let mut parts: Vec<&str> = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() && parts.len() <= MAX_HOSTS {
        let has_one_scheme = |head: &str| head.matches("://").count() <= 1;
        let credentials = rest.find('@').filter(|&at| has_one_scheme(&rest[..at])).unwrap_or(0);
        let end = rest[credentials..].find([',', ';', ' ']).map_or(rest.len(), |at| credentials + at);
        parts.extend(Some(&rest[..end]).filter(|part| !part.is_empty()));
        rest = rest[end..].trim_start_matches([',', ';', ' ']);
    }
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
    tls: Option<Tls>,
    credentials: Option<(String, Secret)>,
    path: Option<String>,
    query: Option<String>,
}

impl Address {
    /// The hosts, at least one.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// How to use TLS, if it is to be used.
    pub fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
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

    /// The names and values in the [`query`](Self::query), decoded.
    pub fn options(&self) -> impl Iterator<Item = (String, String)> {
        url::form_urlencoded::parse(self.query().unwrap_or_default().as_bytes()).into_owned()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str) -> Result<Address> {
        let section = Section::new(serde_json::json!({}));
        Url::from(text).resolve(&section, Schemes::new("amqp", 5672).with_tls("amqps", 5671), None)
    }

    #[test]
    fn a_backend_without_tls_refuses_it() {
        let section = Section::new(serde_json::json!({}));
        let plain = Schemes::new("mq", 1);
        for (url, tls, why) in [("a", Some(Tls::default()), "no TLS"), ("mqs://a", None, "start with mq://;")]
        {
            assert!(Url::from(url).resolve(&section, plain, tls).unwrap_err().message().contains(why));
        }
    }

    #[test]
    fn an_address_reads_the_same_however_it_is_typed() {
        for text in ["amqp://a:5672", " a:5672 ", "a", "AMQP://a/", "amqp://a:5672/"] {
            let address = resolve(text).unwrap();
            assert_eq!(
                (address.to_string().as_str(), address.path(), address.tls().is_some()),
                ("a:5672", None, false),
                "{text}"
            );
        }
        for text in
            ["amqps://a,b:1,[::1]", "amqps://a, amqps://b:1; amqps://[::1]/", "amqps://u:p@a,u:p@b:1,[::1]"]
        {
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
            "amqp://me:p@s3;word@a",
            "amqp://me:p@s3,w:1@a",
            "amqp://me:p@s3 @a",
            "me:p@s3/x;y@a/v",
        ] {
            let error = resolve(text).unwrap_err().to_string();
            assert!(error.starts_with("mq.toml: `url` ") && !error.contains("s3"), "{error}");
        }
    }
}
