//! Creating a group.

use std::sync::Arc;

use anymq_core::{Group, GroupSpec, Result, Start};
use futures::future::BoxFuture;

use crate::context::Context;

/// A declaration that happens when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is declared until this is awaited"]
pub struct Declare {
    cx: Arc<Context>,
    spec: Result<GroupSpec>,
}

impl Declare {
    pub(crate) fn new(cx: &Arc<Context>, topic: &str, group: &str) -> Self {
        Self { cx: cx.clone(), spec: cx.config().group(topic, group) }
    }

    /// Whether the group is [ordered](crate::Subscribe::ordered).
    pub fn ordered(self, ordered: bool) -> Self {
        Self { spec: self.spec.map(|spec| spec.with_ordered(ordered)), ..self }
    }

    /// Where the group begins, if it is new.
    pub fn start_at(self, start: Start) -> Self {
        Self { spec: self.spec.map(|spec| spec.with_start(start)), ..self }
    }
}

impl IntoFuture for Declare {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let spec = self.spec?;
            let _operation = self.cx.connection.begin_operation()?;
            self.cx.connection.require_for_group(&spec)?;
            let group = spec.to_string();
            let warn = move |_, cause: &str| tracing::warn!(group, cause, "a group may have missed messages");
            self.cx.admin.declare(&spec.clone().with_loss_listener(warn)).await?;
            // Servers and callers may lack the right to create it.
            if spec.group() == Some(&Group::servers()) {
                self.cx.admin.declare(&GroupSpec::broadcast(spec.topic().control())).await?;
            }
            self.cx.admin.declare_dead_letters(&spec).await
        })
    }
}
