//! `[backends.memory]`.

use std::num::NonZeroUsize;

use anymq_core::{Result, Settings, settings::Section};
use serde::Deserialize;

use crate::like::Like;

const DEFAULT_CAPACITY: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BackendTable {
    capacity: Option<NonZeroUsize>,
    like: Like,
}

/// `[topics."<topic>".memory]` has no keys. It is parsed so that any key in it is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopicTable {}

pub(crate) struct Config {
    /// What all backends have in common.
    pub(crate) settings: Settings,
    /// How many messages a group holds before a publisher waits.
    pub(crate) capacity: usize,
    pub(crate) like: Like,
}

impl Config {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let table: BackendTable = settings.backend().parse()?;
        settings.topics(Section::parse::<TopicTable>)?;
        table.like.check_size(settings)?;
        Ok(Self {
            like: table.like,
            settings: settings.clone(),
            capacity: table.capacity.map_or(DEFAULT_CAPACITY, NonZeroUsize::get),
        })
    }
}
