//! Requests to the backend other than publishing. Each is tried again through an outage, until `timeouts.admin`.

use std::{fmt, sync::Arc};

use anymq_core::{
    Access, Consumer, Error, ErrorKind, GroupSpec, Resource, Result, Topic, TransactionalProducer,
    adapter::OptionalExt,
};
use tokio::time::timeout_at;

use crate::{
    connection::Connection,
    time::{after, outage_backoff, show},
};

pub(crate) struct Admin {
    connection: Arc<Connection>,
}

impl Admin {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        Self { connection }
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
        let doing = format!("count the retries of {spec}");
        let delayed =
            self.with_retries(doing, || self.connection.backend.count_delayed(retries.topic())).await?;
        Ok(delayed.map(|delayed| due + delayed))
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
