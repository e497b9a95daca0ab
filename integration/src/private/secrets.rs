//! What a secured broker accepts.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
};

/// Certificates and credentials, made afresh for one broker. The files are PEM, and the key is PKCS #8.
#[derive(Clone)]
pub struct Secrets {
    /// The authority that signed the broker's and the client's certificates.
    pub ca_file: PathBuf,
    /// An authority that signed neither.
    pub wrong_ca_file: PathBuf,
    /// The client's certificate.
    pub cert_file: PathBuf,
    /// The client's private key.
    pub key_file: PathBuf,
    /// RabbitMQ's user, Kafka's for PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512, and RocketMQ's access key.
    pub username: String,
    /// That user's password, and RocketMQ's secret key.
    pub password: String,
    /// Pulsar's token. The other brokers have none.
    pub token: Option<String>,
}

impl Secrets {
    pub(super) fn read(folder: &Path) -> Self {
        let text = |name| fs::read_to_string(folder.join(name));
        Self {
            ca_file: folder.join("ca.pem"),
            wrong_ca_file: folder.join("wrong-ca.pem"),
            cert_file: folder.join("client.pem"),
            key_file: folder.join("client.key"),
            username: text("username").expect("a secured broker has a user"),
            password: text("password").expect("a secured broker has a password"),
            token: text("token").ok(),
        }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").field("ca_file", &self.ca_file).finish_non_exhaustive()
    }
}
