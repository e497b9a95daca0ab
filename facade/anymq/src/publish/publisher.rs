//! Preparing messages and sending them. All that an `Mq` publishes goes through here, replies and dead letters too.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, Group, Outbound, QueueMessage, Receipts, Result, Topic, engine::Lifecycle,
};

use super::{
    batcher::Batcher,
    declared_groups::DeclaredGroups,
    identity::{Identity, new_id},
    known_groups::KnownGroups,
    receipt::Receipt,
    send::send_with_retries,
};
use crate::{
    connection::Connection,
    middleware::{Route, Stack},
    telemetry::{OperationSpan, Telemetry},
    time::after,
};

/// How much of one `publish_all` is in flight at once.
pub(super) const MAX_BATCH_MESSAGES: usize = 1000;
pub(super) const MAX_BATCH_BYTES: usize = 8 << 20;

/// More than a new id and a usual content type take.
const ID_AND_CONTENT_TYPE_BYTES: usize = 128;

tokio::task_local! {
    /// The topic whose handler runs in this task.
    pub(crate) static HANDLING: Topic;
}

/// What a message does when its backend caps a group, and that group is full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Wait,
    /// For a message that the group's consumers may be waiting for, so that waiting for them could deadlock.
    Exceed,
}

impl WhenFull {
    /// A handler that waited for room in its own topic would wait for itself.
    fn passes_cap(self, topic: &Topic) -> bool {
        self == Self::Exceed || HANDLING.try_with(|handling| handling == topic).unwrap_or(false)
    }
}

pub(crate) struct Publisher {
    connection: Arc<Connection>,
    identity: Identity,
    middleware: Stack,
    telemetry: Arc<Telemetry>,
    batcher: Arc<Batcher>,
    pub(crate) groups: KnownGroups,
    pub(crate) declared: DeclaredGroups,
}

impl Publisher {
    pub(crate) fn new(
        connection: Arc<Connection>,
        identity: Identity,
        middleware: Stack,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        Self {
            batcher: Arc::new(Batcher::new(connection.clone())),
            groups: KnownGroups::new(connection.clone()),
            declared: DeclaredGroups::new(connection.clone()),
            connection,
            identity,
            middleware,
            telemetry,
        }
    }

    pub(crate) fn instance(&self) -> &str {
        &self.identity.instance
    }

    pub(super) fn refuses_singly(&self) -> bool {
        self.connection.capabilities.refuses_singly()
    }

    /// `timeouts.publish`
    pub(crate) fn default_timeout(&self) -> Duration {
        self.connection.config.timeouts().publish.get()
    }

    pub(crate) fn begin_span(&self, topic: &Topic, messages: usize) -> OperationSpan {
        self.telemetry.publish(topic, messages)
    }

    /// Names the operation and the topic in the error of one of the program's publishes.
    pub(super) fn locate(&self, error: Error, topic: &Topic) -> Error {
        self.connection.config.locate(error, "publish", topic)
    }

    /// Makes sure that the groups exist which the program's messages are for.
    pub(super) async fn check_groups(
        &self,
        topic: &Topic,
        only_group: Option<&Group>,
        timeout: Duration,
    ) -> Result<()> {
        self.declared.ensure(topic, timeout).await?;
        match only_group {
            Some(group) => Box::pin(self.groups.check(topic, group, timeout)).await,
            None => Ok(()),
        }
    }

    /// Prepares one of the program's own messages, which first gets the trace context and passes the middleware.
    pub(super) async fn prepare_own(
        &self,
        topic: &Topic,
        only_group: Option<&Group>,
        message: QueueMessage,
        span: &OperationSpan,
    ) -> Result<QueueMessage> {
        let mut message = span.inject(message);
        if !self.middleware.is_empty() {
            let route =
                Route { topic: self.connection.config.unprefixed(topic), group: None, is_call: false };
            message = Box::pin(self.middleware.outgoing(route, message)).await?;
        }
        let message = self.prepare(message)?;
        span.record_id(message.message_id());
        match only_group {
            Some(group) => Ok(message.with_only_group(Some(group.as_str()))),
            None => Ok(message),
        }
    }

    /// The same for a message that is sent later, in a span of its own.
    pub(crate) async fn prepare_ahead(&self, topic: &Topic, message: QueueMessage) -> Result<QueueMessage> {
        let span = self.telemetry.create(topic);
        let outcome = span.around(pin!(self.prepare_own(topic, None, message, &span))).await;
        span.end_with(&outcome);
        outcome
    }

    /// Gives a message its id and absolute times, or refuses it before anything is sent.
    pub(crate) fn prepare(&self, message: QueueMessage) -> Result<QueueMessage> {
        self.prepare_at(self.connection.backend.now_ms(), message)
    }

    /// The same for a caller that has just read the backend's clock.
    pub(crate) fn prepare_at(&self, now_ms: u64, message: QueueMessage) -> Result<QueueMessage> {
        self.seal_and_check(now_ms, now_ms, message)
    }

    /// The same, with its times counted from when it was `written_ms`, if that is earlier than now.
    pub(super) fn prepare_as_of(&self, written_ms: u64, message: QueueMessage) -> Result<QueueMessage> {
        let now_ms = self.connection.backend.now_ms();
        self.seal_and_check(written_ms.min(now_ms), now_ms, message)
    }

