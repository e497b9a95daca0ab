//! Counting what a group holds.

use anymq_core::{ErrorKind, GroupSpec, Result, adapter::OptionalExt};

use crate::context::Context;

/// The counts of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupStatus {
    backlog: u64,
    dead_letters: u64,
    waiting_retries: Option<u64>,
}

impl GroupStatus {
    pub(crate) async fn read(cx: &Context, spec: &GroupSpec) -> Result<Self> {
        let _operation = cx.connection.begin_operation()?;
        let backlog = cx.admin.backlog(spec).await?;
        let dead_letters = match spec.dead_letters() {
            Some(holding) => cx.admin.backlog(&holding).await.optional()?,
            None => None,
        };
        let waiting_retries = match cx.admin.waiting_retries(spec).await {
            // An account may have rights to a group and its dead letters alone.
            Err(error) if error.kind() == ErrorKind::Auth => None,
            counted => counted?,
        };
        Ok(Self { backlog, dead_letters: dead_letters.unwrap_or(0), waiting_retries })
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
}
