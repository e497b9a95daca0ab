//! A client for the HTTP API that a backend's `admin_url` names.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use hyper::{Request, StatusCode, header::AUTHORIZATION};
use serde::de::DeserializeOwned;

use super::{http, rustls_config::rustls_config};
use crate::{
    error::{Error, ErrorKind, Result},
    settings::{CredentialSource, Section, Settings, Tls, Url},
};

/// Asks a broker's HTTP API what its binary protocol cannot tell.
#[derive(Debug)]
pub struct AdminApi {
    /// At least one.
    addresses: Vec<url::Url>,
    /// The index of the address that answered last.
    preferred: AtomicUsize,
    credentials: Option<CredentialSource>,
    time_per_address: Duration,
    tls: Tls,
    section: Section,
}

impl AdminApi {
    /// Reads the value of the key `admin_url`. An `https://` address uses the backend's `tls` table, or else the system's roots.
    pub fn new(admin_url: &Url, tls: Option<&Tls>, settings: &Settings) -> Result<Self> {
        let section = settings.backend();
        // No error here repeats the text, which may hold a password.
        let fault = |problem: &str| section.error("admin_url", problem);
        let mut addresses = Vec::new();
        for part in admin_url.parts() {
            // A console's address ends in its page. A password might hold those characters too, and is refused below.
            let part =
                part.split_once("/#/").filter(|_| !part.contains('@')).map_or(part, |(address, _)| address);
            let address = http::parse_url(part)
                .ok_or_else(|| fault("must be written like \"http://host:port\" or \"https://host:port\""))?;
            if part.contains(['@', '?', '#']) {
                return Err(fault(
                    "takes only a host, a port and a path; the backend's own credentials are used",
                ));
            }
            addresses.push(address);
        }
        if addresses.is_empty() {
            return Err(fault("is empty; give an address, or leave the key out"));
        }
        Ok(Self {
            time_per_address: settings.connect_timeout(),
            addresses,
            preferred: AtomicUsize::new(0),
            credentials: None,
            tls: tls.cloned().unwrap_or_default(),
            section: section.clone(),
        })
    }

    /// Logs in with what this gives for each request: a user and a password, or a bearer token.
    #[must_use]
    pub fn with_credentials(self, credentials: Option<CredentialSource>) -> Self {
        Self { credentials, ..self }
    }

    /// The JSON at a path, from the first address that answers. Each segment is escaped, and an empty answer reads as `null`.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<&str>) -> Result<T> {
        let (authorization, tls) = (self.authorization().await?, rustls_config(&self.tls, &self.section)?);
        let mut outages = Vec::new();
        let first = self.preferred.load(Relaxed);
        for index in (first..self.addresses.len()).chain(0..first) {
            let address = &self.addresses[index];
            let mut url = address.clone();
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().extend(path);
            }
            url.set_query(query);
            let mut request = Request::get(url.as_str());
            if let Some(authorization) = &authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            let cause = match http::exchange(request, Bytes::new(), &tls, self.time_per_address).await {
                Ok((status, body)) => {
                    self.preferred.store(index, Relaxed);
                    return read(&url, status, &body);
                }
                Err(cause) => cause,
            };
            outages.push(format!("{address} ({cause})"));
        }
        let text =
            format!("cannot reach the admin API at {}; start it, or check `admin_url`", outages.join(" or "));
        Err(Error::new(ErrorKind::Unavailable, text))
    }

    async fn authorization(&self) -> Result<Option<String>> {
        let Some(source) = &self.credentials else { return Ok(None) };
        let credentials = source.get().await?;
        let secret = credentials.secret().expose();
        Ok(Some(match credentials.username() {
            Some(user) => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}"))),
            None => format!("Bearer {secret}"),
        }))
    }
}

fn read<T: DeserializeOwned>(url: &url::Url, status: StatusCode, body: &[u8]) -> Result<T> {
    let (kind, advice) = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            (ErrorKind::Auth, "let the backend's user read it, or leave `admin_url` out")
        }
        StatusCode::NOT_FOUND => (
            ErrorKind::NotFound,
            "check the names in that path, and that `admin_url` does not repeat its start",
        ),
        _ if !status.is_success() => (ErrorKind::Backend, "check `admin_url`"),
        _ => match serde_json::from_slice(if body.is_empty() { b"null" } else { body }) {
            Ok(answer) => return Ok(answer),
            Err(_) => (ErrorKind::Backend, "that is no answer of this broker's API, so check `admin_url`"),
        },
    };
    Err(Error::new(kind, format!("{url} answers {status}; {advice}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn api(text: &str) -> Result<AdminApi> {
        AdminApi::new(&text.into(), None, &Settings::new(Section::new(serde_json::json!({}))))
    }

    #[test]
    fn several_addresses_may_be_given_and_the_password_is_never_shown() {
        let api = api(" http://a:1/, HTTPS://b/rabbit ").unwrap();
        assert_eq!(
            api.addresses.iter().map(url::Url::as_str).collect::<Vec<_>>(),
            ["http://a:1/", "https://b/rabbit"]
        );
        assert!(
            !format!(
                "{:?}",
                api.with_credentials(Some(CredentialSource::configured(None, String::from("s3cret").into())))
            )
            .contains("s3cret")
        );
    }

    #[test]
    fn a_bad_address_is_refused_without_repeating_it() {
        for text in [
            "",
            "a:15672",
            "amqp://a",
            "http://",
            "http://me:s3cret@a",
            "http://me:1/s3cret@a",
            "http://a?s3cret",
        ] {
            let error = api(text).unwrap_err().to_string();
            assert!(
                error.starts_with("mq.toml: `admin_url` ") && !error.contains("s3cret"),
                "{text}: {error}"
            );
        }
    }
}
