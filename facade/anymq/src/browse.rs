//! One pass over what a group holds.

use std::time::Duration;

use anymq_core::{Consumer, Error, ErrorKind, GroupSpec, Inbound, QueueMessage, Result, Token, Topic};
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::context::Context;

/// A page is full at either of these.
const PAGE_MESSAGES: usize = 200;
const PAGE_BYTES: usize = 8 << 20;

/// How long a page that has begun waits for more. A broker may send no more until those are acked.
const FILL_WAIT: Duration = Duration::from_millis(50);

pub(crate) struct Browser<'a> {
    cx: &'a Context,
    consumer: Box<dyn Consumer>,
    _operation: TaskTrackerToken,
}

impl<'a> Browser<'a> {
    pub(crate) async fn open(cx: &'a Context, spec: &GroupSpec) -> Result<Self> {
        let _operation = cx.connection.begin_operation()?;
        Ok(Self { cx, consumer: cx.admin.browse(spec).await?, _operation })
    }

    /// Runs the pass, and then gives back whatever it did not ack, also after an error.
    pub(crate) async fn close_after<T, E: From<Error>>(
        &self,
        pass: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let outcome = pass.await;
        let closed = self.with_timeout(self.consumer.close()).await;
        let value = outcome?;
        closed?;
        Ok(value)
    }

    /// The next messages; none at the end.
    pub(crate) async fn page(&self) -> Result<Option<Vec<(QueueMessage, Token)>>> {
        let mut page = Vec::new();
        let mut bytes = 0;
        while page.len() < PAGE_MESSAGES && bytes < PAGE_BYTES {
            let receiving = self.consumer.receive(PAGE_MESSAGES - page.len());
            let batch = if page.is_empty() {
                self.with_timeout(receiving).await?
            } else {
                timeout(FILL_WAIT, receiving).await.unwrap_or(Ok(Vec::new()))?
            };
            if batch.is_empty() {
                break;
            }
            bytes += batch.iter().map(|inbound| inbound.message().body().len()).sum::<usize>();
            page.extend(batch.into_iter().map(Inbound::into_parts));
        }
        Ok((!page.is_empty()).then_some(page))
    }

    pub(crate) fn ack(&self, token: Token) {
        self.consumer.ack(token);
    }

    /// Publishes a page, and acks each original once its copy is confirmed.
    pub(crate) async fn transfer(
        &self,
        to: &Context,
        topic: &Topic,
        page: Vec<(QueueMessage, Token)>,
    ) -> Result<()> {
        to.publisher.forward(topic, page, |token| self.ack(token)).await
    }

    async fn with_timeout<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let silent = |_| {
            Err(Error::new(ErrorKind::Timeout, "the broker stopped answering; nothing is lost, so try again"))
        };
        timeout(self.cx.config().timeouts().admin.get(), step).await.unwrap_or_else(silent)
    }
}
