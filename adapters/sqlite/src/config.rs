//! `[backends.sqlite]`.

use std::{
    path::{self, Path, PathBuf},
    time::Duration,
};

use anymq_core::{
    Result, Settings,
    settings::{Section, Span},
};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BackendTable {
    path: PathBuf,
    retention: Span,
    synchronous: Synchronous,
}

impl Default for BackendTable {
    fn default() -> Self {
        Self {
            path: "anymq.db".into(),
            retention: Duration::from_hours(24).into(),
            synchronous: Synchronous::Full,
        }
    }
}

/// `[topics."<topic>".sqlite]` has no keys. It is parsed so that any key in it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopicTable {}

/// The values of SQLite's pragma of that name.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Synchronous {
    /// A commit waits for the disk, and so survives a power cut.
    Full,
    /// A commit survives only the end of a process.
    Normal,
}

pub(crate) struct Config {
    /// What all backends have in common.
    pub(crate) settings: Settings,
    /// It is absolute, so that an error shows which file is meant.
    pub(crate) path: PathBuf,
    pub(crate) retention: Duration,
    pub(crate) synchronous: Synchronous,
}

impl Config {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let section = settings.backend();
        let table: BackendTable = section.parse()?;
        settings.topics(Section::parse::<TopicTable>)?;
        if table.path == Path::new(":memory:") {
            return Err(section.error("path", "must name a file; without one, use `backend = \"memory\"`"));
        }
        if table.path.starts_with("~") || table.path.to_string_lossy().contains("://") {
            return Err(section.error("path", "must be a plain path, without `~` or a scheme"));
        }
        let path = path::absolute(&table.path)
            .map_err(|error| section.error("path", format_args!("must name a file: {error}")))?;
        Ok(Self {
            settings: settings.clone(),
            path,
            retention: table.retention.get(),
            synchronous: table.synchronous,
        })
    }
}
