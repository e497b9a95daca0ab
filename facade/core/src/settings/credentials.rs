//! What a client logs in with, and where it gets that at each connect.

use std::{
    fmt,
    future::ready,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{runtime::Handle, time::timeout};

use super::secret::Secret;
use crate::error::{Error, ErrorKind, Result};

/// A user with a password, or a token. `Debug` hides the secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    username: Option<String>,
    secret: Secret,
    expires_at: Option<SystemTime>,
}

impl Credentials {
    /// For RabbitMQ and Kafka. On RocketMQ they are the access key and the secret key.
    pub fn password(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: Some(username.into()), ..Self::token(password) }
    }

    /// For Pulsar, and for Kafka's OAUTHBEARER.
    pub fn token(token: impl Into<String>) -> Self {
        Self { username: None, secret: token.into().into(), expires_at: None }
    }

    /// Says when a token ends, so that Kafka's clients get the next one in time. Without it they ask every minute.
    #[must_use]
    pub fn with_expires_at(self, at: SystemTime) -> Self {
        Self { expires_at: Some(at), ..self }
    }

    /// The user; none for a token.
    pub fn username(&self) -> Option<&str> {
        self.username.as_deref()
    }

    /// The password or the token.
    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// When a token ends, if that is known.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.expires_at
    }

    /// The user and the password, for a `broker` that takes no token.
    pub fn as_password(&self, broker: &str) -> Result<(&str, &Secret)> {
        let username = self.username().ok_or_else(|| wrong_kind(broker, "password"))?;
        Ok((username, &self.secret))
    }

    /// The token, for a `broker` that takes no password.
    pub fn as_token(&self, broker: &str) -> Result<&Secret> {
        if self.username.is_some() { Err(wrong_kind(broker, "token")) } else { Ok(&self.secret) }
    }
}

fn wrong_kind(broker: &str, kind: &str) -> Error {
    let text =
        format!("this connection to {broker} takes a {kind}; have the callback give `Credentials::{kind}`");
    Error::new(ErrorKind::Config, text)
}

type Fetch = dyn Fn() -> BoxFuture<'static, Result<Credentials>> + Send + Sync;

/// Gives the credentials that hold now. A backend asks it at each connect, so that secrets rotate without a restart.
#[derive(Clone)]
pub struct CredentialSource(Arc<AssertUnwindSafe<Box<Fetch>>>);

impl CredentialSource {
    /// A secret of the configuration, which is a token if it has no user. One from a file is read again each time.
    pub fn configured(username: Option<String>, secret: Secret) -> Self {
        Self::new(move || {
            let current = |secret| Credentials { username: username.clone(), secret, expires_at: None };
            ready(secret.read_again().map(current)).boxed()
        })
    }

    /// Runs `fetch` on `runtime` each time, for at most `limit`. An error calls it `what`.
    pub fn spawned<F>(
        what: &'static str,
        runtime: Handle,
        limit: Duration,
        fetch: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Credentials>> + Send + 'static,
    {
        let fetch = Arc::new(fetch);
        Self::new(move || {
            let fetch = fetch.clone();
            let task = runtime.spawn(async move { timeout(limit, fetch()).await });
            let failed = move |why: String| Err(Error::new(ErrorKind::Unavailable, format!("{what} {why}")));
            let outcome = task.map(move |joined| match joined {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(_)) => failed(format!(
                    "gave no credentials within {limit:?}; check it, or raise `timeouts.connect`"
                )),
                Err(_) => failed("panicked, or its runtime has ended".into()),
            });
            outcome.boxed()
        })
    }

    fn new(fetch: impl Fn() -> BoxFuture<'static, Result<Credentials>> + Send + Sync + 'static) -> Self {
        Self(Arc::new(AssertUnwindSafe(Box::new(fetch))))
    }

    /// The credentials for a new connection. Any executor may await this.
    pub async fn get(&self) -> Result<Credentials> {
        (self.0.0)().await
    }
}

impl fmt::Debug for CredentialSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CredentialSource(..)")
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_source_that_hangs_or_panics_is_a_passing_failure() {
        let limit = Duration::from_secs(10);
        let hangs = CredentialSource::spawned("the vault", Handle::current(), limit, pending);
        let panics =
            CredentialSource::spawned("the vault", Handle::current(), limit, || async { panic!("sealed") });
        for source in [hangs, panics] {
            let error = source.get().await.unwrap_err();
            assert!(error.is_temporary() && error.message().starts_with("the vault "), "{error}");
        }
    }
}
