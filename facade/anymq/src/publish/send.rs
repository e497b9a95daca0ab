//! Checking messages, and handing them to the backend until it confirms or the time is up.

use std::time::Duration;

use anymq_core::{
    Error, ErrorKind, Feature, Outbound, QueueMessage, Receipts, Result, Topic, engine::Lifecycle,
};
use tokio::time::{Instant, timeout_at};

use crate::{
    context::Context,
    time::{Pauses, after},
};

/// How long after its deadline a backend may take to give its own, more telling error.
pub(super) const GRACE: Duration = Duration::from_millis(100);

impl Context {
    /// Completes a message for publishing, or refuses it before anything is sent.
    pub(crate) fn prepare(&self, message: QueueMessage) -> Result<QueueMessage> {
        let now_ms = self.backend.now_ms();
        let message = message.seal(now_ms, &self.app_id, &self.instance, new_id)?;
        let too_large = |what: &str, bytes: usize, limit: usize, mend: &str| {
            let text = format!(
                "{bytes} bytes of {what} are over the limit of {limit}; {mend}, or raise `limits.{what}`"
            );
            if bytes > limit { Err(Error::new(ErrorKind::TooLarge, text)) } else { Ok(()) }
        };
        let (payload, headers) = (message.body().len(), message.header_bytes());
        if payload > self.config.max_payload() || headers > self.config.max_headers() {
            too_large(
                "payload",
                payload,
                self.config.max_payload(),
                "store the data elsewhere and send a reference",
            )?;
            too_large("headers", headers, self.config.max_headers(), "move data into the payload")?;
        }
        if message.deliver_at_ms().is_some_and(|due| due > now_ms) {
            self.require(Feature::Delay)?;
        }
        Ok(message)
    }

    /// Publishes received messages as they are. Each one's `ack` goes to `done` once it and all before it are confirmed.
    pub(crate) async fn forward<A>(
        &self,
        topic: &Topic,
        page: Vec<(QueueMessage, A)>,
        mut done: impl FnMut(A),
    ) -> Result<()> {
        let (messages, acks): (_, Vec<_>) = page.into_iter().unzip();
        let batch = Outbound::new(topic.clone(), messages, after(self.config.timeouts().publish.get()))
            .with_passes_cap(true);
        self.send(batch)
            .await
            .into_iter()
            .zip(acks)
            .try_for_each(|(receipt, ack)| receipt.map(|()| done(ack)))
    }

    /// Sends a batch, and sends again what an outage failed. Gives one receipt per message by the deadline.
    pub(crate) async fn send(&self, batch: Outbound) -> Receipts {
        match self.begin() {
            Ok(_) if batch.messages().is_empty() => Vec::new(),
            Ok(_operation) => self.send_admitted(batch).await,
            Err(error) => batch.fail(&error),
        }
    }

    /// The same for messages that were admitted before, which a shutdown waits for.
    pub(super) async fn send_admitted(&self, batch: Outbound) -> Receipts {
        let batch = batch.with_load(self.operations.len());
        let mut receipts = self.try_once(batch.clone()).await;
        let mut pauses = Pauses::for_outage();
        loop {
            let outage = |receipt: &Result<()>| {
                receipt
                    .as_ref()
                    .is_err_and(|error| matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout))
            };
            let failed: Vec<_> = (0..receipts.len()).filter(|&at| outage(&receipts[at])).collect();
            if failed.is_empty()
                || Instant::now() >= batch.deadline()
                || timeout_at(batch.deadline(), pauses.wait()).await.is_err()
            {
                return receipts;
            }
            let again = failed.iter().map(|&at| batch.messages()[at].clone()).collect();
            let again = Outbound::new(batch.topic().clone(), again, batch.deadline())
                .with_passes_cap(batch.passes_cap());
            for (at, receipt) in failed.into_iter().zip(self.try_once(again).await) {
                // A last try that the deadline cut short says less than the failure before it.
                if !receipt.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout) {
                    receipts[at] = receipt;
                }
            }
        }
    }

    async fn try_once(&self, batch: Outbound) -> Receipts {
        let (topic, count, deadline) = (batch.topic().clone(), batch.messages().len(), batch.deadline());
        match timeout_at(deadline + GRACE, self.backend.publish(batch)).await {
            Ok(receipts) if receipts.len() == count => receipts,
            Ok(_) => {
                vec![
                    Err(Error::new(ErrorKind::Backend, "the backend did not give one receipt per message"));
                    count
                ]
            }
            Err(_) => vec![Err(unconfirmed(&topic)); count],
        }
    }
}

pub(super) fn unconfirmed(topic: &Topic) -> Error {
    let text = format!(
        "the broker did not confirm a message for topic '{topic}' in time, so it may or may not be stored; \
         check the broker, or raise `timeouts.publish`"
    );
    Error::new(ErrorKind::Timeout, text)
}

/// A random UUID.
pub(crate) fn new_id() -> String {
    uuid::Uuid::new_v4().hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()).to_owned()
}
