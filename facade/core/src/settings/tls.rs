//! How to trust a broker, and how to prove to it who we are.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{file::read_file, section::Section};
use crate::error::Result;

/// The `tls` table of a backend. The broker's certificate and host name are always verified.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl Tls {
    /// For a server that is no broker, and wants no client certificate.
    #[cfg(feature = "oauth2")]
    pub(crate) fn trusting(ca_file: Option<PathBuf>) -> Self {
        Self { ca_file, ..Self::default() }
    }

    /// Checks that the files can be read, and that a client certificate comes with its key.
    pub(super) fn check(&self, section: &Section) -> Result<()> {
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
                read_file(path).map_err(|error| fault(&format_args!("which cannot be read: {error}")))?;
            if !String::from_utf8_lossy(&bytes).contains("-----BEGIN ") {
                return Err(fault(&"which is not in PEM format"));
            }
        }
        Ok(())
    }

    /// A PEM file with the only authorities to trust. Without it, those of the system are.
    pub fn ca_file(&self) -> Option<&Path> {
        self.ca_file.as_deref()
    }

    /// The PEM files of the client's certificate and of its key.
    pub fn identity(&self) -> Option<(&Path, &Path)> {
        self.cert_file.as_deref().zip(self.key_file.as_deref())
    }
}
