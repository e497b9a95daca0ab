//! One table of the configuration, and errors that point into it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use figment::{Figment, error::Kind, providers::Serialized};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    error::{Error, ErrorKind, Result},
    excerpt::excerpt,
};

/// Where the keys of a configuration came from.
#[derive(Clone, Debug)]
pub struct Sources {
    file: String,
    variables: BTreeMap<Vec<String>, String>,
}

impl Sources {
    /// Keys from this file, or from whatever else this names.
    pub fn new(file: impl Into<String>) -> Self {
        Self { file: file.into(), variables: BTreeMap::new() }
    }

    /// Notes that an environment variable set one key.
    pub fn add_variable(&mut self, path: Vec<String>, name: String) {
        self.variables.insert(path, name);
    }

    /// The whole of a configuration whose keys came from here.
    pub fn into_section(self, table: Value) -> Section {
        Section { table, path: Vec::new(), sources: Arc::new(self) }
    }

    fn of(&self, path: &[String]) -> &str {
        let variable =
            self.variables.iter().find(|(set, _)| set.starts_with(path) && set.len() <= path.len() + 1);
        variable.map_or(&self.file, |(_, name)| name)
    }
}

/// One table of the configuration. `Debug` shows its place and not its values.
#[derive(Clone)]
pub struct Section {
    table: Value,
    path: Vec<String>,
    sources: Arc<Sources>,
}

impl Section {
    /// A table for a backend's own tests. Its errors name the file `mq.toml`.
    pub fn new(table: Value) -> Self {
        Sources::new("mq.toml").into_section(table)
    }

    /// The table under one key; an empty one if it is missing.
    pub fn child(&self, key: &str) -> Self {
        let table = self.table.get(key).cloned().unwrap_or_else(|| Value::Object(Default::default()));
        Self { table, path: [&self.path[..], &[key.into()]].concat(), sources: self.sources.clone() }
    }

    /// The keys of the table.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.table.as_object().into_iter().flat_map(|table| table.keys().map(String::as_str))
    }

    /// Whether there is a table here, and not a plain value.
    #[doc(hidden)]
    pub fn is_table(&self) -> bool {
        self.table.is_object()
    }

    /// Refuses a plain value where this table should be.
    #[doc(hidden)]
    pub fn check_table(&self) -> Result<()> {
        if self.is_table() { Ok(()) } else { Err(self.fault(&[], "must be a table")) }
    }

    /// Reads the table. Give `T` `#[serde(default, deny_unknown_fields)]`: an unknown key then gets an error that
    /// names the file, the key and the nearest valid one. Text from a variable reads as a number or a boolean too.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        self.check_table()?;
        Figment::from(Serialized::defaults(&self.table)).extract_lossy().map_err(|error| {
            let mut path = error.path.clone();
            let problem = match &error.kind {
                Kind::UnknownField(key, valid) => {
                    if path.last() != Some(key) {
                        path.push(key.clone());
                    }
                    format!("is not a known key; {}", suggest(key, valid))
                }
                Kind::UnknownVariant(value, valid) => {
                    format!("cannot be {}; {}", excerpt(format!("{value:?}")), suggest(value, valid))
                }
                // The value is left out, as it may be a secret.
                Kind::InvalidType(_, wanted) | Kind::InvalidValue(_, wanted) => {
                    format!("must be {}", plainly(wanted))
                }
                Kind::Message(text) => excerpt(text),
                other => format!("is not valid: {}", excerpt(other)),
            };
            self.fault(&path, problem)
        })
    }

    /// A `Config` error about one key of this table. `problem` goes on from the key's name: "must be ...".
    pub fn error(&self, key: &str, problem: impl fmt::Display) -> Error {
        self.fault(&key.split('.').map(String::from).collect::<Vec<_>>(), problem)
    }

    fn fault(&self, below: &[String], problem: impl fmt::Display) -> Error {
        let path = [&self.path[..], below].concat();
        let bare = |key: &String| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        let keys: Vec<_> =
            path.iter().map(|key| if bare(key) { key.clone() } else { format!("{key:?}") }).collect();
        Error::new(
            ErrorKind::Config,
            format!("{}: `{}` {problem}", excerpt(self.sources.of(&path)), excerpt(keys.join("."))),
        )
    }
}

impl fmt::Debug for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Section").field(&self.path.join(".")).finish()
    }
}

/// The candidate that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    // No name is longer, and scoring takes time by the length.
    let word = word[..word.floor_char_boundary(100)].to_lowercase();
    let scored = candidates.iter().map(|&candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

fn suggest(word: &str, valid: &[&str]) -> String {
    match nearest(word, valid) {
        Some(near) => format!("did you mean `{near}`?"),
        None if valid.is_empty() => "this table takes none".into(),
        None => format!("use one of `{}`", valid.join("`, `")),
    }
}

/// serde names what it wanted in Rust's terms.
fn plainly(wanted: &str) -> &str {
    match wanted {
        "a string" => "text in quotes",
        "a boolean" => "true or false",
        "a sequence" => "a list, such as [\"a\", \"b\"]",
        "a map" => "a table",
        "u8" | "u16" | "u32" | "u64" | "usize" | "i16" | "i32" | "i64" => "a whole number within its range",
        "a nonzero u16" => "a whole number above 0, and at most 65535",
        _ if wanted.starts_with("struct ") => "a table",
        _ if wanted.starts_with("a nonzero") => "a whole number above 0, within its range",
        _ => wanted,
    }
}
