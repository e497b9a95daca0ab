//! `[backends.memory]`.

use std::num::NonZeroUsize;

use anymq_core::{Result, Settings, settings::Section};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    capacity: Option<NonZeroUsize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopicTable {}

pub(crate) struct Config {
    /// How many messages a group holds before a publisher waits.
    pub(crate) capacity: usize,
    pub(crate) create_topics: bool,
}

impl Config {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let table: Table = settings.backend().parse()?;
        settings.topics(Section::parse::<TopicTable>)?;
        Ok(Self {
            capacity: table.capacity.map_or(10_000, NonZeroUsize::get),
            create_topics: settings.create_topics(),
        })
    }
}
