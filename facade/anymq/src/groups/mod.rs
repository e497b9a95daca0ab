//! Looking after groups and topics without consuming from them.

mod browse;
mod dead_letters;
mod migrate;

use anymq_core::{ErrorKind, Feature, GroupSpec, Resource, Result, Start, Topic};
pub use dead_letters::DeadLetters;
use futures::future::BoxFuture;
pub use migrate::{Migrate, Migrated};

use crate::{Mq, context::Context};

impl Mq {
    /// Prepares a durable group without consuming: it keeps all that is published from now on.
    ///
    /// Declaring again changes nothing. A group that exists with another `ordered` setting is a `Conflict`.
    pub fn declare(&self, topic: &str, group: &str) -> Declare {
        Declare { mq: self.clone(), spec: self.context().group(topic, group) }
    }

    /// How many messages wait for a group, and how many dead letters it has.
    pub async fn status(&self, topic: &str, group: &str) -> Result<GroupStatus> {
        let (cx, spec) = (self.context(), self.context().group(topic, group)?);
        let _operation = cx.begin()?;
        let backlog = cx.backlog(&spec).await?;
        let dead_letters = match spec.dead_letters() {
            Some(holding) => or_none(cx.backlog(&holding).await)?,
            None => None,
        };
        Ok(GroupStatus { backlog, dead_letters: dead_letters.unwrap_or(0) })
    }

    /// Deletes a group with its backlog and its dead letters. One that still has members after `timeouts.admin` is
    /// refused, and stays whole.
    pub async fn remove_group(&self, topic: &str, group: &str) -> Result<()> {
        let (cx, spec) = (self.context(), self.context().group(topic, group)?);
        let _operation = cx.begin()?;
        cx.remove(Resource::Group(spec.clone())).await?;
        let Some(holding) = spec.dead_letters() else { return Ok(()) };
        let topic = holding.topic().clone();
        cx.remove(Resource::Group(holding)).await?;
        cx.remove(Resource::Topic(topic)).await
    }

    /// Deletes a topic, and the control topic of its servers. Remove its groups first. Pulsar deletes an unused topic
    /// by itself, a little later.
    pub async fn remove_topic(&self, topic: &str) -> Result<()> {
        let (cx, topic) = (self.context(), self.config().topic(topic)?);
        let _operation = cx.begin()?;
        cx.remove(Resource::Topic(topic.control())).await?;
        cx.remove(Resource::Topic(topic)).await
    }

    /// The reply inboxes that crashed processes left on the broker. A live inbox is never among them: where the broker
    /// cannot tell, its owner writes heartbeats, and it is stale after 30 s without one.
    pub async fn stale_inboxes(&self) -> Result<Vec<String>> {
        Ok(self.context().stale_inboxes().await?.iter().map(Topic::to_string).collect())
    }

    /// Deletes the [`stale_inboxes`](Self::stale_inboxes), and gives their names.
    pub async fn prune(&self) -> Result<Vec<String>> {
        let mut removed = Vec::new();
        for inbox in self.context().stale_inboxes().await? {
            removed.push(inbox.to_string());
            self.context().remove(Resource::Topic(inbox)).await?;
        }
        Ok(removed)
    }
}

/// The counts of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupStatus {
    backlog: u64,
    dead_letters: u64,
}

impl GroupStatus {
    /// Messages that the group has not finished. Brokers differ on whether those with a member, or delayed, count.
    pub fn backlog(&self) -> u64 {
        self.backlog
    }

    /// Dead letters.
    pub fn dead_letters(&self) -> u64 {
        self.dead_letters
    }
}

/// A declaration that happens when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is declared until this is awaited"]
pub struct Declare {
    mq: Mq,
    spec: Result<GroupSpec>,
}

impl Declare {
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
            let (cx, spec) = (self.mq.context(), self.spec?);
            let _operation = cx.begin()?;
            if spec.start() == Start::Earliest {
                cx.require(Feature::Replay)?;
            }
            cx.declare(&spec).await?;
            cx.declare_dead_letters(&spec).await
        })
    }
}

impl Context {
    /// A dead letter would be dropped if no group held its topic.
    pub(crate) async fn declare_dead_letters(&self, spec: &GroupSpec) -> Result<()> {
        match spec.dead_letters() {
            Some(holding) => self.declare(&holding).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn remove(&self, what: Resource) -> Result<()> {
        self.insist(format!("remove {what}"), || self.backend.remove(&what)).await
    }

    async fn declare(&self, spec: &GroupSpec) -> Result<()> {
        let group = Resource::Group(spec.clone());
        self.insist(format!("declare {spec}"), || self.backend.declare(&group)).await
    }

    async fn backlog(&self, spec: &GroupSpec) -> Result<u64> {
        self.insist(format!("count the backlog of {spec}"), || self.backend.backlog(spec)).await
    }

    async fn stale_inboxes(&self) -> Result<Vec<Topic>> {
        let _operation = self.begin()?;
        let mut inboxes = self.insist("list the inboxes", || self.backend.stale_inboxes()).await?;
        let prefix = self.config.prefix().map(|prefix| format!("{prefix}.")).unwrap_or_default();
        inboxes.retain(|inbox| inbox.is_anymq_inbox() && inbox.as_str().starts_with(&prefix));
        Ok(inboxes)
    }
}

fn or_none<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}
