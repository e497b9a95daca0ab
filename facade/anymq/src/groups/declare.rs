//! Creating a group.

use std::sync::Arc;

use anymq_core::{GroupSpec, Position, Result, Start};
use futures::future::BoxFuture;

use super::{info::GroupId, inspect};
use crate::{context::Context, error::during};

/// A declaration that happens when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is declared until this is awaited"]
pub struct Declare {
    cx: Arc<Context>,
    topic: String,
    spec: Result<GroupSpec>,
    start_ms: Option<u64>,
}

impl Declare {
    pub(crate) fn new(cx: &Arc<Context>, topic: &str, group: &str) -> Self {
        Self { cx: cx.clone(), topic: topic.into(), spec: cx.config().group(topic, group), start_ms: None }
    }

    /// Whether the group is [ordered](crate::Subscribe::ordered).
    pub fn ordered(self, ordered: bool) -> Self {
        Self { spec: self.spec.map(|spec| spec.with_ordered(ordered)), ..self }
    }

    /// Where the group begins, if it is new.
    pub fn start_at(self, start: Start) -> Self {
        Self { spec: self.spec.map(|spec| spec.with_start(start)), start_ms: None, ..self }
    }

    /// Has the group begin, if it is new, with the first message from this time on, in milliseconds since 1970. It needs
    /// [`Feature::Replay`](crate::Feature::Replay). If this is interrupted, the group may begin earlier.
    pub fn start_at_time(self, time_ms: u64) -> Self {
        Self { start_ms: Some(time_ms), ..self.start_at(Start::Earliest) }
    }

    async fn run(&self) -> Result<()> {
        let spec = self.spec.clone()?;
        let _operation = self.cx.connection.begin_operation()?;
        let seek_to = match self.start_ms {
            Some(time_ms) if !inspect::exists(&self.cx, &spec).await? => Some(Position::At(time_ms)),
            _ => None,
        };
        self.cx.admin.declare_whole(&spec).await?;
        match seek_to {
            Some(position) => self.cx.admin.seek(&spec, position).await,
            None => Ok(()),
        }
    }
}

impl IntoFuture for Declare {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { during("declare", Some(&self.topic), self.run()).await })
    }
}

/// Declares the groups of the configuration, and gives their names.
pub(crate) async fn all(cx: &Context) -> Result<Vec<GroupId>> {
    let _operation = cx.connection.begin_operation()?;
    let groups = cx.config().declared_groups()?;
    for spec in &groups {
        cx.admin.declare_whole(spec).await?;
    }
    Ok(groups.iter().map(|spec| GroupId::of(cx.config(), spec)).collect())
}
