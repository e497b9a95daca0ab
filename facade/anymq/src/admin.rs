//! Requests to the backend other than publishing. Each is tried again through an outage, until `timeouts.admin`.

use std::{
    fmt,
    sync::{Arc, Once},
};

use anymq_core::{
    Access, Consumer, Error, ErrorKind, Figures, Group, GroupSpec, Listing, Look, Position, Purpose,
    QueueMessage, Resource, Result, Scope, Topic, TransactionalProducer, adapter::OptionalExt,
};
use tokio::time::timeout_at;

use crate::{
    connection::Connection,
    time::{after, outage_backoff, show},
};

pub(crate) struct Admin {
    connection: Arc<Connection>,
    count_warning: Once,
}

impl Admin {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        Self { connection, count_warning: Once::new() }
    }

    pub(crate) async fn subscribe(&self, spec: &GroupSpec) -> Result<Box<dyn Consumer>> {
        self.with_retries(format!("subscribe to {spec}"), || self.connection.backend.subscribe(spec)).await
    }

    pub(crate) async fn browse(&self, spec: &GroupSpec) -> Result<Box<dyn Consumer>> {
        self.with_retries(format!("read {spec}"), || self.connection.backend.browse(spec)).await
    }

    pub(crate) async fn declare(&self, spec: &GroupSpec) -> Result<()> {
        let group = Resource::Group(spec.clone());
        self.with_retries(format!("declare {spec}"), || self.connection.backend.declare(&group)).await
    }

    /// Declares a program's group, with all that its members need.
    pub(crate) async fn declare_whole(&self, spec: &GroupSpec) -> Result<()> {
        self.connection.require_for_group(spec)?;
        let group = spec.to_string();
        let warn = move |_, cause: &str| tracing::warn!(group, cause, "a group may have missed messages");
        self.declare(&spec.clone().with_loss_listener(warn)).await?;
        // Servers and callers may lack the right to create it.
        if spec.group() == Some(&Group::servers()) {
            self.declare(&GroupSpec::broadcast(spec.topic().control())).await?;
        }
        self.declare_dead_letters(spec).await
    }

    /// Declares a group with its dead letters. If it exists with the other `ordered` setting, the spec that it gives has that.
    pub(crate) async fn declare_as_stored(&self, mut spec: GroupSpec) -> Result<GroupSpec> {
        match self.declare(&spec).await {
            Err(conflict) if conflict.kind() == ErrorKind::Conflict => {
                let other = !spec.ordered();
                spec = spec.with_ordered(other);
                self.declare(&spec).await.map_err(|_| conflict)?;
            }
            declared => declared?,
        }
        self.declare_dead_letters(&spec).await?;
        Ok(spec)
    }

    /// Declares the group that holds this group's dead letters. Without it, the broker would drop them.
    pub(crate) async fn declare_dead_letters(&self, spec: &GroupSpec) -> Result<()> {
        match spec.dead_letters() {
            Some(holding) => self.declare(&holding).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn remove(&self, what: Resource) -> Result<()> {
        self.with_retries(format!("remove {what}"), || self.connection.backend.remove(&what)).await
    }

    pub(crate) async fn backlog(&self, spec: &GroupSpec) -> Result<u64> {
        let doing = format!("count the backlog of {spec}");
        self.with_retries(doing, || self.connection.backend.backlog(spec)).await
    }

    /// How many scheduled retries of a group are not finished; none if the broker cannot tell.
    pub(crate) async fn waiting_retries(&self, spec: &GroupSpec) -> Result<Option<u64>> {
        let Some(retries) = spec.retries() else { return Ok(Some(0)) };
        let Some(due) = self.backlog(&retries).await.optional()? else { return Ok(Some(0)) };
        self.with_delayed(retries.topic(), due).await
    }

    /// Adds the retries that the broker holds back to those that are due; none if it cannot count them.
    pub(crate) async fn with_delayed(&self, retries: &Topic, due: u64) -> Result<Option<u64>> {
        let doing = format!("count the delayed messages of topic '{retries}'");
        let delayed = self.with_retries(doing, || self.connection.backend.count_delayed(retries)).await?;
        Ok(delayed.map(|delayed| due + delayed))
    }

    pub(crate) async fn list(&self, scope: &Scope) -> Result<Listing> {
        let operator = self.connection.operator()?;
        self.with_retries("list the topics and groups", || operator.list(scope)).await
    }

    pub(crate) async fn inspect(
        &self,
        groups: &[GroupSpec],
        purpose: Purpose,
    ) -> Result<Vec<Option<Figures>>> {
        let operator = self.connection.operator()?;
        if groups.is_empty() {
            return Ok(Vec::new());
        }
        self.with_retries("inspect the groups", || operator.inspect(groups, purpose)).await
    }

    /// One try, for a caller that can do without.
    pub(crate) async fn try_inspect(&self, groups: &[GroupSpec]) -> Result<Vec<Option<Figures>>> {
        let limit = self.connection.config.timeouts().admin.get() / 2;
        let inspecting = self.connection.operator()?.inspect(groups, Purpose::Status);
        timeout_at(after(limit), inspecting).await.unwrap_or_else(|_| Err(no_answer()))
    }

    /// Says, the first time, what a count by [`backlog`](Self::backlog) disturbs.
    pub(crate) fn warn_of_counting(&self) {
        if let Some(side_effect) =
            self.connection.backend.operations().and_then(|operator| operator.side_effect(Look::Count))
        {
            self.count_warning.call_once(|| tracing::warn!("{side_effect}"));
        }
    }

    pub(crate) async fn peek(&self, spec: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
        let operator = self.connection.operator()?;
        self.with_retries(format!("look into {spec}"), || operator.peek(spec, count)).await
    }

    pub(crate) async fn seek(&self, spec: &GroupSpec, to: Position) -> Result<()> {
        let operator = self.connection.operator()?;
        self.with_retries(format!("move {spec}"), || operator.seek(spec, to)).await
    }

    pub(crate) async fn finish_removal(&self, topic: &Topic) -> Result<()> {
        let operator = self.connection.operator()?;
        self.with_retries(format!("delete topic '{topic}'"), || operator.finish_removal(topic)).await
    }

    pub(crate) async fn check_access(&self, access: &Access) -> Result<()> {
        self.with_retries(format!("try to {access}"), || self.connection.backend.check_access(access)).await
    }

    pub(crate) async fn cluster_risks(&self) -> Result<Vec<String>> {
        let limit = self.connection.config.timeouts().admin.get();
        // It is not tried again, so that a wrong `admin_url` is named at once.
        let risks = timeout_at(after(limit), self.connection.backend.cluster_risks()).await;
        risks
            .unwrap_or_else(|_| Err(no_answer()))
            .map_err(|error| error.context("cannot examine the cluster"))
    }

    pub(crate) async fn stale_inboxes(&self) -> Result<Vec<Topic>> {
        self.with_retries("list the inboxes", || self.connection.backend.stale_inboxes()).await
    }

    pub(crate) async fn transactional_producer(&self, group: &str) -> Result<Box<dyn TransactionalProducer>> {
        let doing = format!("join the producer group '{group}'");
        self.with_retries(doing, || self.connection.backend.transactional_producer(group)).await
    }

    async fn with_retries<T, F: Future<Output = Result<T>>>(
        &self,
        doing: impl fmt::Display,
        request: impl Fn() -> F,
    ) -> Result<T> {
        let limit = self.connection.config.timeouts().admin.get();
        let mut backoff = outage_backoff();
        let mut last_error = None;
        let tries = async {
            loop {
                match request().await {
                    Err(error) if error.is_temporary() => last_error = Some(error),
                    outcome => return outcome,
                }
                backoff.wait().await;
            }
        };
        if let Ok(outcome) = timeout_at(after(limit), tries).await {
            return outcome;
        }
        let cause = last_error.unwrap_or_else(no_answer);
        Err(cause.context(format_args!("cannot {doing} within {}", show(limit))))
    }
}

fn no_answer() -> Error {
    Error::new(ErrorKind::Timeout, "the broker did not answer; check it, or raise `timeouts.admin`")
}
