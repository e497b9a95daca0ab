//! Groups whose names on the broker come from the configuration.

use std::collections::HashMap;

use crate::{
    backend::GroupSpec,
    names::{Group, Topic},
};

/// The groups that the tables from [`Settings::topics`](crate::Settings::topics) map to names of the broker's.
/// `names` picks that map from a table.
pub fn joined_groups<Table, Name>(
    tables: &HashMap<String, Table>,
    names: impl Fn(&Table) -> &HashMap<Group, Name>,
) -> Vec<GroupSpec> {
    let mut groups = Vec::new();
    for (topic, table) in tables {
        let Some(topic) = Topic::parse(topic) else { continue };
        groups.extend(names(table).keys().map(|group| GroupSpec::durable(topic.clone(), group.clone())));
    }
    groups
}