    fn seal_and_check(&self, sealed_ms: u64, now_ms: u64, message: QueueMessage) -> Result<QueueMessage> {
        let config = &self.connection.config;
        let message = message.seal(sealed_ms, &self.identity.app_id, &self.identity.instance, new_id)?;
        if message.body().len() > config.max_payload() {
            let hint = "store the data elsewhere and send a reference";
            return Err(too_large("payload", message.body().len(), config.max_payload(), hint));
        }
        if message.header_bytes() > config.max_headers() {
            let hint = "move data into the payload";
            return Err(too_large("headers", message.header_bytes(), config.max_headers(), hint));
        }
        if message.deliver_at_ms().is_some_and(|due| due > now_ms) {
            self.connection.require_for_delay(&message)?;
        }
        Ok(message)
    }

    /// Whether [`prepare`](Self::prepare) would surely take a message with so much payload, this key, a content type and no
    /// headers.
    pub(crate) fn is_within_limits(&self, payload_bytes: usize, key: &str) -> bool {
        let Identity { app_id, instance } = &self.identity;
        let header_bytes = key.len() + app_id.len() + instance.len() + ID_AND_CONTENT_TYPE_BYTES;
        payload_bytes <= self.connection.config.max_payload()
            && header_bytes <= self.connection.config.max_headers()
    }

    /// Sends one prepared message, together with any others that are published to its topic meanwhile.
    pub(crate) async fn send_one(
        &self,
        topic: &Topic,
        message: &QueueMessage,
        timeout: Duration,
        when_full: WhenFull,
    ) -> Result<()> {
        if !self.connection.is_closing() && self.connection.backend.try_publish(topic, message) {
            return Ok(());
        }
        let _operation = self.connection.begin_operation()?;
        self.batcher.send(topic, message.clone(), after(timeout), when_full.passes_cap(topic)).await
    }

    /// Sends prepared messages as one batch, and gives a receipt for each.
    pub(crate) async fn send_batch(
        &self,
        topic: &Topic,
        messages: Vec<QueueMessage>,
        timeout: Duration,
        when_full: WhenFull,
    ) -> Receipts {
        let batch = Outbound::new(topic.clone(), messages, after(timeout))
            .with_passes_cap(when_full.passes_cap(topic));
        match self.connection.begin_operation() {
            Ok(_) if batch.messages().is_empty() => Vec::new(),
            Ok(_operation) => send_with_retries(&self.connection, batch).await,
            Err(error) => batch.fail(&error),
        }
    }

    /// Publishes received messages as they are. A message's `A` goes to `confirmed` once the broker has that message and
    /// all before it.
    pub(crate) async fn forward<A>(
        &self,
        topic: &Topic,
        page: Vec<(QueueMessage, A)>,
        mut confirmed: impl FnMut(A),
    ) -> Result<()> {
        let (messages, acks): (_, Vec<_>) = page.into_iter().unzip();
        let receipts = self.send_batch(topic, messages, self.default_timeout(), WhenFull::Exceed).await;
        for (receipt, ack) in receipts.into_iter().zip(acks) {
            receipt?;
            confirmed(ack);
        }
        Ok(())
    }

    /// Prepares and sends the program's messages, batch after batch, until the broker fails one.
    pub(super) async fn publish_all(
        &self,
        topic: &Topic,
        only_group: Option<&Group>,
        messages: Vec<Result<QueueMessage>>,
        timeout: Duration,
        span: &OperationSpan,
    ) -> Vec<Result<Receipt>> {
        let total = messages.len();
        let mut results = Vec::with_capacity(total);
        let mut unsent = messages.into_iter();
        while results.len() < total {
            let first = results.len();
            let mut batch = Vec::new();
            let mut bytes = 0;
            while batch.len() < MAX_BATCH_MESSAGES
                && bytes < MAX_BATCH_BYTES
                && let Some(message) = unsent.next()
            {
                let prepared = match message {
                    Ok(message) => self.prepare_own(topic, only_group, message, span).await,
                    Err(error) => Err(error),
                };
                if let Ok(message) = &prepared {
                    bytes += message.body().len();
                    batch.push(message.clone());
                }
                results.push(prepared.map(Receipt));
            }

            let receipts = self.send_batch(topic, batch, timeout, WhenFull::Wait).await;
            let sent = results[first..].iter_mut().filter(|result| result.is_ok());
            let mut first_failure = None;
            for (result, receipt) in sent.zip(receipts) {
                if let Err(error) = receipt {
                    first_failure.get_or_insert_with(|| error.clone());
                    *result = Err(error);
                }
            }
            if let Some(error) = first_failure {
                results.resize(total, Err(error.context("not sent, as an earlier message failed")));
            }
        }
        results
    }
}

/// Programs know a publisher as a part of their `Mq`.
impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mq")
            .field("backend", &self.connection.config.backend())
            .field("instance", &self.instance())
            .finish()
    }
}

fn too_large(what: &str, bytes: usize, limit: usize, hint: &str) -> Error {
    let text =
        format!("{bytes} bytes of {what} are over the limit of {limit}; {hint}, or raise `limits.{what}`");
    Error::new(ErrorKind::TooLarge, text)
}
