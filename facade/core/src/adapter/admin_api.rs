//! A client for the HTTP API that a backend's `admin_url` names.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use hyper::{
    Method, Request, Response, StatusCode,
    header::{AUTHORIZATION, LOCATION},
};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::Mutex;

use super::{http, rustls_config::rustls_config};
use crate::{
    error::{Error, ErrorKind, Result},
    settings::{CredentialSource, Section, Settings, Tls, Url},
};

/// Reading the system's roots takes milliseconds, and an operator's command makes thousands of requests.
const TLS_FILES_INTERVAL: Duration = Duration::from_secs(10);

/// Pulsar passes a request on to the broker that owns its topic.
const MAX_REDIRECTS: usize = 5;

/// Asks a broker's HTTP API what its binary protocol cannot tell.
#[derive(Debug)]
pub struct AdminApi {
    /// At least one.
    addresses: Vec<url::Url>,
    /// The index of the address that answered last.
    preferred: AtomicUsize,
    credentials: Option<CredentialSource>,
    /// The files are read again once this is old.
    client_config: Mutex<Option<(Instant, Arc<ClientConfig>)>>,
    time_per_address: Duration,
    tls: Tls,
    section: Section,
}

impl AdminApi {
    /// Reads the value of the key `admin_url`. An `https://` address uses the backend's `tls` table, or else the system's roots.
    /// A user and a password in it replace the backend's own credentials.
    pub fn new(admin_url: &Url, tls: Option<&Tls>, settings: &Settings) -> Result<Self> {
        let section = settings.backend();
        // No error here repeats the text, which may hold a password.
        let fault = |problem: &str| section.error("admin_url", problem);
        let mut addresses = Vec::new();
        let mut credentials = None;
        for part in admin_url.parts() {
            // A console's address ends in its page. A password might hold those characters too, and is refused below.
            let part =
                part.split_once("/#/").filter(|_| !part.contains('@')).map_or(part, |(address, _)| address);
            let mut address = http::parse_url(part)
                .ok_or_else(|| fault("must be written like \"http://host:port\" or \"https://host:port\""))?;
            if part.contains(['?', '#']) || address.path().contains('@') {
                return Err(fault(
                    "takes only a login, a host, a port and a path; percent-encode any / ? # or , in a password",
                ));
            }
            if part.contains('@') {
                credentials =
                    Some(take_login(&mut address).ok_or_else(|| fault("needs a password after its user"))?);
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
            credentials,
            client_config: Mutex::default(),
            tls: tls.cloned().unwrap_or_default(),
            section: section.clone(),
        })
    }

    /// Logs in with what this gives for each request: a user and a password, or a bearer token. A login in the URL comes first.
    #[must_use]
    pub fn with_credentials(self, credentials: Option<CredentialSource>) -> Self {
        Self { credentials: self.credentials.or(credentials), ..self }
    }

    /// The JSON at a path, from the first address that answers. Each segment is escaped, and an empty answer reads as `null`.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<&str>) -> Result<T> {
        self.request(Method::GET, path, query).await
    }

    /// Deletes what is at a path. If the broker refuses since that is in use, the error is `Unavailable`.
    pub async fn delete(&self, path: &[&str]) -> Result<()> {
        self.request::<IgnoredAny>(Method::DELETE, path, None).await.map(drop)
    }

    async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: Option<&str>,
    ) -> Result<T> {
        let (authorization, tls) = (self.authorization().await?, self.client_config().await?);
        let mut outages = Vec::new();
        let first = self.preferred.load(Relaxed);
        for index in (first..self.addresses.len()).chain(0..first) {
            let address = &self.addresses[index];
            let mut url = address.clone();
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().extend(path);
            }
            url.set_query(query);
            let cause = match self.follow(&method, url.clone(), authorization.as_deref(), &tls).await {
                Ok(answer) => {
                    self.preferred.store(index, Relaxed);
                    return read(&method, &url, answer.status(), answer.body());
                }
                Err(cause) => cause,
            };
            outages.push(format!("{address} ({cause})"));
        }
        let text =
            format!("cannot reach the admin API at {}; start it, or check `admin_url`", outages.join(" or "));
        Err(Error::new(ErrorKind::Unavailable, text))
    }

    /// Follows redirects, but none from HTTPS to HTTP, which would show the login.
    async fn follow(
        &self,
        method: &Method,
        mut url: url::Url,
        authorization: Option<&str>,
        tls: &ClientConfig,
    ) -> Result<Response<Bytes>, String> {
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::builder().method(method).uri(url.as_str());
            if let Some(authorization) = authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            let answer = http::exchange(request, Bytes::new(), tls, self.time_per_address).await?;
            let location =
                answer.headers().get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
            match location {
                Some(next)
                    if answer.status() == StatusCode::TEMPORARY_REDIRECT && next.scheme() == url.scheme() =>
                {
                    url = next
                }
                _ => return Ok(answer),
            }
        }
        Err("too many redirects".into())
    }

    async fn client_config(&self) -> Result<Arc<ClientConfig>> {
        let mut cached = self.client_config.lock().await;
        if let Some((_, config)) =
            cached.as_ref().filter(|(read_at, _)| read_at.elapsed() < TLS_FILES_INTERVAL)
        {
            return Ok(config.clone());
        }
        Ok(cached.insert((Instant::now(), rustls_config(&self.tls, &self.section)?)).1.clone())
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

fn take_login(address: &mut url::Url) -> Option<CredentialSource> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (user, password) = (decode(address.username()), decode(address.password()?));
    address.set_password(None).and(address.set_username("")).ok()?;
    Some(CredentialSource::configured(Some(user), password.into()))
}

fn read<T: DeserializeOwned>(method: &Method, url: &url::Url, status: StatusCode, body: &[u8]) -> Result<T> {
    let (kind, advice) = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => (
            ErrorKind::Auth,
            "give a login in `admin_url` or let the backend's user read it, or leave `admin_url` out",
        ),
        StatusCode::NOT_FOUND => (
            ErrorKind::NotFound,
            "check the names in that path, and that `admin_url` does not repeat its start",
        ),
        StatusCode::PRECONDITION_FAILED if method == Method::DELETE => {
            (ErrorKind::Unavailable, "it is in use, so stop its publishers and readers")
        }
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
            "http://s3cret@a",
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
