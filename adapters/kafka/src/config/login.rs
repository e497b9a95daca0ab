//! The secrets with which each client logs in. librdkafka reads them once, so a client that is refused after they have
//! changed is replaced. Everything here blocks.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anymq_core::{
    Error, ErrorKind, Result,
    settings::{CredentialSource, Credentials},
};
use futures::executor::block_on;
use rdkafka::{
    ClientConfig, ClientContext,
    client::{Client, OAuthToken},
};

use crate::protocol::ffi;

/// The lifetime of a token that tells none. librdkafka asks for the next when a fifth is left.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(75);

/// Where the secrets come from.
#[derive(Clone, Default)]
pub(crate) struct Login {
    pub(super) source: Option<CredentialSource>,
    pub(super) uses_token: bool,
    /// The certificates and the key.
    pub(super) files: Vec<PathBuf>,
}

/// The secrets as they were when a client was made.
pub(crate) struct Secrets {
    credentials: Option<Credentials>,
    files_changed_at: Vec<Option<SystemTime>>,
    read_at: SystemTime,
}

impl Login {
    pub(crate) fn read(&self) -> Result<Secrets> {
        let credentials = self.source.as_ref().map(|source| block_on(source.get())).transpose()?;
        match &credentials {
            Some(credentials) if self.uses_token => _ = credentials.as_token("Kafka")?,
            Some(credentials) => _ = credentials.as_password("Kafka")?,
            None => {}
        }
        let changed_at = |file| fs::metadata(file).and_then(|file| file.modified()).ok();
        Ok(Secrets {
            credentials,
            files_changed_at: self.files.iter().map(changed_at).collect(),
            read_at: SystemTime::now(),
        })
    }

    pub(crate) fn has_changed_since(&self, used: &Secrets) -> bool {
        self.read().is_ok_and(|now| {
            (&now.credentials, &now.files_changed_at) != (&used.credentials, &used.files_changed_at)
        })
    }

    /// For a client whose token nears its end.
    pub(crate) fn next_token(&self) -> Result<OAuthToken> {
        self.read()?.token().ok_or_else(|| Error::new(ErrorKind::Auth, "the login has no token"))
    }
}

impl Secrets {
    /// Adds the user and the password, if that is the login.
    pub(crate) fn add_to(&self, mut settings: ClientConfig) -> ClientConfig {
        if let Some(Ok((username, password))) =
            self.credentials.as_ref().map(|login| login.as_password("Kafka"))
        {
            settings.set("sasl.username", username).set("sasl.password", password.expose());
        }
        settings
    }

    /// Gives a new client the token, if that is the login. It would ask for one only when it is polled.
    pub(crate) fn hand_to(&self, client: &Client<impl ClientContext>) -> Result<()> {
        self.token().map_or(Ok(()), |token| ffi::set_token(client, &token))
    }

    /// Whether a client that is never polled should be replaced by now.
    pub(crate) fn is_past_half_life(&self) -> bool {
        let lifetime = self.token_ends_at().map(|end| end.duration_since(self.read_at).unwrap_or_default());
        lifetime.is_some_and(|lifetime| SystemTime::now() >= self.read_at + lifetime / 2)
    }

    fn token_ends_at(&self) -> Option<SystemTime> {
        let token = self.credentials.as_ref().filter(|credentials| credentials.username().is_none())?;
        Some(token.expires_at().unwrap_or(self.read_at + ASSUMED_LIFETIME))
    }

    fn token(&self) -> Option<OAuthToken> {
        let ends_at = self.token_ends_at()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        Some(OAuthToken {
            token: self.credentials.as_ref()?.secret().expose().into(),
            // The broker takes the user from the token.
            principal_name: "anymq".into(),
            lifetime_ms: ends_at.as_millis().try_into().unwrap_or(i64::MAX),
        })
    }
}
