//! Passwords and tokens.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, de::Error as _};

use super::file::read_file;
use crate::error::{Error, ErrorKind};

/// A credential, written as `"text"`, `{ env = "VARIABLE" }` or `{ file = "path" }`. `Debug` hides it.
#[derive(Clone)]
pub struct Secret {
    text: String,
    file: Option<PathBuf>,
}

impl Secret {
    /// The text, for the broker alone.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The secret as its file has it now, if it came from one. A file that cannot be read may be in the middle of a rotation,
    /// so that error is temporary.
    pub fn read_again(&self) -> Result<Self, Error> {
        let Some(file) = &self.file else { return Ok(self.clone()) };
        Self::read(file).map_err(|error| {
            Error::new(
                ErrorKind::Unavailable,
                format!("cannot read the secret in {file:?}: {error}; restore the file"),
            )
        })
    }

    fn read(file: &Path) -> io::Result<Self> {
        let text = io::read_to_string(&*read_file(file)?)?;
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned();
        Ok(Self { text, file: Some(file.into()) })
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self { text, file: None }
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "must be text in quotes, { env = \"NAME\" } or { file = \"path\" }"
)]
enum Written {
    Text(String),
    Env { env: String },
    File { file: PathBuf },
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let secret = match Written::deserialize(deserializer)? {
            Written::Text(text) => Ok(text.into()),
            Written::Env { env } => std::env::var(&env)
                .map(Self::from)
                .map_err(|_| format!("names the variable {env:?}, which is not set to text; set it")),
            Written::File { file } => Self::read(&file)
                .map_err(|error| format!("names the file {file:?}, which cannot be read: {error}")),
        };
        secret.map_err(D::Error::custom)
    }
}
