//! The names of the topics and groups under the configured prefix.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anymq_core::{GroupSpec, Purpose, Result, Scope, Topic};

use super::info::GroupId;
use crate::context::Context;

/// What a listing has found, in the order of the names.
#[derive(Clone, Debug)]
pub struct Listed<T> {
    pub(super) items: Vec<T>,
    pub(super) gap: Option<String>,
}

impl<T> Listed<T> {
    /// What was found.
    pub fn items(&self) -> &[T] {
        &self.items
    }

    /// Why there may be more, and the mend. RabbitMQ without `admin_url` shows only the groups that the configuration names.
    pub fn gap(&self) -> Option<&str> {
        self.gap.as_deref()
    }
}

#[derive(Debug)]
pub(super) struct Names {
    topics: HashSet<Topic>,
    /// Some may not exist.
    pub(super) groups: Vec<GroupSpec>,
    pub(super) foreign_groups: Vec<String>,
    pub(super) gap: Option<String>,
}

impl Names {
    pub(super) async fn read(cx: &Context, topic: Option<&str>) -> Result<Self> {
        let config = cx.config();
        let scope = match topic {
            Some(topic) => Scope::Topic(config.topic(topic)?),
            None => Scope::Prefix(config.prefix().map(|prefix| format!("{prefix}.")).unwrap_or_default()),
        };
        let listing = cx.admin.list(&scope).await?;
        let all_groups = listing.groups.into_iter().chain(config.declared_groups()?);
        let wanted = all_groups.filter(|spec| scope.contains(spec.topic()));
        let groups: BTreeMap<_, _> = wanted.map(|spec| (GroupId::of(config, &spec), spec)).collect();
        Ok(Self {
            topics: listing.topics.into_iter().filter(|topic| scope.contains(topic)).collect(),
            groups: groups.into_values().collect(),
            foreign_groups: listing.foreign_groups,
            gap: listing.gap,
        })
    }

    pub(super) fn may_have(&self, topic: &Topic) -> bool {
        self.gap.is_some() || self.topics.contains(topic)
    }

    pub(super) async fn existing_groups(&self, cx: &Context) -> Result<Vec<GroupSpec>> {
        let figures = cx.admin.inspect(&self.groups, Purpose::Count).await?;
        Ok(self
            .groups
            .iter()
            .zip(figures)
            .filter(|(_, figures)| figures.is_some())
            .map(|(spec, _)| spec.clone())
            .collect())
    }
}

pub(crate) async fn topics(cx: &Context, is_wanted: fn(&Topic) -> bool) -> Result<Listed<String>> {
    let _operation = cx.connection.begin_operation()?;
    let mut names = Names::read(cx, None).await?;
    if names.gap.is_some() {
        names.topics = names.existing_groups(cx).await?.iter().map(|spec| spec.topic().clone()).collect();
    }
    let wanted = names.topics.iter().filter(|topic| is_wanted(topic));
    let sorted: BTreeSet<_> = wanted.map(|topic| cx.config().unprefixed(topic).to_owned()).collect();
    Ok(Listed { items: sorted.into_iter().collect(), gap: names.gap })
}
