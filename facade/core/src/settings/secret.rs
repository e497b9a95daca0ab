//! Passwords and tokens.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Deserializer, de::Error as _};

/// A credential, written as `"text"`, `{ env = "VARIABLE" }` or `{ file = "path" }`. `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// The text, for the broker alone.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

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
        let text = match Written::deserialize(deserializer)? {
            Written::Text(text) => Ok(text),
            Written::Env { env } => std::env::var(&env)
                .map_err(|_| format!("names the variable {env:?}, which is not set to text; set it")),
            Written::File { file } => std::fs::read_to_string(&file)
                .map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
                .map_err(|error| format!("names the file {file:?}, which cannot be read: {error}")),
        };
        text.map(Self).map_err(D::Error::custom)
    }
}
