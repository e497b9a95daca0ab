//! One pass over what a group holds.

use anymq_core::{Consumer, Error, ErrorKind, GroupSpec, Outbound, QueueMessage, Result, Token, Topic};
use tokio::time::timeout;

use crate::{context::Context, time::after};

const PAGE: usize = 200;

pub(super) struct Browser<'a> {
    cx: &'a Context,
    consumer: Box<dyn Consumer>,
}

impl<'a> Browser<'a> {
    /// Runs one pass, and then gives back whatever it did not ack, also after an error.
    pub(super) async fn over<T>(
        cx: &'a Context,
        spec: &GroupSpec,
        pass: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let _operation = cx.begin()?;
        let browser =
            Self { cx, consumer: cx.insist(format!("read {spec}"), || cx.backend.browse(spec)).await? };
        let outcome = pass(&browser).await;
        let closed = browser.in_time(browser.consumer.close()).await;
        outcome.and_then(|value| closed.map(|()| value))
    }

    /// The next messages; none at the end.
    pub(super) async fn page(&self) -> Result<Option<Vec<(QueueMessage, Token)>>> {
        let page = self.in_time(self.consumer.receive(PAGE)).await?;
        Ok((!page.is_empty()).then(|| page.into_iter().map(|inbound| inbound.into_parts()).collect()))
    }

    pub(super) fn ack(&self, token: Token) {
        self.consumer.ack(token);
    }

    /// Publishes messages as they are, and acks each original once its copy is confirmed.
    pub(super) async fn transfer(
        &self,
        to: &Context,
        topic: &Topic,
        page: Vec<(QueueMessage, Token)>,
    ) -> Result<()> {
        let (messages, tokens): (_, Vec<_>) = page.into_iter().unzip();
        let batch = Outbound::new(topic.clone(), messages, after(to.config.timeouts().publish.0))
            .with_passes_cap(true);
        to.send(batch)
            .await
            .into_iter()
            .zip(tokens)
            .try_for_each(|(receipt, token)| receipt.map(|()| self.ack(token)))
    }

    async fn in_time<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let silent = |_| {
            Err(Error::new(ErrorKind::Timeout, "the broker stopped answering; nothing is lost, so try again"))
        };
        timeout(self.cx.config.timeouts().admin.0, step).await.unwrap_or_else(silent)
    }
}
