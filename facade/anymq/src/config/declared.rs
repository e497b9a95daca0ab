//! `[topics."<topic>".declare]`: the groups that must exist before anything is published.

use std::collections::BTreeMap;

use anymq_core::{Group, Result, engine::nearest, settings::Section};
use serde::Deserialize;

/// The name of the table.
pub(super) const DECLARE: &str = "declare";

#[derive(Clone, Debug)]
pub(super) struct Declared {
    pub(super) topic: String,
    pub(super) group: String,
    pub(super) ordered: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupTable {
    #[serde(default)]
    ordered: bool,
}

/// Reads the tables under `topics`.
pub(super) fn read(topics: &Section) -> Result<Vec<Declared>> {
    let mut declared = Vec::new();
    for topic in topics.keys() {
        let tables = topics.child(topic);
        // It would pass for the table of another backend, and its groups would miss messages.
        let is_misspelt = |key: &&str| {
            *key != DECLARE && key.to_lowercase().starts_with("dec") && nearest(key, &[DECLARE]).is_some()
        };
        if let Some(key) = tables.keys().find(is_misspelt) {
            return Err(tables.error(key, format_args!("is not a known key; did you mean `{DECLARE}`?")));
        }
        let groups: BTreeMap<String, GroupTable> = tables.child(DECLARE).parse()?;
        for (group, GroupTable { ordered }) in groups {
            Group::new(&group).map_err(|error| tables.error(DECLARE, format_args!("is wrong: {error}")))?;
            declared.push(Declared { topic: topic.into(), group, ordered });
        }
    }
    Ok(declared)
}
