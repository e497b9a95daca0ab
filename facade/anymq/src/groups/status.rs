//! Counting what a group holds.

use anymq_core::{ErrorKind, Figures, GroupSpec, Result, adapter::OptionalExt};

use crate::context::Context;

/// The counts of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupStatus {
    backlog: u64,
    dead_letters: u64,
    waiting_retries: Option<u64>,
    unacked: Option<u64>,
    members: Option<u64>,
}

impl GroupStatus {
    pub(crate) async fn read(cx: &Context, spec: &GroupSpec) -> Result<Self> {
        let _operation = cx.connection.begin_operation()?;
        let [own, retries] = inspect(cx, spec).await;
        let backlog = match own.map(|own| own.backlog) {
            Some(Some(backlog)) => backlog,
            Some(None) => {
                cx.admin.warn_of_counting();
                cx.admin.backlog(spec).await?
            }
            None => cx.admin.backlog(spec).await?,
        };
        let dead_letters = match spec.dead_letters() {
            Some(holding) => cx.admin.backlog(&holding).await.optional()?,
            None => None,
        };
        let waiting_retries = match waiting_retries(cx, spec, retries).await {
            // An account may have rights to a group and its dead letters alone.
            Err(error) if error.kind() == ErrorKind::Auth => None,
            counted => counted?,
        };
        let Figures { unacked, members, .. } = own.unwrap_or_default();
        Ok(Self { backlog, dead_letters: dead_letters.unwrap_or(0), waiting_retries, unacked, members })
    }

    /// Messages that the group has not finished. Brokers differ on whether those with a member, or delayed, count.
    pub fn backlog(&self) -> u64 {
        self.backlog
    }

    /// Dead letters.
    pub fn dead_letters(&self) -> u64 {
        self.dead_letters
    }

    /// [Scheduled retries](crate::RetryPolicy::schedule) that are not finished, due or not. They are no part of the backlog.
    /// It is `None` where the broker cannot count what it holds back, as on RabbitMQ and RocketMQ.
    pub fn waiting_retries(&self) -> Option<u64> {
        self.waiting_retries
    }

    /// The messages that members hold, if the broker tells. They are part of the backlog, except on RabbitMQ.
    pub fn unacked(&self) -> Option<u64> {
        self.unacked
    }

    /// How many members the group has, if the broker tells.
    pub fn members(&self) -> Option<u64> {
        self.members
    }
}

/// The figures of the group and of its retries. They are unknown after a failure, as for a user who may not list.
async fn inspect(cx: &Context, spec: &GroupSpec) -> [Option<Figures>; 2] {
    let groups: Vec<_> = [spec.clone()].into_iter().chain(spec.retries()).collect();
    match cx.admin.try_inspect(&groups).await {
        Ok(figures) => figures.try_into().unwrap_or_default(),
        Err(error) => {
            tracing::debug!(source = %spec, %error, "cannot inspect a group");
            [Some(Figures::default()), None]
        }
    }
}

async fn waiting_retries(cx: &Context, spec: &GroupSpec, figures: Option<Figures>) -> Result<Option<u64>> {
    match spec.retries().zip(figures.and_then(|figures| figures.backlog)) {
        Some((retries, due)) => cx.admin.with_delayed(retries.topic(), due).await,
        None => cx.admin.waiting_retries(spec).await,
    }
}
