//! Tokens from an OAuth 2 server, by the client credentials grant of RFC 6749.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use hyper::{Request, StatusCode, header::CONTENT_TYPE, http::request::Builder};
use serde::Deserialize;
use serde_json::Value;
use tokio::{runtime::Handle, sync::Mutex, time::Instant};
use url::{Url, form_urlencoded};

use super::{http, rustls_config::rustls_config};
use crate::{
    error::{Error, ErrorKind, Result},
    excerpt::excerpt,
    settings::{CredentialSource, Credentials, Secret, Section, Settings, Tls},
};

/// The longest that one token is given to new connections. That bounds how long a revoked one is tried.
const LONGEST_REUSE: Duration = Duration::from_secs(60);

/// A longer lifetime is taken as this.
const LONGEST_LIFETIME_SECONDS: u64 = 365 * 86_400;

/// The `oauth2` table of a backend.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OAuth2 {
    token_url: Option<String>,
    issuer_url: Option<String>,
    client_id: Option<String>,
    client_secret: Option<Secret>,
    scope: Option<String>,
    audience: Option<String>,
    ca_file: Option<PathBuf>,
}

impl OAuth2 {
    /// Checks the table. The source asks the server from the runtime on which this is called.
    pub fn into_source(self, settings: &Settings) -> Result<CredentialSource> {
        let section = settings.backend();
        let address = |key: &str, text: &str| {
            let url = http::parse_url(text.trim())
                .filter(|url| url.username().is_empty() && url.password().is_none());
            url.ok_or_else(|| {
                section.error(key, "must be written like \"https://host/path\", without credentials")
            })
        };
        let server = match (&self.token_url, &self.issuer_url) {
            (Some(url), None) => Server::Endpoint(address("oauth2.token_url", url)?),
            (None, Some(url)) => {
                let discovery =
                    format!("{}/.well-known/openid-configuration", url.trim().trim_end_matches('/'));
                Server::Discovery(address("oauth2.issuer_url", &discovery)?)
            }
            _ => return Err(section.error("oauth2", "needs either `token_url` or `issuer_url`")),
        };
        let (Some(id), Some(secret)) = (self.client_id, self.client_secret) else {
            return Err(section.error("oauth2", "needs `client_id` and `client_secret`"));
        };
        let optional = [("scope", self.scope), ("audience", self.audience)];
        let mut fields = vec![("grant_type", "client_credentials".to_owned()), ("client_id", id)];
        fields.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
        let client = Arc::new(Client {
            server,
            fields,
            secret,
            tls: Tls::trusting(self.ca_file),
            section: section.child("oauth2"),
            // A little shorter than the limit on the whole, so that the error that says more comes first.
            timeout: settings.connect_timeout().mul_f32(0.8),
            last: Mutex::default(),
        });
        let runtime = Handle::try_current().map_err(|_| section.error("oauth2", "needs a tokio runtime"))?;
        Ok(CredentialSource::spawned("the OAuth 2 server", runtime, settings.connect_timeout(), move || {
            let client = client.clone();
            async move { client.token().await }
        }))
    }
}

enum Server {
    Endpoint(Url),
    /// The document that names the endpoint.
    Discovery(Url),
}

struct Client {
    server: Server,
    /// Those of the request, but for the secret.
    fields: Vec<(&'static str, String)>,
    secret: Secret,
    tls: Tls,
    section: Section,
    timeout: Duration,
    /// The last token, and until when it is used again. It stays locked during a request, so that one serves all who wait.
    last: Mutex<Option<(Credentials, Instant)>>,
}

impl Client {
    async fn token(&self) -> Result<Credentials> {
        let mut last = self.last.lock().await;
        if let Some((token, until)) = &*last
            && Instant::now() < *until
        {
            return Ok(token.clone());
        }
        let endpoint = self.endpoint().await?;
        let form = self.form(&self.secret.read_again()?);
        let request =
            Request::post(endpoint.as_str()).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let (status, answer) = self.ask(&endpoint, request, form.into()).await?;
        let Some(text) = answer["access_token"].as_str().filter(|_| status.is_success()) else {
            return Err(self.refusal(&endpoint, status, &answer));
        };
        let mut token = Credentials::token(text);
        let mut reuse = LONGEST_REUSE;
        if let Some(seconds) = answer["expires_in"].as_u64() {
            let lifetime = Duration::from_secs(seconds.min(LONGEST_LIFETIME_SECONDS));
            token = token.with_expires_at(SystemTime::now() + lifetime);
            reuse = reuse.min(lifetime / 4);
        }
        *last = Some((token.clone(), Instant::now() + reuse));
        Ok(token)
    }

    fn form(&self, secret: &Secret) -> String {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(&self.fields).append_pair("client_secret", secret.expose()).finish()
    }

    async fn endpoint(&self) -> Result<Url> {
        let document = match &self.server {
            Server::Endpoint(endpoint) => return Ok(endpoint.clone()),
            Server::Discovery(document) => document,
        };
        let (status, answer) = self.ask(document, Request::get(document.as_str()), Bytes::new()).await?;
        let endpoint = answer["token_endpoint"].as_str().and_then(http::parse_url);
        // The secret must not leave in the clear if the issuer was named with TLS.
        endpoint.filter(|endpoint| endpoint.scheme() == "https" || document.scheme() == "http").ok_or_else(
            || {
                self.section.error(
                    "issuer_url",
                    format_args!("leads to no token endpoint: {document} answers {status}"),
                )
            },
        )
    }

    /// An answer that is no JSON reads as `null`.
    async fn ask(&self, url: &Url, request: Builder, body: Bytes) -> Result<(StatusCode, Value)> {
        let tls = rustls_config(&self.tls, &self.section)?;
        let answer = http::exchange(request, body, &tls, self.timeout).await.map_err(|cause| {
            let text =
                format!("cannot reach the OAuth 2 server at {url} ({cause}); start it, or check `oauth2`");
            Error::new(ErrorKind::Unavailable, text)
        })?;
        Ok((answer.status(), serde_json::from_slice(answer.body()).unwrap_or_default()))
    }

    /// It quotes only the server's code, since a description may repeat the request.
    fn refusal(&self, endpoint: &Url, status: StatusCode, answer: &Value) -> Error {
        let kind =
            if status == StatusCode::TOO_MANY_REQUESTS { ErrorKind::Unavailable } else { ErrorKind::Auth };
        let code = excerpt(answer["error"].as_str().unwrap_or("no token"));
        let text = format!(
            "the OAuth 2 server at {endpoint} answers {status} ({code}); check `client_id`, `client_secret`, `scope` and \
             `audience` in `oauth2`"
        );
        Error::new(kind, text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn an_incomplete_table_is_refused_by_its_key() {
        let settings = Settings::new(Section::new(json!({})));
        for (table, says) in [
            (json!({ "client_id": "a", "client_secret": "s3cret" }), "`token_url` or `issuer_url`"),
            (json!({ "token_url": "https://a", "client_id": "a" }), "`client_secret`"),
            (json!({ "token_url": "https://me:s3cret@a" }), "`oauth2.token_url` must be"),
            (json!({ "issuer_url": "a.example" }), "`oauth2.issuer_url` must be"),
        ] {
            let error = Section::new(table).parse::<OAuth2>().unwrap().into_source(&settings).unwrap_err();
            assert!(error.message().contains(says) && !error.message().contains("s3cret"), "{error}");
        }
    }
}
