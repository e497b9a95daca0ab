//! Deleting groups, topics and abandoned reply inboxes.

use anymq_core::{Error, ErrorKind, Feature, GroupSpec, Resource, Result, Topic};
use uuid::Uuid;

use super::listing::Names;
use crate::context::Context;

/// The group goes first, so that one which cannot be removed keeps its dead letters.
pub(crate) async fn group(cx: &Context, spec: GroupSpec) -> Result<()> {
    let _operation = cx.connection.begin_operation()?;
    cx.admin.remove(Resource::Group(spec.clone())).await?;
    cx.publisher.groups.forget(&spec);
    if let Some(holding) = spec.dead_letters() {
        group_with_its_topic(cx, holding).await?;
    }
    match optional_parts(cx, &spec).await {
        // An account may have rights to a group and its dead letters alone. It cannot have made the rest.
        Err(error) if error.kind() == ErrorKind::Auth => Ok(()),
        removed => removed,
    }
}

/// What a group has only if its members have needed it.
async fn optional_parts(cx: &Context, spec: &GroupSpec) -> Result<()> {
    for holding in [spec.retries(), spec.crash_log()].into_iter().flatten() {
        group_with_its_topic(cx, holding).await?;
    }
    match spec.group() {
        Some(group) if cx.connection.capabilities.has(Feature::WorkSharing) => {
            cx.admin.remove(Resource::Topic(spec.topic().group_control(group))).await
        }
        _ => Ok(()),
    }
}

async fn group_with_its_topic(cx: &Context, holding: GroupSpec) -> Result<()> {
    let topic = holding.topic().clone();
    cx.admin.remove(Resource::Group(holding)).await?;
    cx.admin.remove(Resource::Topic(topic)).await
}

pub(crate) async fn topic(cx: &Context, topic: Topic) -> Result<()> {
    let _operation = cx.connection.begin_operation()?;
    cx.admin.remove(Resource::Topic(topic.control())).await?;
    cx.admin.remove(Resource::Topic(topic)).await
}

pub(crate) async fn unused_topic(cx: &Context, name: &str) -> Result<()> {
    let _operation = cx.connection.begin_operation()?;
    check_unused(cx, name).await?;
    let unused = cx.config().topic(name)?;
    topic(cx, unused.clone()).await?;
    cx.admin.finish_removal(&unused).await
}

/// Fails unless the topic is known to have no group, whoever made it.
pub(crate) async fn check_unused(cx: &Context, topic: &str) -> Result<()> {
    let _operation = cx.connection.begin_operation()?;
    let names = Names::read(cx, Some(topic)).await?;
    let own = names.existing_groups(cx).await?;
    let mut groups: Vec<_> =
        own.iter().filter_map(GroupSpec::group).map(|group| format!("'{group}'")).collect();
    groups.extend(names.foreign_groups.iter().map(|name| format!("{name:?} of another client")));
    if !groups.is_empty() {
        let text = format!("topic '{topic}' has groups: {}; remove them first", groups.join(", "));
        return Err(Error::new(ErrorKind::Conflict, text));
    }
    match names.gap {
        Some(gap) => Err(Error::new(
            ErrorKind::Config,
            format!("cannot tell whether topic '{topic}' has groups: {gap}"),
        )),
        None => Ok(()),
    }
}

/// Gives the inboxes that it has removed.
pub(crate) async fn prune(cx: &Context) -> Result<Vec<Topic>> {
    let inboxes = stale_inboxes(cx).await?;
    for inbox in &inboxes {
        cx.admin.remove(Resource::Topic(inbox.clone())).await?;
    }
    Ok(inboxes)
}

/// Those under the configured prefix. A backend goes by names, so each must also have the UUID that an `Mq` gives its inbox.
pub(crate) async fn stale_inboxes(cx: &Context) -> Result<Vec<Topic>> {
    let _operation = cx.connection.begin_operation()?;
    let prefix = cx.config().prefix().map(|prefix| format!("{prefix}.")).unwrap_or_default();
    let has_uuid = |inbox: &Topic| inbox.inbox_id().is_some_and(|id| Uuid::try_parse(id).is_ok());
    let mut inboxes = cx.admin.stale_inboxes().await?;
    inboxes.retain(|inbox| has_uuid(inbox) && inbox.as_str().starts_with(&prefix));
    Ok(inboxes)
}
