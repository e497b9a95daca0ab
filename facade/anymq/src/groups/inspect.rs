//! Reading the figures of many groups, without joining any.

use std::{collections::HashMap, time::Duration};

use anymq_core::{ErrorKind, Figures, GroupSpec, Purpose, Result, Topic};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    info::{Failures, GroupId, GroupInfo},
    listing::{Listed, Names},
};
use crate::context::Context;

const COUNTS_AT_ONCE: usize = 16;

pub(crate) async fn groups(cx: &Context, topic: Option<&str>) -> Result<Listed<GroupInfo>> {
    let _operation = cx.connection.begin_operation()?;
    let names = Names::read(cx, topic).await?;
    let (figures, failures) =
        tokio::try_join!(cx.admin.inspect(&names.groups, Purpose::Count), failures(cx, &names))?;
    Ok(combine(cx, &names, figures, &failures))
}

/// Leaves out the groups that do not exist.
pub(super) fn combine(
    cx: &Context,
    names: &Names,
    figures: Vec<Option<Figures>>,
    failures: &[Failures],
) -> Listed<GroupInfo> {
    let now_ms = cx.now_ms();
    let mut items = Vec::new();
    for ((spec, figures), &failures) in names.groups.iter().zip(figures).zip(failures) {
        let Some(figures) = figures else { continue };
        let age =
            figures.oldest_ms.map(|published_ms| Duration::from_millis(now_ms.saturating_sub(published_ms)));
        items.push(GroupInfo { id: GroupId::of(cx.config(), spec), figures, failures, age });
    }
    Listed { items, gap: names.gap.clone() }
}

/// Those of each group, in order. A user without rights to them gets none.
pub(super) async fn failures(cx: &Context, names: &Names) -> Result<Vec<Failures>> {
    let counts = match count_holding_groups(cx, names).await {
        Err(error) if error.kind() == ErrorKind::Auth => {
            return Ok(vec![Failures::default(); names.groups.len()]);
        }
        counts => counts?,
    };
    let count = |holding: Option<GroupSpec>| counts.get(holding?.topic()).copied().unwrap_or(Some(0));
    let failures = |spec: &GroupSpec| Failures {
        dead_letters: count(spec.dead_letters()),
        waiting_retries: count(spec.retries()),
    };
    Ok(names.groups.iter().map(failures).collect())
}

/// By topic, for those that exist.
async fn count_holding_groups(cx: &Context, names: &Names) -> Result<HashMap<Topic, Option<u64>>> {
    let mut holding = Vec::new();
    for spec in &names.groups {
        holding.extend(
            [spec.dead_letters(), spec.retries()]
                .into_iter()
                .flatten()
                .filter(|spec| names.may_have(spec.topic())),
        );
    }
    let all_figures = cx.admin.inspect(&holding, Purpose::Count).await?;
    let mut counting = Vec::new();
    for (spec, figures) in holding.iter().zip(all_figures) {
        counting.extend(figures.map(|figures| count_held(cx, spec.topic(), figures.backlog)));
    }
    stream::iter(counting).buffer_unordered(COUNTS_AT_ONCE).try_collect().await
}

async fn count_held(cx: &Context, topic: &Topic, backlog: Option<u64>) -> Result<(Topic, Option<u64>)> {
    let count = match backlog {
        Some(due) if topic.is_retries() => cx.admin.with_delayed(topic, due).await?,
        backlog => backlog,
    };
    Ok((topic.clone(), count))
}

/// Whether a group exists.
pub(super) async fn exists(cx: &Context, spec: &GroupSpec) -> Result<bool> {
    Ok(cx.admin.inspect(std::slice::from_ref(spec), Purpose::Count).await?.pop().flatten().is_some())
}
